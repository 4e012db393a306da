//! The sampling profiler and the observer.

use core::ffi::{c_char, c_void};

use super::boundary::{handle, read_sized, vth_allocator, write_text};
use super::debugging::note_entries;
use crate::abi::status::{status_of, vth_status};
use crate::heap::{Observer, ProfileOptions};
use crate::inspect;

/// Options for `vth_profile_start_with`. Start from `VTH_PROFILE_OPTIONS_INIT`.
#[repr(C)]
pub struct vth_profile_options {
    pub struct_size: usize,
    /// As for `vth_profile_start`.
    pub bytes_per_sample: usize,
    /// How many sampled blocks, live or freed, have a guard page at any time. An overrun of one, or a use after
    /// it is freed, faults at once and is reported with its stacks. Default: none.
    pub guarded_blocks: usize,
}

/// Starts to record the call stacks of a sample of a heap's allocations, while other threads go on using it.
/// Blocks that are live already are not counted. A second call changes the rate and keeps the samples.
///
/// One block is sampled for each `bytes_per_sample` on average. 0 means 128 KiB, and up to 4 MiB while a heap
/// that does not grow is allocating many gigabytes a second. `VTH_WRONG_KIND`: it is not a heap.
#[cfg_attr(exported, unsafe(no_mangle))]
pub unsafe extern "C" fn vth_profile_start(heap: *mut vth_allocator, bytes_per_sample: usize) -> vth_status {
    let struct_size = size_of::<vth_profile_options>();
    // SAFETY: the handle is null or live.
    unsafe {
        vth_profile_start_with(
            heap,
            &vth_profile_options { struct_size, bytes_per_sample, guarded_blocks: 0 },
        )
    }
}

/// `vth_profile_start` with options. Guard pages add a fault handler in front of the host's, and keep the library
/// loaded for good. A heap in a region can have none, and gives `VTH_WRONG_KIND`.
#[cfg_attr(exported, unsafe(no_mangle))]
pub unsafe extern "C" fn vth_profile_start_with(
    heap: *mut vth_allocator,
    options: *const vth_profile_options,
) -> vth_status {
    note_entries();
    // SAFETY: the pointers are as this module's contract says.
    status_of(unsafe {
        read_sized(options).and_then(|vth_profile_options { bytes_per_sample, guarded_blocks, .. }| {
            inspect::start_profile(handle(heap)?, ProfileOptions { bytes_per_sample, guarded_blocks })
        })
    })
}

/// Stops sampling, and forgets the samples.
#[cfg_attr(exported, unsafe(no_mangle))]
pub unsafe extern "C" fn vth_profile_stop(heap: *mut vth_allocator) -> vth_status {
    // SAFETY: the handle is null or live.
    status_of(unsafe { handle(heap) }.and_then(inspect::stop_profile))
}

/// Writes a heap's live bytes by call stack, scaled up from the samples, in the folded format that flame-graph
/// viewers read. The file is replaced. On Windows its path is UTF-8.
///
/// `VTH_NOT_PROFILING`: no profile was started.
#[cfg_attr(exported, unsafe(no_mangle))]
pub unsafe extern "C" fn vth_profile_write_folded(
    heap: *mut vth_allocator,
    path: *const c_char,
) -> vth_status {
    // SAFETY: the handle is null or live, and the path is null or a C string.
    status_of(unsafe { handle(heap).and_then(|heap| write_text(path, || inspect::folded_profile(heap))) })
}

/// Is told of a block and its usable size.
pub type vth_block_callback =
    Option<unsafe extern "C" fn(block: *mut c_void, size: usize, context: *mut c_void)>;

/// Has a heap report each block after it is allocated and before it is freed, on the thread that makes the call
/// and by whatever route. A reallocation that moves a block or changes its usable size is one of each.
///
/// A callback runs with no lock held. It may use the heap, and those calls are not reported. Either may be NULL.
/// A heap has one observer, which this replaces, and two NULLs remove it. Unless it is called from a callback,
/// this returns when no thread is left in the old one.
#[cfg_attr(exported, unsafe(no_mangle))]
pub unsafe extern "C" fn vth_observe(
    heap: *mut vth_allocator,
    allocated: vth_block_callback,
    freed: vth_block_callback,
    context: *mut c_void,
) -> vth_status {
    // SAFETY: the handle is null or live, and the caller promises that any thread may call the callbacks.
    status_of(unsafe {
        handle(heap).and_then(|heap| {
            inspect::heap(&heap).map(|heap| heap.observe(Observer { allocated, freed, context }))
        })
    })
}
