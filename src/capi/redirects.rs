//! Moving a module's own allocations onto a heap.

use core::ffi::c_void;
use core::ptr;

use super::boundary::{handle, vth_allocator};
use crate::abi::status::{Error, VTH_NO_MEMORY, status_of, vth_status};
use crate::base::report::{self, VTH_REPORT_NOT_REDIRECTED};
use crate::lifecycle::create;
use crate::redirect::redirect;

/// From now on, the module that holds the address gets its `malloc` and `new` from the heap. Any module may
/// free or resize those blocks as before, and older blocks go back to the runtime. The heap can then never be
/// destroyed. A second call moves the module to another heap. A call that fails changes nothing.
#[cfg_attr(exported, unsafe(no_mangle))]
pub unsafe extern "C" fn vth_redirect(
    address_in_module: *const c_void,
    heap: *mut vth_allocator,
) -> vth_status {
    // SAFETY: the handle is null or live.
    status_of(unsafe { handle(heap) }.and_then(|heap| redirect(address_in_module.addr(), heap)))
}

/// What `vtheap::malloc` calls as a module starts: `vth_redirect` to the default heap, and a report if that fails.
#[cfg_attr(exported, unsafe(no_mangle))]
pub extern "C" fn vth_redirect_at_start(address_in_module: *const c_void) {
    let heap = create::default_heap().ok_or(Error(VTH_NO_MEMORY));
    if let Err(error) = heap.and_then(|heap| redirect(address_in_module.addr(), heap)) {
        let text =
            format_args!("the module at {address_in_module:p} stays on the C runtime's malloc: {error}");
        report::send(VTH_REPORT_NOT_REDIRECTED, ptr::without_provenance(address_in_module.addr()), text);
    }
}
