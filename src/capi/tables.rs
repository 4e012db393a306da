//! Calling any mtcore-style table directly, with mtcore's defaults for its missing entries.

use core::ffi::c_void;
use core::ptr::{self, NonNull};

use crate::abi::status::{status_of, vth_status};
use crate::abi::vth_mt_allocator;
use crate::adapter::{MALLOC_TABLE, MtTable};
use crate::allocator::or_null;

/// Calls a table's `alloc`. NULL if it has none.
#[cfg_attr(exported, unsafe(no_mangle))]
pub unsafe extern "C" fn vth_mt_alloc(mt: vth_mt_allocator, bytes: usize) -> *mut c_void {
    // SAFETY: the table is null or callable.
    or_null(unsafe { MtTable::new(mt) }.ok().and_then(|table| table.alloc(bytes)))
}

/// Calls a table's `realloc`. NULL if it has none, and the block is then intact.
#[cfg_attr(exported, unsafe(no_mangle))]
pub unsafe extern "C" fn vth_mt_realloc(
    mt: vth_mt_allocator,
    block: *mut c_void,
    bytes: usize,
) -> *mut c_void {
    // SAFETY: the table is null or callable, and the caller gives the block up.
    or_null(unsafe { MtTable::new(mt).ok().and_then(|table| table.realloc(block.cast(), bytes)) })
}

/// Calls a table's `free`, if it has one and the block is not NULL.
#[cfg_attr(exported, unsafe(no_mangle))]
pub unsafe extern "C" fn vth_mt_free(mt: vth_mt_allocator, block: *mut c_void) {
    // SAFETY: the table is null or callable, and the caller gives the block up.
    unsafe {
        if let (Ok(table), Some(block)) = (MtTable::new(mt), NonNull::new(block.cast())) {
            table.free(block);
        }
    }
}

/// Calls a table's `deinit` and returns its result. `VTH_OK` if it has none.
#[cfg_attr(exported, unsafe(no_mangle))]
pub unsafe extern "C" fn vth_mt_deinit(mt: vth_mt_allocator) -> vth_status {
    // SAFETY: the table is null or callable, and the caller gives it up.
    status_of(unsafe { MtTable::new(mt).and_then(|table| table.deinit()) })
}

/// A thread-safe table over the `malloc`, `realloc` and `free` of the C runtime that the library is linked
/// with. Size 0 gives a minimal block.
#[cfg_attr(exported, unsafe(no_mangle))]
pub extern "C" fn vth_mt_malloc() -> vth_mt_allocator {
    vth_mt_allocator { vtable: &MALLOC_TABLE, state: ptr::null_mut() }
}
