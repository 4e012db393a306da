//! Making and resetting arenas.

use core::ffi::c_void;
use core::ptr;

use super::boundary::{handle, output, vth_allocator};
use crate::abi::status::{Error, status_of, vth_status};
use crate::arena::{Arena, Backing};
use crate::handle::Handle;
use crate::lifecycle::create;

fn publish(backing: Backing) -> Result<*mut vth_allocator, Error> {
    create::arena(backing).map(Handle::as_ptr)
}

/// Makes an arena that takes memory from `parent` as it grows. Freeing one of its blocks does nothing:
/// each stays valid, and counted, until `vth_arena_reset` or `vth_destroy`.
#[cfg_attr(exported, unsafe(no_mangle))]
pub unsafe extern "C" fn vth_arena_new(
    parent: *mut vth_allocator,
    out: *mut *mut vth_allocator,
) -> vth_status {
    // SAFETY: the pointers are as this module's contract says.
    unsafe { output(out, || publish(Backing::Parent(handle(parent)?.lease()))) }
}

/// Makes an arena inside a buffer of any alignment and at least 256 bytes, which must outlive it.
/// Blocks can take 93% of a large one, and 928 bytes of 1 KiB.
#[cfg_attr(exported, unsafe(no_mangle))]
pub unsafe extern "C" fn vth_arena_in(
    buffer: *mut c_void,
    size: usize,
    out: *mut *mut vth_allocator,
) -> vth_status {
    // SAFETY: the output is as this module's contract says, and the buffer is the caller's to lend.
    unsafe { output(out, || publish(Backing::inside(ptr::slice_from_raw_parts_mut(buffer.cast(), size))?)) }
}

/// Releases all of an arena's blocks, and gives its memory back to its parent. No call on it may be in flight.
///
/// `VTH_IN_USE`: a wrapper or another arena is built on it, and nothing changed.
#[cfg_attr(exported, unsafe(no_mangle))]
pub unsafe extern "C" fn vth_arena_reset(arena: *mut vth_allocator) -> vth_status {
    // SAFETY: the handle is null or live, and the caller gives its blocks up.
    status_of(unsafe { handle(arena).and_then(|handle| Arena::reset(handle)) })
}
