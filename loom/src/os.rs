//! The real system, with stand-ins for threads and time.

use std::cell::Cell;
use std::ffi::CStr;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

#[path = "../../src/os/mod.rs"]
mod real;
pub use real::*;

thread_local! {
    /// Threads seen in this run. All of loom's share one real thread.
    static THREADS: Cell<usize> = const { Cell::new(0) };
}

/// It goes on from one model to the next, as the heap's statics do.
static NOW: AtomicU64 = AtomicU64::new(0);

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
    NOW.fetch_add(10_000, Relaxed);
}

/// Time otherwise stands still.
pub fn milliseconds() -> u64 {
    NOW.load(Relaxed)
}

pub fn prepare_process_barrier() {}

pub fn prefetch<T>(_address: *const T) {}

pub fn watch_thread_exit() {}

/// A report that no model is listening for is a failure.
pub fn show(report: &CStr) {
    panic!("{report:?}")
}

/// Refuses the heap's random addresses, so that it takes the system's, which repeat. Each run must take the same
/// steps, and at one address in 130,000 a new block looks as if it had a mark.
pub fn reserve_at(start: NonNull<u8>, size: usize) -> bool {
    start.addr().get() > 1 << 46 && real::reserve_at(start, size)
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
