//! A heap's blocks, as the system's `malloc` would have them.
//!
//! On Windows a block remembers the exact size that was asked for. Programs use `_msize` as a length, and
//! `_recalloc` zeroes from there on. So a block has at least one spare byte, and ends with their number. A debug
//! allocator knows exact sizes already.

use core::ptr::{self, NonNull};
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::{Acquire, Release};

use crate::allocator::{Align, Allocator};
use crate::handle::Handle;
use crate::heap::{self, Heap};
use crate::lifecycle::create;
use crate::os::patch::{C_RUNTIME, CRuntime};
use crate::registry;

const KEEPS_SIZES: bool = matches!(C_RUNTIME, CRuntime::Microsoft);
/// In a block's last byte, this says that the number is in the word before it.
const LONG: u8 = 0;

/// The heap that was redirected last, unless a debug allocator stands for it. Most blocks are likely to be its.
static LATEST: AtomicPtr<Heap> = AtomicPtr::new(ptr::null_mut());

/// The functions here that have frames of their own while they call an allocator.
pub const FRAMES: [*const (); 5] =
    [allocate as _, allocate_zeroed as _, reallocate as _, zeroing as _, deallocate_by_lookup as _];

/// Makes the gates take a heap's blocks. It can then never be destroyed.
pub fn adopt(heap: Handle) {
    heap.header().permanent.set(true);
    heap.as_heap().inspect(|&heap| LATEST.store(ptr::from_ref(heap).cast_mut(), Release));
}

/// Frees a block of any redirected heap. Returns false for any other address.
///
/// # Safety
/// The caller gives the block up.
#[inline(always)]
pub unsafe fn deallocate(block: *mut u8) -> bool {
    if !heap::is_heap_memory(block) {
        return false;
    }
    let mut is_ours = true;
    // SAFETY: the contract is the same, and a redirected heap is never destroyed. The load pairs with `adopt`.
    unsafe {
        let mut look_up = |block| is_ours = deallocate_by_lookup(block);
        match LATEST.load(Acquire).as_ref() {
            Some(heap) => heap.deallocate_or(block, look_up),
            None => look_up(block),
        }
    }
    is_ours
}

/// # Safety
/// As for [`deallocate`].
#[inline(never)]
unsafe fn deallocate_by_lookup(block: *mut u8) -> bool {
    // SAFETY: the contract is the same.
    find_owner(block).inspect(|heap| unsafe { heap.deallocate(block) }).is_some()
}

/// The redirected heap whose memory holds the address, in a live block or not.
#[inline(always)]
pub fn owner(block: *const u8) -> Option<Handle> {
    if heap::is_heap_memory(block) { find_owner(block) } else { None }
}

#[inline(never)]
fn find_owner(block: *const u8) -> Option<Handle> {
    let is_redirected = |heap: &Handle| heap.header().permanent.get();
    create::heap_of(block)
        .filter(is_redirected)
        .or_else(|| registry::find(|it| is_redirected(it) && it.in_territory(block)))
}

/// The heap, if its blocks end with their number of spare bytes.
#[inline(always)]
fn marking(heap: &Handle) -> Option<&Heap> {
    heap.as_heap().filter(|_| KEEPS_SIZES)
}

/// # Safety
/// The block is the caller's, and has `usable` bytes, which are more than `size`.
#[inline(always)]
unsafe fn mark(block: NonNull<u8>, usable: usize, size: usize) {
    // SAFETY: what is written lies among the spare bytes.
    unsafe {
        let last = block.add(usable - 1);
        last.write(u8::try_from(usable - size).unwrap_or_else(|_| {
            last.cast::<usize>().sub(1).write_unaligned(usable - size);
            LONG
        }));
    }
}

/// Has `make` give a block for `size` bytes, and marks it where that is done.
#[inline(always)]
fn sized(
    heap: Option<&Heap>,
    size: usize,
    make: impl FnOnce(usize) -> Option<NonNull<u8>>,
) -> Option<NonNull<u8>> {
    match heap.filter(|_| KEEPS_SIZES) {
        // SAFETY: the block has just been made, with a byte to spare.
        Some(heap) => make(size.checked_add(1)?)
            .inspect(|&block| unsafe { mark(block, heap.size_of(block.as_ptr()), size) }),
        None => make(size),
    }
}

/// The fast path of [`allocate`].
#[inline(always)]
pub fn allocate_plain(heap: &Heap, size: usize) -> Option<NonNull<u8>> {
    let (block, usable) = heap.allocate_cached(size.checked_add(KEEPS_SIZES.into())?, Align::MIN)?;
    if KEEPS_SIZES {
        // SAFETY: the block has just been made, with a byte to spare.
        unsafe { mark(block, usable, size) };
    }
    Some(block)
}

#[inline(never)]
pub fn allocate(heap: Handle, size: usize, align: Align) -> Option<NonNull<u8>> {
    sized(heap.as_heap(), size, |size| heap.allocate(size, align))
}

#[inline(never)]
pub fn allocate_zeroed(heap: Handle, size: usize) -> Option<NonNull<u8>> {
    sized(heap.as_heap(), size, |size| heap.allocate_zeroed(size, Align::MIN))
}

/// # Safety
/// As for [`Allocator::reallocate`].
#[inline(never)]
pub unsafe fn reallocate(heap: Handle, block: *mut u8, size: usize) -> Option<NonNull<u8>> {
    // SAFETY: the contract is the same.
    sized(heap.as_heap(), size, |size| unsafe { heap.resize(block, size, Align::MIN) })
}

type Resize = unsafe fn(Handle, *mut u8, usize) -> Option<NonNull<u8>>;

/// Resizes a block, with zeros in the bytes that are added.
///
/// # Safety
/// As for [`Allocator::reallocate`].
#[inline(never)]
pub unsafe fn zeroing(resize: Resize, heap: Handle, block: *mut u8, size: usize) -> Option<NonNull<u8>> {
    // SAFETY: the contract is the same, and the new block has `size` bytes.
    unsafe {
        let kept = size_of(heap, block).unwrap_or(0).min(size);
        resize(heap, block, size).inspect(|block| block.add(kept).write_bytes(0, size - kept))
    }
}

/// Gives a block a new size if it has the room.
///
/// # Safety
/// If it is a live block, it is the caller's.
pub unsafe fn resize_in_place(heap: Handle, block: *mut u8, size: usize) -> Option<NonNull<u8>> {
    let block = NonNull::new(block)?;
    // SAFETY: the contract is the same, and a block is marked only if it is longer.
    unsafe {
        match marking(&heap) {
            Some(heap) => Some(heap.size_of(block.as_ptr()))
                .filter(|&usable| size < usable)
                .map(|usable| mark(block, usable, size)),
            None => (size_of(heap, block.as_ptr()) == Some(size)).then_some(()),
        }?;
    }
    Some(block)
}

/// The size of the block that starts at the address.
///
/// # Safety
/// If it is a live block, no other thread frees it meanwhile.
pub unsafe fn size_of(heap: Handle, block: *const u8) -> Option<usize> {
    let usable = heap.size_of(block);
    if usable == 0 {
        return (heap.block_of(block)?.as_ptr().cast_const() == block).then_some(0);
    }
    if marking(&heap).is_none() {
        return Some(usable);
    }
    // SAFETY: a heap's block has at least 16 bytes.
    let spare = unsafe {
        let last = block.add(usable - 1);
        match last.read() {
            LONG => last.cast::<usize>().sub(1).read_unaligned(),
            spare => spare.into(),
        }
    };
    // An overrun may have changed the number.
    Some(usable.checked_sub(spare).unwrap_or(usable))
}
