//! Calls that may block bypass the C library, whose wrappers would let `pthread_cancel` end a thread
//! in the middle of the heap's work.

mod events;
mod faults;
mod grace;
mod memory;
mod module;
#[cfg(feature = "preload")]
mod spare_stderr;
mod threads;
pub(super) mod weak;

use core::arch::asm;
use core::ffi::{CStr, c_int};

pub(super) use events::subscribe;
pub use events::watch_thread_exit;
pub(super) use faults::install_fault_handler;
pub use faults::protect;
pub(super) use grace::let_other_threads_move_on;
pub use memory::*;
pub use module::ModulePin;
#[cfg(feature = "preload")]
pub use spare_stderr::keep_standard_error;
pub use threads::*;

use super::{Stage, begin_unloading, hooks, quietly};

/// Non-zero, and unique among running threads. A new thread may get an ended one's.
#[inline(always)]
pub fn thread_id() -> usize {
    let id;
    // SAFETY: the x86-64 TLS ABI keeps the thread pointer at fs:0. The block is not `pure`,
    // because a fiber may move to another thread between two calls.
    unsafe { asm!("mov {}, fs:[0]", out(reg) id, options(nostack, readonly, preserves_flags)) };
    id
}

pub fn process_id() -> u32 {
    // SAFETY: it has no preconditions.
    unsafe { libc::getpid() }.cast_unsigned()
}

/// A cheap clock that advances in steps of a few milliseconds.
pub fn milliseconds() -> u64 {
    nanoseconds(libc::CLOCK_MONOTONIC_COARSE).unwrap_or(0) / 1_000_000
}

fn nanoseconds(clock: libc::clockid_t) -> Option<u64> {
    let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `now` is a valid output.
    let exists = unsafe { libc::clock_gettime(clock, &mut now) } == 0;
    exists.then(|| now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64)
}

/// Lets another thread run.
pub fn yield_now() {
    // SAFETY: it has no preconditions.
    quietly(|| unsafe { libc::sched_yield() });
}

/// Sleeps for under a second. A signal may cut it short.
pub fn sleep(microseconds: u32) {
    let time = libc::timespec { tv_sec: 0, tv_nsec: i64::from(microseconds) * 1000 };
    // SAFETY: `time` is readable, and the time left is not asked for.
    quietly(|| unsafe { libc::syscall(libc::SYS_nanosleep, &raw const time, 0usize) });
}

/// Whether the system has killed every other thread, locks held or not. Linux never does.
pub fn other_threads_are_dead() -> bool {
    false
}

/// Shows a line to the developer.
pub fn show(line: &CStr) {
    let parts =
        [line, c"\n"].map(|part| libc::iovec { iov_base: part.as_ptr() as _, iov_len: part.count_bytes() });
    // SAFETY: both parts are readable for their lengths.
    let write = |file: c_int| unsafe { libc::syscall(libc::SYS_writev, file, parts.as_ptr(), 2) };
    quietly(|| match write(libc::STDERR_FILENO) {
        #[cfg(feature = "preload")]
        ..0 if last_error() == libc::EBADF => spare_stderr::descriptor().map_or(-1, write),
        written => written,
    });
}

pub(super) fn last_error() -> c_int {
    // SAFETY: each thread has an `errno`.
    unsafe { *libc::__errno_location() }
}

pub(super) fn set_last_error(error: c_int) {
    // SAFETY: each thread has an `errno`.
    unsafe { *libc::__errno_location() = error };
}
