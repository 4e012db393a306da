//! A value for each of a limited number of threads, found with no lock and no thread-local storage.

use core::{array, iter};

use crate::base::sync::atomic::Ordering::Relaxed;
use crate::base::sync::atomic::{AtomicU64, AtomicUsize};
use crate::os;

#[derive(Default)]
#[repr(C, align(64))]
struct Slot<T> {
    /// Zero while it is vacant.
    thread: AtomicUsize,
    value: T,
}

/// `SLOTS` values, of which each thread tries `PROBES`. A thread keeps its value until [`PerThread::vacate`],
/// and one that gets an ended thread's id carries on with that thread's value.
pub struct PerThread<T, const SLOTS: usize, const PROBES: usize> {
    slots: [Slot<T>; SLOTS],
    /// A bit for each slot that has a thread.
    occupied: AtomicU64,
}

impl<T: Default, const SLOTS: usize, const PROBES: usize> Default for PerThread<T, SLOTS, PROBES> {
    fn default() -> Self {
        const { assert!(SLOTS.is_power_of_two() && 1 < SLOTS && SLOTS <= u64::BITS as usize) };
        Self { slots: array::from_fn(|_| Slot::default()), occupied: AtomicU64::new(0) }
    }
}

impl<T, const SLOTS: usize, const PROBES: usize> PerThread<T, SLOTS, PROBES> {
    #[inline(always)]
    fn home(thread: usize) -> usize {
        thread.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> (usize::BITS - SLOTS.ilog2())
    }

    /// The calling thread's value, if it is in the first slot that the thread tries. For fast paths.
    #[inline(always)]
    pub fn at_home(&self) -> Option<&T> {
        let thread = os::thread_id();
        let slot = &self.slots[Self::home(thread)];
        (slot.thread.load(Relaxed) == thread).then_some(&slot.value)
    }

    /// The first slot in the calling thread's order that is either its own or vacant, and which of the two.
    fn probe(&self) -> Option<(usize, bool)> {
        let thread = os::thread_id();
        (0..PROBES).map(|step| (Self::home(thread) + step) % SLOTS).find_map(|index| {
            let holder = self.slots[index].thread.load(Relaxed);
            (holder == thread || holder == 0).then_some((index, holder == thread))
        })
    }

    /// The calling thread's value, if it has one.
    pub fn get(&self) -> Option<&T> {
        self.probe().filter(|&(_, is_own)| is_own).map(|(index, _)| &self.slots[index].value)
    }

    /// The same, but it takes a vacant slot if it can.
    pub fn claim(&self) -> Option<&T> {
        loop {
            let (index, is_own) = self.probe()?;
            let slot = &self.slots[index];
            if is_own {
                return Some(&slot.value);
            }
            if slot.thread.compare_exchange(0, os::thread_id(), Relaxed, Relaxed).is_ok() {
                self.occupied.fetch_or(1 << index, Relaxed);
            }
        }
    }

    /// How many threads have a value.
    pub fn threads(&self) -> usize {
        self.occupied.load(Relaxed).count_ones() as usize
    }

    fn occupied_slots(&self) -> impl Iterator<Item = &Slot<T>> {
        let bits =
            iter::successors(Some(self.occupied.load(Relaxed)), |bits| Some(bits & bits.wrapping_sub(1)));
        bits.map_while(|bits| self.slots.get(bits.trailing_zeros() as usize))
    }

    /// The values that have a thread.
    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.occupied_slots().map(|slot| &slot.value)
    }

    /// Takes every value from its thread, as it is. No other call may be in flight.
    pub fn vacate(&self) {
        self.occupied_slots().for_each(|slot| slot.thread.store(0, Relaxed));
        self.occupied.store(0, Relaxed);
    }
}
