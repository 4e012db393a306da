//! Calls that concern the library as a whole.

use core::ffi::{c_char, c_void};

use crate::abi::status::{self, vth_status};
use crate::base::report::{self, vth_report_handler};

/// The library's version, such as "0.1.0".
#[cfg_attr(exported, unsafe(no_mangle))]
pub extern "C" fn vth_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// A sentence that explains a status. Never NULL.
#[cfg_attr(exported, unsafe(no_mangle))]
pub extern "C" fn vth_status_message(status: vth_status) -> *const c_char {
    status::message(status).as_ptr()
}

/// Sends this copy of the library's reports to `handler`, which any thread may call and which must not throw.
/// NULL restores the default: standard error, and on Windows the debugger too.
#[cfg_attr(exported, unsafe(no_mangle))]
pub unsafe extern "C" fn vth_set_report_handler(handler: vth_report_handler, context: *mut c_void) {
    // SAFETY: the comment above asks the same of the caller.
    unsafe { report::set_handler(handler, context) }
}
