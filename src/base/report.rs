//! Tells the developer of misuse and leaks, without calling `malloc`.
#![allow(non_camel_case_types)]

use core::ffi::{CStr, c_char, c_void};
use core::fmt::{self, Write};
use core::ptr;

use crate::base::collections::Text;
use crate::base::sync::{Lock, VisitLock};
use crate::os;
use crate::os::text;

/// What a report is about.
pub type vth_report_kind = u32;
/// A block that is already free was freed or reallocated. The call was refused.
pub const VTH_REPORT_DOUBLE_FREE: vth_report_kind = 1;
/// A pointer that is no live block of this allocator was freed or reallocated. The call was refused.
pub const VTH_REPORT_FOREIGN_POINTER: vth_report_kind = 2;
/// A pointer into the middle of a block was freed or reallocated. The call was refused.
pub const VTH_REPORT_INTERIOR_POINTER: vth_report_kind = 3;
/// An allocator was destroyed with live blocks.
pub const VTH_REPORT_LEAK: vth_report_kind = 4;
/// An allocator was deleted, or a block freed, while another allocator uses it. The call was refused.
pub const VTH_REPORT_IN_USE: vth_report_kind = 5;
/// The debug allocator found that bytes after a block were written.
pub const VTH_REPORT_OVERRUN: vth_report_kind = 6;
/// The debug allocator found that bytes before a block were written.
pub const VTH_REPORT_UNDERRUN: vth_report_kind = 7;
/// A block was written after it was freed. A heap notices this in a small block's first 16 bytes.
pub const VTH_REPORT_WRITE_AFTER_FREE: vth_report_kind = 8;
/// The `deinit` of an owned mt table returned an error.
pub const VTH_REPORT_DEINIT_FAILED: vth_report_kind = 9;
/// A module that links `vtheap::malloc` could not be redirected, and stays on the C runtime's allocator.
pub const VTH_REPORT_NOT_REDIRECTED: vth_report_kind = 10;
/// A block with a guard page was read or written after it was freed. The fault then takes its course, as it does
/// after such a block's `VTH_REPORT_OVERRUN`.
pub const VTH_REPORT_USE_AFTER_FREE: vth_report_kind = 11;

/// One report. It and its message last until the handler returns.
#[repr(C)]
pub struct vth_report {
    pub kind: vth_report_kind,
    /// The pointer concerned, or NULL.
    pub address: *const c_void,
    /// The text that would otherwise be printed, with no final newline. The debug allocator's has many lines.
    pub message: *const c_char,
}

/// Receives reports on the thread that caused them. It may abort, or return to let the program go on.
pub type vth_report_handler = Option<unsafe extern "C" fn(report: *const vth_report, context: *mut c_void)>;

#[derive(Clone, Copy)]
struct Recipient {
    handler: vth_report_handler,
    context: *mut c_void,
}

// SAFETY: whoever sets a handler promises that any thread may call it.
unsafe impl Send for Recipient {}

static RECIPIENT: Lock<Recipient> = Lock::new(Recipient { handler: None, context: ptr::null_mut() });

/// # Safety
/// Any thread may call `handler` with `context`, until it is replaced.
pub(crate) unsafe fn set_handler(handler: vth_report_handler, context: *mut c_void) {
    *RECIPIENT.lock() = Recipient { handler, context };
}

/// Reports a refused free or reallocation. As with every report, the caller must hold no lock.
#[cold]
pub(crate) fn misuse(kind: vth_report_kind, allocator: &dyn fmt::Display, address: *const u8) {
    send(kind, address, format_args!("{}", refusal(kind, allocator, address)));
}

pub(crate) fn refusal(
    kind: vth_report_kind,
    allocator: &dyn fmt::Display,
    address: *const u8,
) -> impl fmt::Display {
    let problem = match kind {
        VTH_REPORT_DOUBLE_FREE => "double free: the block is already free",
        VTH_REPORT_INTERIOR_POINTER => "interior pointer: it is not the start of its block",
        VTH_REPORT_IN_USE => "in use: the block is the region of a live heap",
        _ => "foreign pointer: it is no live block of this allocator",
    };
    fmt::from_fn(move |out| write!(out, "{allocator} refused {address:p}: {problem}"))
}

#[cold]
pub(crate) fn leak(allocator: &dyn fmt::Display, blocks: usize, bytes: usize) {
    send(VTH_REPORT_LEAK, ptr::null(), format_args!("{}", leakage(allocator, blocks, bytes)));
}

pub(crate) fn leakage(allocator: &dyn fmt::Display, blocks: usize, bytes: usize) -> impl fmt::Display {
    fmt::from_fn(move |out| {
        write!(out, "{allocator} was destroyed with a leak: {blocks} live block(s), {bytes} bytes")
    })
}

/// A heap by its name, which ends at a zero or at what is not UTF-8, or else by its handle.
pub(crate) fn heap_name(name: &[u8], handle: *mut ()) -> impl fmt::Display {
    let text = name.split(|&byte| byte == 0).next().and_then(|name| name.utf8_chunks().next());
    let text = text.map(|text| text.valid());
    fmt::from_fn(move |out| match text {
        Some(text) => write!(out, "heap \"{text}\""),
        None => write!(out, "heap {handle:p}"),
    })
}

/// Reports one short line.
#[inline(never)]
pub(crate) fn send(kind: vth_report_kind, address: *const u8, text: fmt::Arguments) {
    deliver(kind, address, text::format(&mut [0; 512], format_args!("vtheap: {text}")));
}

/// Without memory for the details, the headline goes alone.
pub(crate) fn send_in_detail(
    kind: vth_report_kind,
    address: *const u8,
    headline: &dyn fmt::Display,
    details: &dyn Fn(&mut dyn Write) -> fmt::Result,
) {
    let mut text = Text::new();
    let _ = write!(text, "vtheap: {headline}")
        .and_then(|()| details(&mut text))
        .and_then(|()| text.write_char('\0'));
    match CStr::from_bytes_until_nul(text.as_bytes()) {
        Ok(message) => deliver(kind, address, message),
        Err(_) => send(kind, address, format_args!("{headline}")),
    }
}

/// Ends the process. It bypasses the report handler, which might allocate while a lock is held.
#[cold]
pub(crate) fn abort(reason: &dyn fmt::Display) -> ! {
    os::foreign::abort(text::format(&mut [0; 512], format_args!("vtheap: aborting, because {reason}")))
}

pub(crate) fn deliver(kind: vth_report_kind, address: *const u8, message: &CStr) {
    let Recipient { handler, context } = *RECIPIENT.lock();
    let report = vth_report { kind, address: address.cast(), message: message.as_ptr() };
    match handler {
        // SAFETY: `set_handler` was promised that this call is sound.
        Some(handler) => unsafe { handler(&report, context) },
        None => os::show(message),
    }
}

pub(crate) fn visit_locks(visit: VisitLock) {
    visit(RECIPIENT.raw());
}
