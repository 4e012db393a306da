//! How many blocks a thread's bins hold, and how often they bring it to the slow path.

use super::class::Class;
use super::thread::Habit;

/// A local bin's usual room is this many bytes' worth, within these numbers of blocks.
const BIN_BYTES: usize = 512 << 10;
const BIN_BLOCKS: (usize, usize) = (8, 256);
/// It may grow this far, to hold waves of frees that recur.
const GROWN_BYTES: usize = 1 << 20;
const MOST_DOUBLINGS: u8 = 5;

/// Likewise for a remote bin.
const BATCH_BYTES: usize = 64 << 10;
const BATCH_BLOCKS: (usize, usize) = (2, 128);

/// A class carves this much at its first refill, and twice as much at each of the next few.
const FIRST_CARVING: usize = 2 << 10;
const CARVING_DOUBLINGS: u8 = 4;

/// Pushes between looks at the clock, for a new bin and for a busy one.
const FIRST_PUSHES: u16 = 16;
const MOST_PUSHES: u16 = 1024;

/// How many blocks a remote bin gathers before they go back to their spans.
#[inline]
pub fn batch(class: Class, most_bytes: usize) -> usize {
    let shape = class.shape();
    shape.blocks_in(BATCH_BYTES).clamp(BATCH_BLOCKS.0, BATCH_BLOCKS.1).min(shape.blocks_in(most_bytes))
}

impl Habit {
    /// How many frees the local bin should have room for, besides what a refill put there.
    #[inline]
    pub fn room(&self, class: Class, most_bytes: usize) -> usize {
        let shape = class.shape();
        let usual = shape.blocks_in(BIN_BYTES).clamp(BIN_BLOCKS.0, BIN_BLOCKS.1);
        let grown = (usual << self.doublings).min(shape.blocks_in(GROWN_BYTES));
        usual.max(grown).min(shape.blocks_in(most_bytes))
    }

    /// Notes that the bin overflowed with blocks that came in so many runs from one span each. It grows only for
    /// frees in address order: scattered ones are better left to the spans, which sort them.
    pub fn overflowed(&mut self, blocks: usize, runs: usize) {
        let is_orderly = runs <= blocks / 4;
        self.doublings = if is_orderly { (self.doublings + 1).min(MOST_DOUBLINGS) } else { 0 };
        self.is_spilling = true;
    }

    #[inline]
    pub fn carving(&self, class: Class) -> usize {
        class.shape().blocks_in(FIRST_CARVING << self.refills.min(CARVING_DOUBLINGS)).max(1)
    }

    /// How many pushes to allow before the next look at the clock: none if time passes between them.
    #[inline]
    pub fn pushes_until_visit(&mut self, now: u64) -> usize {
        self.pushes = match self.last_visit {
            0 => FIRST_PUSHES,
            then if then == now as u32 => (4 * self.pushes + 3).min(MOST_PUSHES),
            _ => self.pushes / 8,
        };
        self.last_visit = now as u32;
        self.pushes.into()
    }
}
