//! Allocating, freeing and asking about blocks. With a null allocator each call fails or does nothing.

use core::ffi::c_void;

use super::boundary::{handle, vth_allocator};
use crate::allocator::{Align, or_null};

/// The largest alignment that can be asked for: 1 GiB.
pub const VTH_MAX_ALIGNMENT: usize = 1073741824;
static_assertions::const_assert_eq!(VTH_MAX_ALIGNMENT, Align::MAX.bytes());

/// A block aligned to 16, or NULL. Size 0 gives a distinct block.
#[cfg_attr(exported, unsafe(no_mangle))]
pub unsafe extern "C" fn vth_alloc(allocator: *mut vth_allocator, size: usize) -> *mut c_void {
    // SAFETY: the handle is null or live.
    or_null(unsafe { handle(allocator) }.ok().and_then(|handle| handle.allocate(size, Align::MIN)))
}

/// A block of `count * size` zero bytes, or NULL, also if the product overflows.
#[cfg_attr(exported, unsafe(no_mangle))]
pub unsafe extern "C" fn vth_alloc_zeroed(
    allocator: *mut vth_allocator,
    count: usize,
    size: usize,
) -> *mut c_void {
    // SAFETY: the handle is null or live.
    let handle = unsafe { handle(allocator) }.ok();
    or_null(handle.and_then(|handle| handle.allocate_zeroed(count.checked_mul(size)?, Align::MIN)))
}

/// As `vth_alloc`. The alignment is at most 16, which means 16, or a power of two up to `VTH_MAX_ALIGNMENT`.
#[cfg_attr(exported, unsafe(no_mangle))]
pub unsafe extern "C" fn vth_alloc_aligned(
    allocator: *mut vth_allocator,
    size: usize,
    alignment: usize,
) -> *mut c_void {
    // SAFETY: the handle is null or live.
    or_null(
        unsafe { handle(allocator) }.ok().and_then(|handle| handle.allocate(size, Align::new(alignment)?)),
    )
}

/// Resizes a block, or makes one from NULL. Size 0 gives a minimal block, so NULL always means failure,
/// which leaves the old block intact.
#[cfg_attr(exported, unsafe(no_mangle))]
pub unsafe extern "C" fn vth_realloc(
    allocator: *mut vth_allocator,
    block: *mut c_void,
    size: usize,
) -> *mut c_void {
    // SAFETY: the handle is null or live, and the caller gives the block up.
    or_null(unsafe {
        handle(allocator).ok().and_then(|handle| handle.resize(block.cast(), size, Align::MIN))
    })
}

/// As `vth_realloc`, with an alignment that may differ from the block's last.
#[cfg_attr(exported, unsafe(no_mangle))]
pub unsafe extern "C" fn vth_realloc_aligned(
    allocator: *mut vth_allocator,
    block: *mut c_void,
    size: usize,
    alignment: usize,
) -> *mut c_void {
    // SAFETY: the handle is null or live, and the caller gives the block up.
    or_null(unsafe {
        handle(allocator).ok().and_then(|handle| handle.resize(block.cast(), size, Align::new(alignment)?))
    })
}

/// Frees a block. NULL does nothing. Any other pointer that is no live block is reported and refused.
#[cfg_attr(exported, unsafe(no_mangle))]
pub unsafe extern "C" fn vth_free(allocator: *mut vth_allocator, block: *mut c_void) {
    // SAFETY: the handle is null or live, and the caller gives the block up.
    unsafe {
        if let Ok(handle) = handle(allocator) {
            handle.deallocate(block.cast());
        }
    }
}

/// A block's usable bytes, all of them writable. 0 for NULL or a foreign pointer.
#[cfg_attr(exported, unsafe(no_mangle))]
pub unsafe extern "C" fn vth_usable_size(allocator: *mut vth_allocator, block: *const c_void) -> usize {
    // SAFETY: the handle is null or live.
    unsafe { handle(allocator) }.map_or(0, |handle| handle.size_of(block.cast()))
}

/// Whether any address lies in one of the allocator's blocks. A freed block may give either answer.
#[cfg_attr(exported, unsafe(no_mangle))]
pub unsafe extern "C" fn vth_owns(allocator: *mut vth_allocator, address: *const c_void) -> bool {
    // SAFETY: the handle is null or live.
    unsafe { handle(allocator) }.is_ok_and(|handle| handle.owns(address.cast()))
}

/// The start of the block that holds any address, or NULL. A freed block may give either answer.
#[cfg_attr(exported, unsafe(no_mangle))]
pub unsafe extern "C" fn vth_block_of(allocator: *mut vth_allocator, address: *const c_void) -> *mut c_void {
    // SAFETY: the handle is null or live.
    or_null(unsafe { handle(allocator) }.ok().and_then(|handle| handle.block_of(address.cast())))
}
