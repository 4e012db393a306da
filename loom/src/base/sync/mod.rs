pub mod atomic;
#[path = "../../../../src/base/sync/field.rs"]
mod field;
#[path = "../../../../src/base/sync/lock.rs"]
mod lock;
#[path = "../../../../src/base/sync/recursive.rs"]
mod recursive;

use std::cell::RefCell;
use std::ptr;

use atomic::{AtomicU32, Ordering};
pub use field::*;
pub use lock::*;
use loom::thread::Thread;
pub use loom::thread::yield_now as pause;
pub use recursive::*;

const SPINS: u32 = 1;

pub fn light_fence() {
    atomic::fence(Ordering::SeqCst);
}

pub fn heavy_fence() {
    atomic::fence(Ordering::SeqCst);
}

thread_local! {
    static SLEEPERS: RefCell<Vec<(*const AtomicU32, Thread)>> = const { RefCell::new(Vec::new()) };
}

/// A futex that never wakes early, so that loom reports a lost wake-up as a deadlock.
fn wait(word: &AtomicU32, value: u32) {
    // Unlike a load, this sees the latest value, as the kernel does. No other thread runs before the sleep.
    if word.fetch_add(0, Ordering::Relaxed) == value {
        SLEEPERS.with_borrow_mut(|sleepers| sleepers.push((word, loom::thread::current())));
        loom::thread::park();
    }
}

fn wake_one(word: &AtomicU32) {
    let sleeper = SLEEPERS.with_borrow_mut(|all| all.extract_if(.., |(on, _)| ptr::eq(*on, word)).next());
    sleeper.inspect(|(_, thread)| thread.unpark());
}
