//! The mtcore-style table.

use core::ffi::c_void;

use memoffset::offset_of;
use static_assertions::const_assert_eq;

use crate::abi::status::vth_status;

/// Four functions in the order of mtcore's `Allocator::VTable`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct vth_mt_vtable {
    /// Required. Returns null on failure.
    pub alloc: Option<unsafe extern "C" fn(state: *mut c_void, bytes: usize) -> *mut c_void>,
    /// If NULL, reallocation fails.
    pub realloc:
        Option<unsafe extern "C" fn(state: *mut c_void, ptr: *mut c_void, bytes: usize) -> *mut c_void>,
    /// If NULL, freeing does nothing.
    pub free: Option<unsafe extern "C" fn(state: *mut c_void, ptr: *mut c_void)>,
    /// Non-zero is an error. If NULL, it succeeds. mtcore's own entry returns a C++ class instead:
    /// vtheap.hpp converts.
    pub deinit: Option<unsafe extern "C" fn(state: *mut c_void) -> vth_status>,
}

/// A table, and the state that its functions are given.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct vth_mt_allocator {
    pub vtable: *const vth_mt_vtable,
    pub state: *mut c_void,
}

const_assert_eq!(offset_of!(vth_mt_vtable, alloc), 0x00);
const_assert_eq!(offset_of!(vth_mt_vtable, realloc), 0x08);
const_assert_eq!(offset_of!(vth_mt_vtable, free), 0x10);
const_assert_eq!(offset_of!(vth_mt_vtable, deinit), 0x18);
