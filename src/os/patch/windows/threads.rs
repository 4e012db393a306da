//! Finds out where the other threads are, with no call that uses a heap.

use core::ptr;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use windows_sys::Win32::Foundation::{CloseHandle, HANDLE};
use windows_sys::Win32::System::Diagnostics::Debug::{CONTEXT, CONTEXT_CONTROL_AMD64, GetThreadContext};
use windows_sys::Win32::System::Threading::{
    GetCurrentProcess, GetCurrentThreadId, GetThreadId, ResumeThread, SuspendThread, THREAD_GET_CONTEXT,
    THREAD_QUERY_LIMITED_INFORMATION, THREAD_SUSPEND_RESUME,
};

use super::Module;
use crate::os;
use crate::os::patch::Address;

type GetNextThread = unsafe extern "system" fn(HANDLE, HANDLE, u32, u32, u32, &mut HANDLE) -> i32;

/// `NtGetNextThread`, which not every import library has.
static GET_NEXT_THREAD: AtomicUsize = AtomicUsize::new(0);

/// Comes before [`let_threads_leave`], since the loader cannot be called then.
pub fn prepare() -> Option<()> {
    GET_NEXT_THREAD.store(Module::named(c"ntdll.dll")?.symbol(c"NtGetNextThread")?, Relaxed);
    Some(())
}

pub fn let_threads_leave(is_inside: &dyn Fn(Address) -> bool) -> bool {
    const PATIENCE_MILLISECONDS: u64 = 10_000;
    const NO_MORE_ENTRIES: i32 = 0x8000_001A_u32 as i32;
    const ACCESS: u32 = THREAD_GET_CONTEXT | THREAD_QUERY_LIMITED_INFORMATION | THREAD_SUSPEND_RESUME;

    // SAFETY: it is null or that function.
    let next: Option<GetNextThread> = unsafe { core::mem::transmute(GET_NEXT_THREAD.load(Relaxed)) };
    let Some(next) = next else { return false };
    let (deadline, mut thread) =
        (os::milliseconds() + PATIENCE_MILLISECONDS, ptr::null_mut::<core::ffi::c_void>());
    let mut all_left = true;
    loop {
        let previous = thread;
        // SAFETY: each handle is open until the next one has been found.
        unsafe {
            let status = next(GetCurrentProcess(), previous, ACCESS, 0, 0, &mut thread);
            if !previous.is_null() {
                CloseHandle(previous);
            }
            if status != 0 {
                return all_left && status == NO_MORE_ENTRIES;
            }
            while all_left
                && GetThreadId(thread) != GetCurrentThreadId()
                && position(thread).is_some_and(is_inside)
            {
                os::sleep(1000);
                all_left = os::milliseconds() < deadline;
            }
        }
    }
}

/// The address of a thread's next instruction. `None` for one that has ended.
///
/// # Safety
/// The handle is another thread's.
unsafe fn position(thread: HANDLE) -> Option<Address> {
    #[repr(align(16))]
    struct Aligned(CONTEXT);
    let mut context = Aligned(CONTEXT { ContextFlags: CONTEXT_CONTROL_AMD64, ..Default::default() });
    // SAFETY: nothing that is called while the thread is stopped takes a lock that it may hold.
    unsafe {
        (SuspendThread(thread) != u32::MAX).then_some(())?;
        let is_known = GetThreadContext(thread, &mut context.0) != 0;
        ResumeThread(thread);
        is_known.then_some(context.0.Rip as Address)
    }
}
