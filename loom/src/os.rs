//! The real system, with stand-ins for threads and time.

use std::cell::Cell;
use std::ffi::CStr;
use std::ptr::NonNull;

#[path = "../../src/os/mod.rs"]
mod real;
pub use real::*;

thread_local! {
    /// Threads seen in this run. All of loom's share one real thread.
    static THREADS: Cell<usize> = const { Cell::new(0) };
    static NOW: Cell<u64> = const { Cell::new(0) };
}

loom::thread_local! {
    static SERIAL: usize = THREADS.replace(THREADS.get() + 1);
}

/// Ids differ only in their high bits, so that all threads' caches fall in one bucket.
pub fn thread_id() -> usize {
    SERIAL.with(|serial| serial << 40 | 0x1000)
}

/// Each run begins long after the last, so that the same periodic work is due in all.
pub fn begin_run() {
    THREADS.set(0);
    let_time_pass();
}

pub fn let_time_pass() {
    NOW.set(NOW.get() + 10_000);
}

/// Time otherwise stands still.
pub fn milliseconds() -> u64 {
    NOW.get()
}

pub fn prepare_process_barrier() {}

pub fn prefetch<T>(_address: *const T) {}

pub fn watch_thread_exit() {}

/// A report that no model is listening for is a failure.
pub fn show(report: &CStr) {
    panic!("{report:?}")
}

/// Clearing a huge page would take longer than a whole run.
pub fn advise_huge_pages(_start: NonNull<u8>, _size: usize, _wanted: bool) {}

// The real module's parts look for these private items of theirs here. No model reaches them.

fn quietly<T>(call: impl FnOnce() -> T) -> T {
    call()
}

fn let_other_threads_move_on(_patience_milliseconds: u64) -> bool {
    unreachable!()
}

#[path = "../../src/os/linux"]
mod system {
    #[allow(clippy::duplicate_mod, reason = "it has only a macro")]
    pub mod weak;

    pub fn last_error() -> i32 {
        unreachable!()
    }

    pub fn set_last_error(_error: i32) {
        unreachable!()
    }
}
