//! Makes allocators out of other allocators, for the C calls and the Rust API alike.

use core::alloc::GlobalAlloc;
use core::ffi::c_void;
use core::ptr::{self, NonNull};

use crate::abi::status::{Error, VTH_NULL_ALLOCATOR, VTH_UNKNOWN_LAYOUT, VTH_WRONG_KIND};
use crate::abi::{VTH_DL_GAME, VTH_DL_MSVC, vth_dl_layout, vth_mt_allocator};
use crate::adapter::{DlAdapter, GlobalSupplier, MtTable, TableSupplier, Tracked};
use crate::allocator::is_foreign;
use crate::face;
use crate::handle::Handle;
use crate::lifecycle::create::publish;
use crate::wrapper::{Join, Router};

/// # Safety
/// `dl` is null, or as [`DlAdapter::new`] needs.
pub unsafe fn from_dl(dl: *mut c_void, layout: vth_dl_layout) -> Result<Handle, Error> {
    let object = NonNull::new(dl).ok_or(Error(VTH_NULL_ALLOCATOR))?;
    if !(VTH_DL_MSVC..=VTH_DL_GAME).contains(&layout) {
        return Err(Error(VTH_UNKNOWN_LAYOUT));
    }
    // SAFETY: the contract is the same.
    publish(unsafe {
        DlAdapter::new(object, layout, face::dl::handle_of(face::rtti::target_of(object)).map(Handle::lease))
    })
}

/// # Safety
/// As for [`MtTable::new`] and [`TableSupplier::new`].
pub unsafe fn from_mt(mt: vth_mt_allocator, owns: bool, thread_safe: bool) -> Result<Handle, Error> {
    // SAFETY: the contract is the same.
    let (table, ours) = unsafe { (MtTable::new(mt)?, face::mt::handle_of(mt)) };
    // A table of ours needs no lock, and must not report under one.
    let is_safe = |ours: Handle| ptr::eq(mt.vtable, ours.header().mt_table) && !is_foreign(&*ours);
    let thread_safe = thread_safe || ours.is_some_and(is_safe);
    // SAFETY: the contract is the same.
    let supplier = unsafe { TableSupplier::new(table, owns, thread_safe, ours.map(Handle::lease)) };
    publish(Tracked::new(supplier?)?)
}

pub fn from_global<G: GlobalAlloc + Send + Sync + 'static>(global: G) -> Result<Handle, Error> {
    publish(Tracked::new(GlobalSupplier(global))?)
}

pub fn pair(first: Handle, second: Handle) -> Result<Handle, Error> {
    publish(Router::new(Join::Pair, first, second)?)
}

pub fn takeover(ours: Handle, previous: Handle) -> Result<Handle, Error> {
    publish(Router::new(Join::Takeover, ours, previous)?)
}

pub fn retire(takeover: Handle) -> Result<(), Error> {
    takeover.downcast::<Router>().ok_or(Error(VTH_WRONG_KIND))?.retire()
}
