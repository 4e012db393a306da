//! Wrapping other people's allocators, and joining two allocators.

use core::ffi::c_void;

use super::boundary::{handle, output, read_sized, vth_allocator};
use crate::abi::status::{status_of, vth_status};
use crate::abi::{vth_dl_layout, vth_mt_allocator};
use crate::handle::Handle;
use crate::lifecycle::compose;

/// Options for `vth_from_mt`. Start from `VTH_MT_OPTIONS_INIT`.
#[repr(C)]
pub struct vth_mt_options {
    pub struct_size: usize,
    /// Destroying the adapter calls the table's `deinit`, and returns its result if that is not 0.
    /// `VTH_IN_USE` becomes `VTH_DEINIT_REFUSED`, since the adapter is gone.
    pub owns: bool,
    /// Several threads may call the table at once. Default: the adapter calls it under a lock.
    pub thread_safe: bool,
}

/// Makes a complete allocator of an mtcore-style table, which needs only `alloc`. The functions are copied;
/// the state must outlive the adapter. Each block is one call, for 15 bytes more than was asked, or for
/// the alignment less one. Destroying the adapter frees its live blocks.
#[cfg_attr(exported, unsafe(no_mangle))]
pub unsafe extern "C" fn vth_from_mt(
    mt: vth_mt_allocator,
    options: *const vth_mt_options,
    out: *mut *mut vth_allocator,
) -> vth_status {
    // SAFETY: the pointers are as this module's contract says, and the table is as the options say.
    unsafe {
        output(out, || {
            let options = read_sized(options)?;
            compose::from_mt(mt, options.owns, options.thread_safe).map(Handle::as_ptr)
        })
    }
}

/// Borrows a C++ DLAllocator, which must outlive the adapter and is never destructed. Sizes, ownership,
/// counters and thread safety are that object's own, good or bad. If it throws, the process aborts.
#[cfg_attr(exported, unsafe(no_mangle))]
pub unsafe extern "C" fn vth_from_dl(
    dl: *mut c_void,
    layout: vth_dl_layout,
    out: *mut *mut vth_allocator,
) -> vth_status {
    // SAFETY: the pointers are as this module's contract says.
    unsafe { output(out, || compose::from_dl(dl, layout).map(Handle::as_ptr)) }
}

/// Joins two allocators: the `*2` slots allocate from the second. Either set of slots frees and reallocates
/// the blocks of both, and counters are the sum. Destroying the pair leaves both, and their blocks, alone.
///
/// `VTH_INDISTINCT`: both are wrapped DLAllocators, or one draws its blocks from the other.
#[cfg_attr(exported, unsafe(no_mangle))]
pub unsafe extern "C" fn vth_pair_new(
    first: *mut vth_allocator,
    second: *mut vth_allocator,
    out: *mut *mut vth_allocator,
) -> vth_status {
    // SAFETY: the pointers are as this module's contract says.
    unsafe { output(out, || compose::pair(handle(first)?, handle(second)?).map(Handle::as_ptr)) }
}

/// Makes an allocator to install in place of `previous`. New blocks come from `ours`, and a pointer that is
/// not ours goes to `previous` to be freed, sized or reallocated. Otherwise it is like a pair.
#[cfg_attr(exported, unsafe(no_mangle))]
pub unsafe extern "C" fn vth_takeover_new(
    ours: *mut vth_allocator,
    previous: *mut vth_allocator,
    out: *mut *mut vth_allocator,
) -> vth_status {
    // SAFETY: the pointers are as this module's contract says.
    unsafe { output(out, || compose::takeover(handle(ours)?, handle(previous)?).map(Handle::as_ptr)) }
}

/// From now on a takeover's new blocks come from the previous allocator, and a block of ours moves there
/// when it is reallocated. Other threads may be using it. It stays usable until it is destroyed.
#[cfg_attr(exported, unsafe(no_mangle))]
pub unsafe extern "C" fn vth_takeover_retire(takeover: *mut vth_allocator) -> vth_status {
    // SAFETY: the handle is null or live.
    status_of(unsafe { handle(takeover) }.and_then(compose::retire))
}
