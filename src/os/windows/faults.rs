//! Closing pages, and hearing of the faults that follow.

use core::ptr::NonNull;

use windows_sys::Win32::Foundation::EXCEPTION_ACCESS_VIOLATION;
use windows_sys::Win32::System::Diagnostics::Debug::{
    AddVectoredExceptionHandler, EXCEPTION_CONTINUE_SEARCH, EXCEPTION_POINTERS,
};
use windows_sys::Win32::System::Memory::{PAGE_NOACCESS, PAGE_READONLY, PAGE_READWRITE, VirtualProtect};

use super::memory::pieces;
use super::quietly;
use crate::os::backtrace::Registers;
use crate::os::faults::{self, Access};

pub unsafe fn protect(start: NonNull<u8>, size: usize, access: Access) -> bool {
    let protection = [PAGE_NOACCESS, PAGE_READONLY, PAGE_READWRITE][access as usize];
    // SAFETY: the pages are the caller's.
    quietly(|| unsafe {
        pieces(start, size).all(|(at, size)| VirtualProtect(at, size, protection, &mut 0) != 0)
    })
}

pub(in crate::os) unsafe fn install_fault_handler() -> bool {
    // SAFETY: the handler's module stays loaded.
    !quietly(|| unsafe { AddVectoredExceptionHandler(1, Some(on_exception)) }).is_null()
}

unsafe extern "system" fn on_exception(exception: *mut EXCEPTION_POINTERS) -> i32 {
    // SAFETY: the system passes both records, and the frame is the one that faulted.
    unsafe {
        let (record, context) = (&*(*exception).ExceptionRecord, &*(*exception).ContextRecord);
        let [operation, address, ..] = record.ExceptionInformation;
        if record.ExceptionCode == EXCEPTION_ACCESS_VIOLATION && faults::is_ours(address) {
            let [ip, sp, bp] = [context.Rip + 1, context.Rsp, context.Rbp].map(|register| register as usize);
            quietly(|| faults::explain(address, operation == 1, Registers { ip, sp, bp }));
        }
    }
    EXCEPTION_CONTINUE_SEARCH
}
