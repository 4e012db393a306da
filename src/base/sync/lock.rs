//! A lock that spins briefly and then sleeps in the kernel.

use core::cell::UnsafeCell;
use core::ops::{Deref, DerefMut};
use core::sync::atomic::AtomicBool;

use super::atomic::Ordering::{Acquire, Relaxed, Release};
use super::atomic::{AtomicU32, AtomicUsize};
use super::{SPINS, wait, wake_one};
use crate::os;

const FREE: u32 = 0;
const HELD: u32 = 1;
/// Held, and some thread may be asleep on it.
const CONTENDED: u32 = 2;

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
    state: AtomicU32,
    /// The thread that holds it for a `fork`, or 0.
    frozen_by: AtomicUsize,
}

impl RawLock {
    #[inline]
    fn try_acquire(&self) -> bool {
        self.state.compare_exchange(FREE, HELD, Acquire, Relaxed).is_ok() // pairs with `release`
    }

    #[inline]
    pub(super) fn acquire(&self) -> Entry {
        let entry = if self.try_acquire() { Entry::Took } else { self.acquire_contended() };
        os::tools::acquire(self);
        entry
    }

    #[cold]
    fn acquire_contended(&self) -> Entry {
        // Other libraries' fork handlers may allocate while this thread has everything frozen.
        if self.is_frozen_here() {
            return Entry::Passed;
        }
        for _ in 0..SPINS {
            if self.state.load(Relaxed) == FREE && self.try_acquire() {
                return Entry::Took;
            }
            core::hint::spin_loop();
        }
        while self.state.swap(CONTENDED, Acquire) != FREE {
            // Waiting for a killed holder would hang the process on its way out.
            if os::other_threads_are_dead() {
                DAMAGED.store(true, Relaxed);
                return Entry::TookFromKilledThread;
            }
            wait(&self.state, CONTENDED);
        }
        Entry::Took
    }

    #[inline]
    pub(super) fn release(&self) {
        os::tools::release(self);
        if self.state.swap(FREE, Release) == CONTENDED {
            self.wake();
        }
    }

    #[cold]
    #[inline(never)]
    fn wake(&self) {
        // A killed thread may also have held the system's list of sleepers.
        if !os::other_threads_are_dead() {
            wake_one(&self.state);
        }
    }

    #[inline(never)]
    fn acquire_out_of_line(&self) -> Entry {
        self.acquire()
    }

    #[inline(always)]
    fn leave(&self, entry: Entry) {
        if entry != Entry::Passed {
            self.release();
        }
    }

    #[inline(never)]
    fn leave_out_of_line(&self, entry: Entry) {
        self.leave(entry);
    }

    /// Keeps other threads out until [`RawLock::thaw`], as for a `fork`, whose child must find the data whole.
    /// This thread can still take the lock meanwhile.
    #[inline(never)]
    pub fn freeze(&self) {
        self.acquire();
        self.frozen_by.store(os::thread_id(), Relaxed);
    }

    /// [`RawLock::freeze`], unless the lock is held.
    pub fn try_freeze(&self) -> bool {
        self.try_acquire().then(|| self.frozen_by.store(os::thread_id(), Relaxed)).is_some()
    }

    pub fn is_frozen_here(&self) -> bool {
        self.frozen_by.load(Relaxed) == os::thread_id()
    }

    #[inline(never)]
    pub fn thaw(&self) {
        if self.is_frozen_here() {
            self.frozen_by.store(0, Relaxed);
            self.release();
        }
    }
}

/// A `HOT` one is taken and released in line. The rest share one copy of that code, which hundreds of places need.
#[derive(Default)]
pub struct Lock<T, const HOT: bool = false> {
    raw: RawLock,
    value: UnsafeCell<T>,
}

pub type HotLock<T> = Lock<T, true>;
pub type HotGuard<'a, T> = Guard<'a, T, true>;

// SAFETY: the value is reached only through a guard, and one guard exists at a time.
unsafe impl<T: Send, const HOT: bool> Sync for Lock<T, HOT> {}

impl<T, const HOT: bool> Lock<T, HOT> {
    /// The value's offset, for debuggers.
    pub const VALUE: usize = core::mem::offset_of!(Self, value);

    pub const fn new(value: T) -> Self {
        Self {
            raw: RawLock { state: AtomicU32::new(FREE), frozen_by: AtomicUsize::new(0) },
            value: UnsafeCell::new(value),
        }
    }

    #[inline]
    pub fn lock(&self) -> Guard<'_, T, HOT> {
        Guard { lock: self, entry: if HOT { self.raw.acquire() } else { self.raw.acquire_out_of_line() } }
    }

    #[inline]
    pub fn try_lock(&self) -> Option<Guard<'_, T, HOT>> {
        self.raw.try_acquire().then(|| Guard { lock: self, entry: Entry::Took })
    }

    pub fn raw(&self) -> &RawLock {
        &self.raw
    }
}

pub struct Guard<'a, T, const HOT: bool = false> {
    lock: &'a Lock<T, HOT>,
    entry: Entry,
}

impl<T, const HOT: bool> Guard<'_, T, HOT> {
    /// Whether the last holder was killed, perhaps half-way through a change. See [`is_damaged`].
    #[inline]
    pub fn was_abandoned(&self) -> bool {
        self.entry == Entry::TookFromKilledThread
    }
}

impl<T, const HOT: bool> Deref for Guard<'_, T, HOT> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: no other thread can run with a guard of this lock.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T, const HOT: bool> DerefMut for Guard<'_, T, HOT> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: no other thread can run with a guard of this lock.
        unsafe { &mut *self.lock.value.get() }
    }
}

impl<T, const HOT: bool> Drop for Guard<'_, T, HOT> {
    #[inline]
    fn drop(&mut self) {
        if HOT { self.lock.raw.leave(self.entry) } else { self.lock.raw.leave_out_of_line(self.entry) }
    }
}
