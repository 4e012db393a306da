//! Waiting for other threads, and ordering their memory accesses.

use core::ffi::c_int;
use core::sync::atomic::AtomicU32;

use super::{quietly, sleep};

fn futex(word: &AtomicU32, operation: c_int, value: u32) {
    let operation = operation | libc::FUTEX_PRIVATE_FLAG;
    // SAFETY: the kernel at most reads the word, and there is no time-out to read.
    quietly(|| unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), operation, value, 0usize) });
}

/// Sleeps while the word has this value. It may return early.
pub fn wait(word: &AtomicU32, value: u32) {
    futex(word, libc::FUTEX_WAIT, value);
}

pub fn wake_one(word: &AtomicU32) {
    futex(word, libc::FUTEX_WAKE, 1);
}

fn membarrier(command: c_int) -> bool {
    // SAFETY: it touches no memory.
    quietly(|| unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) == 0 })
}

/// Needed once before [`process_barrier`]. In a process that has threads it sleeps for some milliseconds.
pub fn prepare_process_barrier() {
    membarrier(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED);
}

/// Has every thread of the process pass through a full memory fence.
pub fn process_barrier() {
    if !membarrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED) {
        // A sandbox has refused the call. On x86-64 a fence only waits for stores that are already on their
        // way out of the processor, and those take microseconds at most.
        sleep(1000);
    }
}
