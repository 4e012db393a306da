//! The debug allocator.

use core::ffi::{CStr, c_char};
use core::mem::offset_of;
use core::num::NonZero;

use super::boundary::{handle, output, read_grown, vth_allocator, write_text};
use super::{blocks, tables};
use crate::abi::status::{Error, VTH_NO_MEMORY, VTH_NULL_OUTPUT, VTH_WRONG_KIND, status_of, vth_status};
use crate::base::stacks;
use crate::handle::Handle;
use crate::lifecycle::create;
use crate::wrapper::debug::{self, Debug};

/// Options for `vth_debug_new`. Start from `VTH_DEBUG_OPTIONS_INIT`.
#[repr(C)]
pub struct vth_debug_options {
    pub struct_size: usize,
    /// How much freed memory is held back and watched for writes. Default: 16 MiB, or 1/64 of the inner
    /// allocator's capacity if that is less.
    pub quarantine_bytes: usize,
    /// Guards every block, even where that leaves much of the inner allocator's capacity unusable. By
    /// default, guards take at most 1/64 of a capacity of 15 MiB or more, and further blocks go without.
    pub always_guard: bool,
    /// Gives modules and offsets alone, and so reads no debug information and starts no `addr2line`.
    pub skip_symbols: bool,
    /// Any value but 0 records no call stacks, which is several times faster. Reports then give a block's
    /// address and size alone.
    pub skip_stacks: usize,
}

/// Has the C calls that allocate or free left out of stacks. Each call that may start recording them does this.
pub(super) fn note_entries() {
    use {blocks::*, tables::*};
    stacks::note_entries(&[vth_alloc as _, vth_alloc_zeroed as _, vth_alloc_aligned as _, vth_free as _]);
    stacks::note_entries(&[vth_realloc as _, vth_realloc_aligned as _]);
    stacks::note_entries(&[vth_mt_alloc as _, vth_mt_realloc as _, vth_mt_free as _]);
}

/// Wraps an allocator in one that finds overruns, underruns, writes after free, double frees and leaks, and
/// reports where each block was allocated. `inner` is borrowed, and must be destroyed after it.
///
/// `vth_destroy` checks it a last time, and returns `VTH_CORRUPT` if that finds damage.
/// With `VTHEAP_DEBUG=1` or `VTHEAP_DEBUG=guards` in the environment, every heap is such an allocator already.
#[cfg_attr(exported, unsafe(no_mangle))]
pub unsafe extern "C" fn vth_debug_new(
    inner: *mut vth_allocator,
    options: *const vth_debug_options,
    out: *mut *mut vth_allocator,
) -> vth_status {
    note_entries();
    // SAFETY: the pointers are as this module's contract says.
    unsafe {
        output(out, || {
            let vth_debug_options { quarantine_bytes, always_guard, skip_symbols, skip_stacks, .. } =
                read_grown(options, &[offset_of!(vth_debug_options, skip_stacks)])?;
            let options = debug::Options {
                quarantine_bytes: NonZero::new(quarantine_bytes),
                always_guard,
                skip_symbols,
                skip_stacks: skip_stacks != 0,
            };
            create::debug(handle(inner)?, options).map(Handle::as_ptr)
        })
    }
}

unsafe fn with_debug(
    allocator: *mut vth_allocator,
    work: impl FnOnce(&Debug) -> Result<(), Error>,
) -> vth_status {
    // SAFETY: the caller passes null or a live handle.
    let handle = unsafe { handle(allocator) };
    status_of(handle.and_then(|handle| work(handle.downcast().ok_or(Error(VTH_WRONG_KIND))?)))
}

/// Checks all of a debug allocator's live and quarantined blocks now.
///
/// `VTH_CORRUPT`: damage was found. Each damaged block was reported, and its damage will not be again.
#[cfg_attr(exported, unsafe(no_mangle))]
pub unsafe extern "C" fn vth_debug_check(allocator: *mut vth_allocator) -> vth_status {
    // SAFETY: the handle is null or live.
    unsafe { with_debug(allocator, Debug::check) }
}

/// Writes a debug allocator's live bytes by call stack, in the folded format that flame-graph viewers read.
/// The file is replaced. On Windows its path is UTF-8.
#[cfg_attr(exported, unsafe(no_mangle))]
pub unsafe extern "C" fn vth_debug_write_folded(
    allocator: *mut vth_allocator,
    path: *const c_char,
) -> vth_status {
    // SAFETY: the handle is null or live, and the path is null or a C string.
    unsafe { with_debug(allocator, |debug| write_text(path, || debug.folded().ok_or(Error(VTH_NO_MEMORY)))) }
}

/// Has reports look past functions whose names begin with `prefix`, such as "engine::Array", as they do past the
/// standard library's and libER's. A block is then charged to the code that called them. The text is copied, and
/// applies to every allocator of this copy of the library.
#[cfg_attr(exported, unsafe(no_mangle))]
pub unsafe extern "C" fn vth_skip_frames(prefix: *const c_char) -> vth_status {
    // SAFETY: the prefix is null or a C string.
    let prefix = (!prefix.is_null()).then(|| unsafe { CStr::from_ptr(prefix) }).ok_or(Error(VTH_NULL_OUTPUT));
    status_of(prefix.and_then(|prefix| stacks::skip_frames(prefix.to_bytes()).ok_or(Error(VTH_NO_MEMORY))))
}
