//! Exact counters that a thread updates with plain stores.
//!
//! Threads that find no tally free share one, at the price of locked instructions.

use crate::base::index::Reserve;
use crate::base::per_thread::PerThread;
use crate::base::sync::Field;
use crate::base::sync::atomic::AtomicUsize;
use crate::base::sync::atomic::Ordering::Relaxed;

/// The counts wrap, since a thread may free more than it allocated.
#[derive(Default)]
struct Tally {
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

#[derive(Default)]
pub struct Tallies {
    claimed: PerThread<Tally, 64, 8>,
    shared_blocks: AtomicUsize,
    shared_bytes: AtomicUsize,
}

impl Tallies {
    #[inline(always)]
    pub fn add(&self, blocks: isize, bytes: isize) {
        match self.claimed.at_home() {
            Some(tally) => tally.add(blocks, bytes),
            None => self.add_away_from_home(blocks, bytes),
        }
    }

    #[cold]
    #[inline(never)]
    fn add_away_from_home(&self, blocks: isize, bytes: isize) {
        if let Some(tally) = self.claimed.claim() {
            tally.add(blocks, bytes);
        } else {
            self.shared_blocks.fetch_add(blocks.cast_unsigned(), Relaxed);
            self.shared_bytes.fetch_add(bytes.cast_unsigned(), Relaxed);
        }
    }

    /// Live blocks and their bytes. A call in flight can make a sum negative, which counts as 0.
    #[inline(never)]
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
        self.claimed.claim().inspect(|tally| tally.reserve.swap(reserve));
    }
}
