//! The one status type, and its messages.

use core::ffi::CStr;
use core::fmt;

/// `VTH_OK`, or the reason for a failure: see `vth_status_message`.
#[allow(non_camel_case_types)]
pub type vth_status = i32;

/// Success.
pub const VTH_OK: vth_status = 0;
/// The allocator was destroyed, and so were blocks that were still live.
pub const VTH_LEAK: vth_status = 1;
/// The allocator is still in use, so nothing changed.
pub const VTH_IN_USE: vth_status = 2;
/// The system has no memory to give.
pub const VTH_NO_MEMORY: vth_status = 3;
/// An allocator argument is null.
pub const VTH_NULL_ALLOCATOR: vth_status = 4;
/// An output argument is null.
pub const VTH_NULL_OUTPUT: vth_status = 5;
/// `struct_size` is not one that this library can read.
pub const VTH_BAD_STRUCT_SIZE: vth_status = 6;
/// The layout is none of the `VTH_DL_` constants.
pub const VTH_UNKNOWN_LAYOUT: vth_status = 7;
/// The region or buffer is null, lies outside the address space, or overlaps memory in use.
pub const VTH_BAD_REGION: vth_status = 8;
/// The region or buffer is too small.
pub const VTH_REGION_TOO_SMALL: vth_status = 9;
/// The mt table is null or has no `alloc`.
pub const VTH_NO_ALLOC: vth_status = 10;
/// The two allocators' blocks cannot be told apart.
pub const VTH_INDISTINCT: vth_status = 11;
/// The call is for another kind of allocator.
pub const VTH_WRONG_KIND: vth_status = 12;
/// The debug allocator found damaged memory.
pub const VTH_CORRUPT: vth_status = 13;
/// A file could not be written.
pub const VTH_WRITE_FAILED: vth_status = 14;
/// The adapter was destroyed, but its table's `deinit` returned the number of `VTH_IN_USE`.
pub const VTH_DEINIT_REFUSED: vth_status = 15;
/// The address lies in no module that the system's loader has loaded.
pub const VTH_NO_MODULE: vth_status = 16;
/// The module imports no function that allocates.
pub const VTH_NOTHING_TO_REDIRECT: vth_status = 17;
/// The module's `malloc` or `new` is a replacement, a debug runtime's, or hooked by another tool.
pub const VTH_FOREIGN_RUNTIME: vth_status = 18;
/// The system forbids changing code, or the runtime's code is of an unknown form.
pub const VTH_CANNOT_PATCH: vth_status = 19;
/// The heap's profile has not been started.
pub const VTH_NOT_PROFILING: vth_status = 20;

pub(crate) fn message(status: vth_status) -> &'static CStr {
    match status {
        VTH_OK => c"success",
        VTH_LEAK => c"leak: the allocator was destroyed with live blocks",
        VTH_IN_USE => c"the allocator is in use by a wrapper, an arena, a region heap or the whole process",
        VTH_NO_MEMORY => c"out of memory",
        VTH_NULL_ALLOCATOR => c"the allocator handle is null",
        VTH_NULL_OUTPUT => c"the output pointer is null",
        VTH_BAD_STRUCT_SIZE => c"struct_size is wrong: set the struct up with its _INIT macro",
        VTH_UNKNOWN_LAYOUT => c"unknown DLAllocator layout",
        VTH_BAD_REGION => c"the region or buffer is null, out of range, or overlaps memory in use",
        VTH_REGION_TOO_SMALL => c"the region or buffer is too small",
        VTH_NO_ALLOC => c"the mt table is null or has no alloc function",
        VTH_INDISTINCT => c"the two allocators' blocks cannot be told apart",
        VTH_WRONG_KIND => c"the call is for another kind of allocator",
        VTH_CORRUPT => c"memory in or around a block was damaged",
        VTH_WRITE_FAILED => c"the file could not be written",
        VTH_DEINIT_REFUSED => c"the adapter was destroyed, but its table's deinit refused",
        VTH_NO_MODULE => c"the address lies in no loaded module",
        VTH_NOTHING_TO_REDIRECT => c"the module imports no function that allocates",
        VTH_FOREIGN_RUNTIME => c"the module's malloc or new is replaced, hooked, or a debug runtime's",
        VTH_CANNOT_PATCH => c"the runtime's code cannot be patched safely in this process",
        VTH_NOT_PROFILING => c"the heap is not being profiled: call vth_profile_start first",
        _ => c"unknown status, such as the error of a wrapped table's deinit",
    }
}

/// A status other than `VTH_OK`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Error(pub(crate) vth_status);

impl Error {
    /// One of the `VTH_` statuses, or the error of a wrapped table's `deinit`.
    pub fn status(self) -> vth_status {
        self.0
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(message(self.0).to_str().unwrap_or_default())
    }
}

impl core::error::Error for Error {}

pub(crate) fn status_of(result: Result<(), Error>) -> vth_status {
    result.map_or_else(|error| error.0, |()| VTH_OK)
}
