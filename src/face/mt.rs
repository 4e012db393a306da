//! An allocator as an mtcore-style table, whose state is the handle.

use core::ffi::c_void;

use crate::abi::status::{VTH_NULL_ALLOCATOR, status_of, vth_status};
use crate::abi::{vth_mt_allocator, vth_mt_vtable};
use crate::allocator::{Align, Allocator, or_null, resize};
use crate::handle::{Handle, Node};
use crate::registry;

pub fn view(handle: Handle) -> vth_mt_allocator {
    vth_mt_allocator { vtable: handle.header().mt_table, state: handle.as_ptr() }
}

/// The allocator that a table is a face of, if it is one of ours. They all have the same `deinit`.
///
/// # Safety
/// The table is null or readable, and its state is live.
pub unsafe fn handle_of(mt: vth_mt_allocator) -> Option<Handle> {
    // SAFETY: the table is readable, and our `deinit` goes only with a handle.
    unsafe {
        (mt.vtable.as_ref()?.deinit? as *const () == deinit as *const ())
            .then(|| Handle::from_ptr(mt.state))?
    }
}

pub(super) fn table<A: Allocator>() -> &'static vth_mt_vtable {
    const {
        &vth_mt_vtable {
            alloc: Some(alloc::<A>),
            realloc: Some(realloc::<A>),
            free: Some(free::<A>),
            deinit: Some(deinit),
        }
    }
}

unsafe extern "C" fn alloc<A: Allocator>(state: *mut c_void, bytes: usize) -> *mut c_void {
    // SAFETY: `view` pairs this table only with a `Node<A>`.
    or_null(unsafe { &(*state.cast::<Node<A>>()).allocator }.allocate(bytes, Align::MIN))
}

unsafe extern "C" fn realloc<A: Allocator>(
    state: *mut c_void,
    block: *mut c_void,
    bytes: usize,
) -> *mut c_void {
    // SAFETY: `state` is as in `alloc`, and the caller gives the block up.
    or_null(unsafe { resize(&(*state.cast::<Node<A>>()).allocator, block.cast(), bytes, Align::MIN) })
}

unsafe extern "C" fn free<A: Allocator>(state: *mut c_void, block: *mut c_void) {
    // SAFETY: `state` is as in `alloc`, and the caller gives the block up.
    unsafe { (*state.cast::<Node<A>>()).allocator.deallocate(block.cast()) }
}

#[inline(never)]
unsafe extern "C" fn deinit(state: *mut c_void) -> vth_status {
    // SAFETY: `state` is a handle, which the caller gives up.
    unsafe {
        Handle::from_ptr(state).map_or(VTH_NULL_ALLOCATOR, |handle| status_of(registry::destroy(handle)))
    }
}
