//! Hearing of thread exits, forks and unloading.

use core::arch::naked_asm;
use core::cell::UnsafeCell;
use core::ffi::c_void;
use core::ptr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicUsize};

use super::grace::let_other_threads_move_on;
use super::module::is_finalised_by_exit;
use super::{Stage, begin_unloading, hooks, quietly};

/// A thread may be stuck in a driver, or starved.
const PATIENCE_MILLISECONDS: u64 = 2000;
const NO_KEY: u32 = u32::MAX;
static EXIT_KEY: AtomicU32 = AtomicU32::new(NO_KEY);
/// At least the number of threads that have the key set and have not yet reached the gate.
static WATCHED: AtomicUsize = AtomicUsize::new(0);

/// Held shared by each thread that is in the exit callback, so that unloading can wait for them.
struct ExitGate(UnsafeCell<libc::pthread_rwlock_t>);
// SAFETY: a pthread lock is made to be shared.
unsafe impl Sync for ExitGate {}
static EXIT_GATE: ExitGate = ExitGate(UnsafeCell::new(libc::PTHREAD_RWLOCK_INITIALIZER));

/// Numbered entries run after the module's static destructors.
#[used]
#[unsafe(link_section = ".fini_array.00101")]
static ON_UNLOAD: extern "C" fn() = on_unload;

/// Fails only for want of memory.
pub fn subscribe() -> bool {
    let mut key = 0;
    // SAFETY: `on_unload` drops the fork handlers and the key before their code is unmapped. The read keeps
    // a static link from omitting it.
    unsafe {
        ptr::read_volatile(&raw const ON_UNLOAD);
        if libc::pthread_atfork(Some(before_fork), Some(after_fork_in_parent), Some(after_fork_in_child)) != 0
        {
            return false;
        }
        // With no key left, an ended thread's cache waits for the next thread that gets its id.
        if libc::pthread_key_create(&mut key, Some(on_thread_exit)) == 0 {
            EXIT_KEY.store(key, Release); // pairs with `watch_thread_exit`
        }
    }
    true
}

/// Asks for the `thread_exit` hook on this thread. The C library may allocate.
pub fn watch_thread_exit() {
    let key = EXIT_KEY.load(Acquire);
    if key != NO_KEY && !is_watched(key) {
        WATCHED.fetch_add(1, Relaxed);
        // SAFETY: the value is never read; it only has to be non-null.
        quietly(|| unsafe { libc::pthread_setspecific(key, ptr::dangling()) });
    }
}

fn is_watched(key: u32) -> bool {
    // SAFETY: the key is ours.
    !unsafe { libc::pthread_getspecific(key) }.is_null()
}

/// Leaves the gate by a jump into the C library: once it is open, this code may be unmapped.
#[unsafe(naked)]
unsafe extern "C" fn on_thread_exit(_: *mut c_void) {
    naked_asm!(
        ".cfi_startproc",
        "push rax",
        ".cfi_adjust_cfa_offset 8",
        "call {inside}",
        "pop rcx",
        ".cfi_adjust_cfa_offset -8",
        "mov rdi, rax",
        "jmp [rip + {unlock}@GOTPCREL]",
        ".cfi_endproc",
        inside = sym exit_inside_gate,
        unlock = sym libc::pthread_rwlock_unlock,
    )
}

extern "C" fn exit_inside_gate() -> *mut libc::pthread_rwlock_t {
    // SAFETY: the gate is initialised, and `on_thread_exit` unlocks it.
    unsafe { libc::pthread_rwlock_rdlock(EXIT_GATE.0.get()) };
    WATCHED.fetch_sub(1, Release); // pairs with `on_unload`
    hooks().inspect(|hooks| (hooks.thread_exit)());
    EXIT_GATE.0.get()
}

extern "C" fn on_unload() {
    let stage = if is_finalised_by_exit() { Stage::Exiting } else { Stage::Unloading };
    let key = EXIT_KEY.swap(NO_KEY, Relaxed);
    if key != NO_KEY {
        let others_are_watched = WATCHED.load(Acquire) > is_watched(key).into();
        // SAFETY: the key is ours and the gate is initialised.
        unsafe {
            libc::pthread_key_delete(key);
            if others_are_watched && stage == Stage::Unloading {
                let_other_threads_move_on(PATIENCE_MILLISECONDS);
            }
            libc::pthread_rwlock_wrlock(EXIT_GATE.0.get());
            libc::pthread_rwlock_unlock(EXIT_GATE.0.get());
        }
    }
    forget_fork_handlers();
    begin_unloading(stage);
}

/// The start-up files have done this once already, but a later destructor may have made the first allocator.
fn forget_fork_handlers() {
    unsafe extern "C" {
        static __dso_handle: *mut c_void;
        fn __cxa_finalize(module: *mut c_void);
    }
    // SAFETY: finalising a module twice is allowed. Null, in a main program, would mean every module.
    unsafe {
        if !__dso_handle.is_null() {
            __cxa_finalize(__dso_handle);
        }
    }
}

extern "C" fn before_fork() {
    hooks().inspect(|hooks| (hooks.before_fork)());
}

extern "C" fn after_fork_in_parent() {
    hooks().inspect(|hooks| (hooks.after_fork)(false));
}

extern "C" fn after_fork_in_child() {
    // SAFETY: the child has one thread, and it is not inside the gate.
    unsafe { EXIT_GATE.0.get().write(libc::PTHREAD_RWLOCK_INITIALIZER) };
    hooks().inspect(|hooks| (hooks.after_fork)(true));
}
