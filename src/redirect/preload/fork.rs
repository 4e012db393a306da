//! Makes the heap's locks the last that `fork` takes, as glibc's own `malloc` does.
//!
//! A thread may allocate while it holds any other lock. If `fork` froze the heap and then waited for that lock,
//! both would wait for ever. glibc runs the oldest handler last, and takes its list of open files after that. So
//! the heap's handlers are registered before all others, and the next takes that list early.

use core::ffi::{c_int, c_void};
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use super::Process;
use crate::redirect::family::{ENOMEM, Route};

type Handler = Option<unsafe extern "C" fn()>;

unsafe extern "C" {
    static __dso_handle: *mut c_void;
    fn _IO_list_lock();
    fn _IO_list_unlock();
    fn _IO_list_resetlock();
}

pub fn register_first() {
    static IS_DONE: AtomicBool = AtomicBool::new(false);
    // Making the heap registers its handlers.
    if Process.heap().is_some() && !IS_DONE.swap(true, Relaxed) {
        // SAFETY: the lock is recursive, so `fork` can take it again, and this library is never unloaded.
        unsafe { libc::pthread_atfork(Some(_IO_list_lock), Some(_IO_list_unlock), Some(_IO_list_resetlock)) };
    }
}

/// What `pthread_atfork` calls, perhaps from a constructor that runs before any allocation.
#[unsafe(no_mangle)]
unsafe extern "C" fn __register_atfork(
    before: Handler,
    parent: Handler,
    child: Handler,
    module: *mut c_void,
) -> c_int {
    type Register = unsafe extern "C" fn(Handler, Handler, Handler, *mut c_void) -> c_int;
    // SAFETY: the next definition is glibc's, which has this type and contract.
    unsafe {
        if module != __dso_handle {
            register_first();
        }
        let next = libc::dlsym(libc::RTLD_NEXT, c"__register_atfork".as_ptr());
        core::mem::transmute::<*mut c_void, Option<Register>>(next)
            .map_or(ENOMEM, |next| next(before, parent, child, module))
    }
}
