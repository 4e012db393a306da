//! Closing pages, and hearing of the faults that follow.

use core::arch::naked_asm;
use core::cell::UnsafeCell;
use core::ffi::{c_int, c_void};
use core::mem;
use core::ptr::{self, NonNull};

use super::{quietly, release};
use crate::os::backtrace::Registers;
use crate::os::faults::{self, Access};

/// Enough for a report, which a signal stack of the host's is not.
const REPORT_STACK: usize = 1 << 20;
/// In a page fault's error code.
const WRITE_BIT: i64 = 2;

struct Previous(UnsafeCell<libc::sigaction>);
// SAFETY: it is written once, before the handler that reads it is installed.
unsafe impl Sync for Previous {}
// SAFETY: zeros stand for the default action.
static PREVIOUS: Previous = Previous(UnsafeCell::new(unsafe { mem::zeroed() }));

/// Sets what may be done with some pages. Returns whether the system agreed.
///
/// # Safety
/// The range is whole, committed pages that are the caller's.
pub unsafe fn protect(start: NonNull<u8>, size: usize, access: Access) -> bool {
    let protection = [libc::PROT_NONE, libc::PROT_READ, libc::PROT_READ | libc::PROT_WRITE][access as usize];
    // SAFETY: the pages are the caller's.
    quietly(|| unsafe { libc::mprotect(start.as_ptr().cast(), size, protection) == 0 })
}

/// Puts a handler in front of the host's.
///
/// # Safety
/// It is called once, and the module is never unloaded.
pub(in crate::os) unsafe fn install_fault_handler() -> bool {
    // SAFETY: nothing reads `PREVIOUS` yet. The host's flags and mask stay, since its handler runs inside ours.
    quietly(|| unsafe {
        libc::sigaction(libc::SIGSEGV, ptr::null(), PREVIOUS.0.get());
        let mut action = PREVIOUS.0.get().read();
        action.sa_sigaction = on_signal as *const () as usize;
        action.sa_flags |= libc::SA_SIGINFO;
        libc::sigaction(libc::SIGSEGV, &action, ptr::null_mut()) == 0
    })
}

unsafe extern "C" fn on_signal(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    type Handler = unsafe extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);
    // SAFETY: the kernel passes both records. A handler of one argument ignores the others.
    unsafe {
        let (previous, is_fault) = (&*PREVIOUS.0.get(), (*info).si_code > 0);
        if is_fault && faults::is_ours((*info).si_addr().addr()) {
            quietly(|| report_on_new_stack(info, context));
        }
        match previous.sa_sigaction {
            libc::SIG_IGN if !is_fault => {}
            libc::SIG_DFL | libc::SIG_IGN => {
                // A fault happens again on return, and now ends the process.
                libc::sigaction(signal, previous, ptr::null_mut());
                (!is_fault).then(|| libc::raise(signal));
            }
            handler => mem::transmute::<usize, Handler>(handler)(signal, info, context),
        }
    }
}

/// Signals are blocked meanwhile, since the kernel would take the signal stack for unused.
///
/// # Safety
/// The records are those of a fault on this thread.
unsafe fn report_on_new_stack(info: *mut libc::siginfo_t, context: *mut c_void) -> Option<()> {
    unsafe extern "C" fn report(info: &libc::siginfo_t, context: &libc::ucontext_t) {
        let registers = &context.uc_mcontext.gregs;
        let [ip, sp, bp] =
            [libc::REG_RIP, libc::REG_RSP, libc::REG_RBP].map(|at| registers[at as usize] as usize);
        let is_write = registers[libc::REG_ERR as usize] & WRITE_BIT != 0;
        // SAFETY: the frame is the one that faulted.
        unsafe { faults::explain(info.si_addr().addr(), is_write, Registers { ip: ip + 1, sp, bp }) };
    }

    #[unsafe(naked)]
    unsafe extern "C" fn switch(info: *mut libc::siginfo_t, context: *mut c_void, stack_end: *mut u8) {
        naked_asm!(
            ".cfi_startproc",
            "push rbp",
            ".cfi_def_cfa_offset 16",
            ".cfi_offset rbp, -16",
            "mov rbp, rsp",
            ".cfi_def_cfa_register rbp",
            "mov rsp, rdx",
            "call {report}",
            "leave",
            ".cfi_def_cfa rsp, 8",
            "ret",
            ".cfi_endproc",
            report = sym report,
        )
    }

    let stack = crate::os::map(REPORT_STACK)?;
    // SAFETY: the stack is this call's own, and both sets are filled before they are read.
    unsafe {
        let (mut all, mut before) = (mem::zeroed(), mem::zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_BLOCK, &all, &mut before);
        switch(info, context, stack.as_ptr().add(REPORT_STACK));
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, ptr::null_mut());
        release(stack, REPORT_STACK);
    }
    Some(())
}
