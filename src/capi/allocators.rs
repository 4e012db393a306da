//! What can be done with an allocator of any kind.

use core::ffi::c_void;
use core::ptr::{self, NonNull};

use super::boundary::{handle, output, read_sized, vth_allocator};
use crate::abi::status::{status_of, vth_status};
use crate::abi::{vth_dl_layout, vth_mt_allocator};
use crate::face;
use crate::lifecycle::create;

/// An allocator's counters, exact whenever no call on it is in flight. Start from `VTH_STATS_INIT`.
#[repr(C)]
pub struct vth_stats {
    pub struct_size: usize,
    /// The most that `live_bytes` can be, or `SIZE_MAX`.
    pub capacity: usize,
    /// The sum of the usable sizes of live blocks.
    pub live_bytes: usize,
    pub live_blocks: usize,
    /// Bytes that can still be had, as far as the allocator's own limits go.
    pub available_bytes: usize,
    /// The largest request that those limits allow.
    pub largest_request: usize,
}

/// The allocator as a `DLAllocator*`, at an address that lasts until it is destroyed. NULL for a null
/// allocator or an unknown layout. `VTH_DL_GAME` also keeps freed memory readable from now on.
#[cfg_attr(exported, unsafe(no_mangle))]
pub unsafe extern "C" fn vth_as_dl(allocator: *mut vth_allocator, layout: vth_dl_layout) -> *mut c_void {
    // SAFETY: the handle is null or live.
    let handle = unsafe { handle(allocator) }.ok();
    handle.and_then(|handle| face::dl::view(handle, layout)).map_or(ptr::null_mut(), NonNull::as_ptr)
}

/// The allocator as an mtcore-style table, whose `deinit` destroys it. Both fields are NULL for a null
/// allocator.
#[cfg_attr(exported, unsafe(no_mangle))]
pub unsafe extern "C" fn vth_as_mt(allocator: *mut vth_allocator) -> vth_mt_allocator {
    let none = vth_mt_allocator { vtable: ptr::null(), state: ptr::null_mut() };
    // SAFETY: the handle is null or live.
    unsafe { handle(allocator) }.map_or(none, face::mt::view)
}

/// Reads the counters.
#[cfg_attr(exported, unsafe(no_mangle))]
pub unsafe extern "C" fn vth_get_stats(allocator: *mut vth_allocator, out: *mut vth_stats) -> vth_status {
    // SAFETY: the pointers are as this module's contract says.
    unsafe {
        output(out, || {
            let struct_size = read_sized(out)?.struct_size;
            let stats = handle(allocator)?.stats();
            Ok(vth_stats {
                struct_size,
                capacity: stats.capacity,
                live_bytes: stats.live_bytes,
                live_blocks: stats.live_blocks,
                available_bytes: stats.available_bytes,
                largest_request: stats.largest_request,
            })
        })
    }
}

/// Sets what `get_allocator_id` answers. By default each allocator has an id of its own, at or above
/// 0x40000000, far from the games'.
#[cfg_attr(exported, unsafe(no_mangle))]
pub unsafe extern "C" fn vth_set_id(allocator: *mut vth_allocator, id: i32) -> vth_status {
    // SAFETY: the handle is null or live.
    status_of(unsafe { handle(allocator) }.map(|handle| handle.header().id.set(id.cast_unsigned())))
}

/// Sets what `get_heap_flags` answers, in every layout. It changes nothing about how the allocator behaves.
#[cfg_attr(exported, unsafe(no_mangle))]
pub unsafe extern "C" fn vth_set_heap_flags(allocator: *mut vth_allocator, flags: u32) -> vth_status {
    // SAFETY: the handle is null or live.
    status_of(unsafe { handle(allocator) }.map(|handle| handle.header().heap_flags.set(flags)))
}

/// Gives free memory back to the system now. Without it, later frees do that within a few seconds.
#[cfg_attr(exported, unsafe(no_mangle))]
pub unsafe extern "C" fn vth_trim(allocator: *mut vth_allocator) {
    // SAFETY: the handle is null or live.
    if let Ok(handle) = unsafe { handle(allocator) } {
        handle.trim();
    }
}

/// Releases the allocator and all its memory. No call on it may be in flight.
///
/// `VTH_LEAK`: blocks were still live, and are gone too. `VTH_IN_USE`: another allocator still uses it, or
/// it is `vth_default()`, and nothing changed.
///
/// Destroying the last allocator lets the library unload, so its host must still have it open. After the
/// host has closed it, use `delete` or `deinit`, which leave it loaded.
#[cfg_attr(exported, unsafe(no_mangle))]
pub unsafe extern "C" fn vth_destroy(allocator: *mut vth_allocator) -> vth_status {
    // SAFETY: the handle is null or live, and the caller gives it up.
    status_of(unsafe { handle(allocator).and_then(|handle| create::destroy(handle)) })
}
