//! Exact counters that a thread updates with plain stores.
//!
//! A thread claims a tally for good, and the next thread to get its id carries on with it. Threads that
//! find none free share one, at the price of locked instructions.

use super::radix::Reserve;
use crate::base::sync::Field;
use crate::base::sync::atomic::AtomicUsize;
use crate::base::sync::atomic::Ordering::Relaxed;
use crate::os;

const TALLIES: usize = 64;
const PROBES: usize = 8;

/// The counts wrap, since a thread may free more than it allocated.
#[derive(Default)]
#[repr(align(64))]
struct Tally {
    thread: AtomicUsize,
    blocks: Field<usize>,
    bytes: Field<usize>,
    reserve: Reserve,
}

impl Tally {
    #[inline(always)]
    fn add(&self, blocks: isize, bytes: isize) {
        self.blocks.update(|sum| sum.wrapping_add_signed(blocks));
        self.bytes.update(|sum| sum.wrapping_add_signed(bytes));
    }
}

pub struct Tallies {
    claimed: [Tally; TALLIES],
    shared_blocks: AtomicUsize,
    shared_bytes: AtomicUsize,
}

#[inline(always)]
fn home(thread: usize) -> usize {
    thread.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> (usize::BITS - TALLIES.ilog2())
}

impl Tallies {
    pub fn new() -> Self {
        let claimed = core::array::from_fn(|_| Tally::default());
        Self { claimed, shared_blocks: AtomicUsize::new(0), shared_bytes: AtomicUsize::new(0) }
    }

    fn claim(&self) -> Option<&Tally> {
        let thread = os::thread_id();
        (0..PROBES).map(|probe| &self.claimed[(home(thread) + probe) % TALLIES]).find(|tally| {
            match tally.thread.load(Relaxed) {
                0 => tally.thread.compare_exchange(0, thread, Relaxed, Relaxed).is_ok(),
                holder => holder == thread,
            }
        })
    }

    #[inline(always)]
    pub fn add(&self, blocks: isize, bytes: isize) {
        let thread = os::thread_id();
        match &self.claimed[home(thread)] {
            tally if tally.thread.load(Relaxed) == thread => tally.add(blocks, bytes),
            _ => self.add_away_from_home(blocks, bytes),
        }
    }

    #[cold]
    #[inline(never)]
    fn add_away_from_home(&self, blocks: isize, bytes: isize) {
        if let Some(tally) = self.claim() {
            tally.add(blocks, bytes);
        } else {
            self.shared_blocks.fetch_add(blocks.cast_unsigned(), Relaxed);
            self.shared_bytes.fetch_add(bytes.cast_unsigned(), Relaxed);
        }
    }

    /// Live blocks and their bytes. A call in flight can make a sum negative, which counts as 0.
    pub fn totals(&self) -> (usize, usize) {
        let sum = |shared: &AtomicUsize, count: fn(&Tally) -> usize| {
            let total = self.claimed.iter().map(count).fold(shared.load(Relaxed), usize::wrapping_add);
            total.cast_signed().max(0).cast_unsigned()
        };
        (
            sum(&self.shared_blocks, |tally| tally.blocks.get()),
            sum(&self.shared_bytes, |tally| tally.bytes.get()),
        )
    }

    /// Swaps a reserve with the one that this thread keeps between calls, if it has a tally.
    pub fn trade(&self, reserve: &Reserve) {
        self.claim().inspect(|tally| tally.reserve.swap(reserve));
    }
}
