//! A lock for short sections. Taking it is one atomic operation, and leaving it is a plain store.

use core::cell::UnsafeCell;
use core::ops::{Deref, DerefMut};
use core::sync::atomic::AtomicBool;

use super::atomic::AtomicUsize;
use super::atomic::Ordering::{Acquire, Relaxed, Release};
use super::back_off;
use crate::os;

const FREE: usize = 0;
const HELD: usize = 1;
/// Rounds of `back_off`, which come to a little over its longest sleep.
const LONGEST_COURTESY: u32 = 108;

/// Called on each lock of a structure, in the order in which its code nests them.
pub type VisitLock<'a> = &'a mut dyn FnMut(&RawLock);

/// How a thread came to be inside a lock.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Entry {
    Took,
    /// It has the lock frozen already.
    Passed,
    TookFromKilledThread,
}

static DAMAGED: AtomicBool = AtomicBool::new(false);

/// Whether a killed thread was found holding a lock, as Windows may leave one at exit. Lists may then have been
/// dropped with their members still in use, so from then on nothing is given back.
#[inline]
pub fn is_damaged() -> bool {
    DAMAGED.load(Relaxed)
}

#[derive(Default)]
pub struct RawLock {
    /// `FREE`, `HELD`, or the id of a thread that froze it for a `fork`.
    state: AtomicUsize,
    /// A hint that some thread is waiting.
    wanted: AtomicBool,
}

impl RawLock {
    #[inline]
    pub(super) fn acquire(&self, state: usize) -> Entry {
        // Pairs with `release`.
        match self.state.compare_exchange(FREE, state, Acquire, Relaxed) {
            Ok(_) => Entry::Took,
            Err(_) => self.acquire_contended(state),
        }
    }

    #[cold]
    fn acquire_contended(&self, state: usize) -> Entry {
        let mut round = 0u32;
        loop {
            match self.state.load(Relaxed) {
                FREE if self.state.compare_exchange(FREE, state, Acquire, Relaxed).is_ok() => {
                    self.wanted.store(false, Relaxed);
                    return Entry::Took;
                }
                // Other libraries' fork handlers may allocate while this thread has everything frozen.
                holder if holder == os::thread_id() => return Entry::Passed,
                // Waiting for a killed holder would hang the process on its way out.
                _ if os::other_threads_are_dead() => {
                    DAMAGED.store(true, Relaxed);
                    return Entry::TookFromKilledThread;
                }
                _ => back_off(round),
            }
            self.wanted.store(true, Relaxed);
            round = round.saturating_add(1);
        }
    }

    #[inline]
    pub(super) fn release(&self) {
        self.state.store(FREE, Release);
    }

    /// For a thread that takes the lock again and again: lets a waiter, which may be asleep, have it first.
    pub fn give_way(&self) {
        (0..LONGEST_COURTESY).take_while(|_| self.wanted.load(Relaxed)).for_each(back_off);
        self.wanted.store(false, Relaxed);
    }

    /// Keeps other threads out until [`RawLock::thaw`], so that a forked child finds the data whole.
    pub fn freeze(&self) {
        self.acquire(os::thread_id());
    }

    /// [`RawLock::freeze`], unless the lock is held.
    pub fn try_freeze(&self) -> bool {
        self.state.compare_exchange(FREE, os::thread_id(), Acquire, Relaxed).is_ok()
    }

    pub fn thaw(&self) {
        if self.state.load(Relaxed) == os::thread_id() {
            self.release();
        }
    }
}

#[derive(Default)]
pub struct Lock<T> {
    raw: RawLock,
    value: UnsafeCell<T>,
}

// SAFETY: the value is reached only through a guard, and one guard exists at a time.
unsafe impl<T: Send> Sync for Lock<T> {}

impl<T> Lock<T> {
    pub const fn new(value: T) -> Self {
        Self {
            raw: RawLock { state: AtomicUsize::new(FREE), wanted: AtomicBool::new(false) },
            value: UnsafeCell::new(value),
        }
    }

    #[inline]
    pub fn lock(&self) -> Guard<'_, T> {
        Guard { lock: self, entry: self.raw.acquire(HELD) }
    }

    pub fn raw(&self) -> &RawLock {
        &self.raw
    }
}

pub struct Guard<'a, T> {
    lock: &'a Lock<T>,
    entry: Entry,
}

impl<T> Guard<'_, T> {
    /// Whether the last holder was killed, perhaps half-way through a change. See [`is_damaged`].
    #[inline]
    pub fn was_abandoned(&self) -> bool {
        self.entry == Entry::TookFromKilledThread
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: no other thread can run with a guard of this lock.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: no other thread can run with a guard of this lock.
        unsafe { &mut *self.lock.value.get() }
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        if self.entry != Entry::Passed {
            self.lock.raw.release();
        }
    }
}
