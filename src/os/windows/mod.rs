//! Each function's contract is on its twin in `linux/`.

mod faults;
mod memory;
mod threads;

use core::arch::asm;
use core::ffi::{CStr, c_void};
use core::ptr;

use windows_sys::Win32::Foundation::{FreeLibrary, GetLastError, SetLastError};
use windows_sys::Win32::Storage::FileSystem::WriteFile;
use windows_sys::Win32::System::Console::{GetStdHandle, STD_ERROR_HANDLE};
use windows_sys::Win32::System::Diagnostics::Debug::OutputDebugStringA;
use windows_sys::Win32::System::LibraryLoader::{
    GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, GetModuleHandleExW, GetModuleHandleW,
};
use windows_sys::Win32::System::SystemInformation::GetTickCount64;
use windows_sys::Win32::System::SystemServices::{DLL_PROCESS_DETACH, DLL_THREAD_DETACH};
use windows_sys::Win32::System::Threading::{
    FlsAlloc, FlsSetValue, GetCurrentProcessId, Sleep, SwitchToThread,
};

pub(super) use faults::install_fault_handler;
pub use faults::protect;
pub use memory::*;
pub use threads::*;

use super::patch::Module;
use super::{Stage, begin_unloading, hooks, quietly, stage};

#[inline(always)]
pub fn thread_id() -> usize {
    let id;
    // SAFETY: gs:0x30 is the address of the thread's environment block. The block is not `pure`,
    // because a fiber may move to another thread between two calls.
    unsafe { asm!("mov {}, gs:[0x30]", out(reg) id, options(nostack, readonly, preserves_flags)) };
    id
}

pub fn process_id() -> u32 {
    // SAFETY: it has no preconditions.
    unsafe { GetCurrentProcessId() }
}

pub fn milliseconds() -> u64 {
    // SAFETY: it has no preconditions.
    unsafe { GetTickCount64() }
}

pub fn yield_now() {
    // SAFETY: it has no preconditions.
    unsafe { SwitchToThread() };
}

pub fn sleep(microseconds: u32) {
    // SAFETY: it has no preconditions.
    unsafe { Sleep(microseconds.div_ceil(1000)) };
}

/// `ExitProcess` kills the other threads first, and then runs each DLL's destructors.
pub fn other_threads_are_dead() -> bool {
    #[link(name = "ntdll")]
    unsafe extern "system" {
        safe fn RtlDllShutdownInProgress() -> u8;
    }
    RtlDllShutdownInProgress() != 0
}

pub fn show(line: &CStr) {
    for part in [line, c"\n"] {
        let (text, mut written) = (part.as_ptr().cast(), 0);
        // SAFETY: `text` is a C string. With no standard error, as in most games, the write just fails.
        quietly(|| unsafe {
            OutputDebugStringA(text);
            WriteFile(
                GetStdHandle(STD_ERROR_HANDLE),
                text,
                part.count_bytes() as u32,
                &mut written,
                ptr::null_mut(),
            );
        });
    }
}

pub(super) fn last_error() -> u32 {
    // SAFETY: it has no preconditions.
    unsafe { GetLastError() }
}

pub(super) fn set_last_error(error: u32) {
    // SAFETY: it has no preconditions.
    unsafe { SetLastError(error) };
}

/// Null in a module that was mapped without the loader.
pub struct ModulePin(*mut c_void);

// SAFETY: any thread may free a module handle.
unsafe impl Send for ModulePin {}

impl ModulePin {
    pub fn new() -> Option<Self> {
        let mut module = ptr::null_mut();
        let inside = (&raw const ON_LOADER_EVENT).cast();
        // SAFETY: with this flag the name is only an address to look up.
        unsafe { GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, inside, &mut module) };
        Some(Self(module))
    }
}

impl Drop for ModulePin {
    fn drop(&mut self) {
        if !self.0.is_null() && !other_threads_are_dead() {
            // SAFETY: this balances the reference taken in `new`.
            unsafe { FreeLibrary(self.0) };
        }
    }
}

/// A TLS callback, unlike an FLS one, is per thread rather than per fiber, goes away with its module,
/// and runs under the loader lock, so it cannot race with unloading.
#[used]
#[unsafe(link_section = ".CRT$XLB")]
static ON_LOADER_EVENT: extern "system" fn(*mut c_void, u32, *mut c_void) = on_loader_event;

extern "system" fn on_loader_event(_module: *mut c_void, reason: u32, _reserved: *mut c_void) {
    match (reason, hooks()) {
        (DLL_THREAD_DETACH, Some(hooks)) => (hooks.thread_exit)(),
        (DLL_PROCESS_DETACH, _) if other_threads_are_dead() => on_exit(),
        (DLL_PROCESS_DETACH, _) => begin_unloading(Stage::Unloading),
        _ => {}
    }
}

/// Comes by a TLS callback, an FLS one, or both.
fn on_exit() {
    if stage() == Stage::Loaded {
        begin_unloading(Stage::Exiting);
    }
}

/// At exit Wine calls no TLS callback of the program's own, but does call the last thread's FLS callbacks. An
/// `atexit` handler alone would come before the destructors of statics that are older than the first allocator.
fn watch_exit_under_wine() {
    unsafe extern "C" {
        static __ImageBase: u8;
        safe fn atexit(handler: extern "C" fn()) -> i32;
    }
    extern "system" fn on_fiber_end(_: *const c_void) {
        if other_threads_are_dead() {
            on_exit();
        }
    }
    extern "C" fn watch_this_thread() {
        // SAFETY: a program's code is never unmapped, and the value is never read. A bad index is refused.
        unsafe { FlsSetValue(FlsAlloc(Some(on_fiber_end)), ptr::dangling()) };
    }
    // SAFETY: a null name means the program.
    let is_program = unsafe { GetModuleHandleW(ptr::null()) }.addr() == (&raw const __ImageBase).addr();
    if is_program && Module::named(c"ntdll.dll").and_then(|it| it.symbol(c"wine_get_version")).is_some() {
        // `ExitProcess` runs no handler, and `exit` may come on another thread.
        watch_this_thread();
        atexit(watch_this_thread);
    }
}

pub(super) fn subscribe() -> bool {
    unsafe extern "C" {
        static _tls_used: u8;
    }
    // SAFETY: both are readable statics. The reads make the linker keep the callback and its directory.
    unsafe {
        ptr::read_volatile(&raw const ON_LOADER_EVENT);
        ptr::read_volatile(&raw const _tls_used);
    }
    quietly(watch_exit_under_wine);
    true
}

/// The loader tells of every thread.
pub fn watch_thread_exit() {}
