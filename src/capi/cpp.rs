//! What vtheap.hpp needs from the library. C programs have little use for these.

use core::ffi::c_void;
use core::ptr::{self, NonNull};
use core::slice;

use super::boundary::{handle, vth_allocator};
use crate::abi::vth_dl_layout;
use crate::face::rtti;
use crate::handle::Handle;
use crate::lifecycle::create;
use crate::registry;

/// As `vth_as_dl`, with type information. `classes` are the `std::type_info*` of a declaration of
/// DLAllocator and of its bases, most derived first. They are copied, unless `borrow` asks for the
/// Itanium ABI's own, which libc++ compares by address. NULL also if there is no memory for the copy, or
/// it would pass 2 KiB.
#[cfg_attr(exported, unsafe(no_mangle))]
pub unsafe extern "C" fn vth_as_typed_dl(
    allocator: *mut vth_allocator,
    layout: vth_dl_layout,
    classes: *const *const c_void,
    count: usize,
    borrow: bool,
) -> *mut c_void {
    // SAFETY: the pointers are as this module's contract says.
    let object = unsafe {
        let classes = if classes.is_null() { &[] } else { slice::from_raw_parts(classes, count) };
        let handle = handle(allocator).ok().filter(|_| !classes.contains(&ptr::null()));
        handle.and_then(|handle| rtti::view(handle, layout, classes, borrow))
    };
    object.map_or(ptr::null_mut(), NonNull::as_ptr)
}

/// A copy of two words that lasts as long as the allocator. The same two give the same address. NULL if
/// there is no memory for it.
#[cfg_attr(exported, unsafe(no_mangle))]
pub unsafe extern "C" fn vth_attach(allocator: *mut vth_allocator, words: *const usize) -> *mut c_void {
    // SAFETY: the pointers are as this module's contract says, and a new record is this thread's alone.
    unsafe {
        let (Ok(handle), Some(words)) = (handle(allocator), words.cast::<[usize; 2]>().as_ref()) else {
            return ptr::null_mut();
        };
        let fill = |record: NonNull<[usize; 2]>| {
            record.write(*words);
            Some(())
        };
        let copy = handle.header().attachments.intern(|record| record == words, fill);
        copy.map_or(ptr::null_mut(), |copy| copy.as_ptr().cast_mut().cast())
    }
}

/// Gives an allocator up as a C++ destructor does, at a moment that nobody chose.
///
/// With live blocks it is reported and stays usable, though an arena's blocks end with it. While another
/// allocator uses it, it waits for that one's end. An empty heap with no region stays usable, for the sake
/// of empty containers, until the library unloads. As for `vth_destroy`, the library's host must still
/// have it open.
#[cfg_attr(exported, unsafe(no_mangle))]
pub unsafe extern "C" fn vth_release(allocator: *mut vth_allocator) {
    // SAFETY: the handle is null or live, and the caller gives it up.
    unsafe {
        if let Ok(handle) = handle(allocator) {
            registry::release(handle);
        }
    }
}

/// Makes `vth_release` leave the allocator usable for good. `vth_destroy` still destroys it.
#[cfg_attr(exported, unsafe(no_mangle))]
pub unsafe extern "C" fn vth_keep(allocator: *mut vth_allocator) {
    // SAFETY: the handle is null or live.
    if let Ok(handle) = unsafe { handle(allocator) } {
        handle.header().fate.kept.set(true);
    }
}

/// Frees a block of any heap, or reports why it cannot. Returns false, and does nothing, for an address
/// that lies in no heap's memory.
#[cfg_attr(exported, unsafe(no_mangle))]
pub unsafe extern "C" fn vth_free_if_ours(block: *mut c_void) -> bool {
    let (default, mut ours) = (create::default_heap(), true);
    // SAFETY: the caller gives the block up.
    unsafe {
        match default.as_ref().and_then(Handle::as_heap) {
            Some(heap) => heap.deallocate_or(block.cast(), |block| ours = free_by_lookup(default, block)),
            None => ours = free_by_lookup(default, block.cast()),
        }
    }
    ours
}

/// Freed memory that no heap has taken again is in the default heap's territory, so a double free is caught.
#[inline(never)]
unsafe fn free_by_lookup(default: Option<Handle>, block: *mut u8) -> bool {
    let heap = create::heap_of(block).or_else(|| default.filter(|heap| heap.in_territory(block)));
    // SAFETY: the caller gives the block up.
    heap.inspect(|heap| unsafe { heap.deallocate(block) }).is_some()
}
