//! How many blocks a thread's bins hold, and how often they bring it to the slow path.

use super::class::Class;
use super::thread::Habit;

/// A local bin's usual room is this many bytes' worth, within these numbers of blocks.
const BIN_BYTES: usize = 512 << 10;
const BIN_BLOCKS: (usize, usize) = (16, 256);
/// It may grow this far, to hold waves of frees that recur.
const GROWN_BYTES: usize = 1 << 20;
const MOST_DOUBLINGS: u8 = 5;

/// Likewise for a remote bin.
const BATCH_BYTES: usize = 64 << 10;
const BATCH_BLOCKS: (usize, usize) = (2, 128);
/// Blocks that each hold a span of their own gain nothing by waiting for many more.
const SCATTERED_BATCH: usize = 16;

/// A class carves this much at its first refill, and twice as much at each of the next few.
const FIRST_CARVING: usize = 2 << 10;
const CARVING_DOUBLINGS: u8 = 4;

/// No span has more blocks.
const LONGEST_CHAIN: usize = 1 << 13;

/// Pushes between looks at the clock, for a new bin and for a busy one.
const FIRST_PUSHES: u16 = 16;
const MOST_PUSHES: u16 = 4096;

/// A bin that takes longer to use them up is not busy.
const BUSY_MS: u32 = 17;

impl Habit {
    /// How many blocks a remote bin gathers before they go back to their spans.
    #[inline]
    pub fn batch(&self, class: Class, most_bytes: usize) -> usize {
        let (shape, most) =
            (class.shape(), if self.is_scattering { SCATTERED_BATCH } else { BATCH_BLOCKS.1 });
        shape.blocks_in(BATCH_BYTES).clamp(BATCH_BLOCKS.0, most).min(shape.blocks_in(most_bytes))
    }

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
        (self.is_spilling, self.spilled_bytes, self.pushes) = (true, 0, self.pushes.min(FIRST_PUSHES));
    }

    /// Notes frees that went to a span instead. No bin should try to hold a wave that is too long.
    pub fn spilled(&mut self, bytes: usize) {
        self.spilled_bytes = self.spilled_bytes.saturating_add(bytes as u32);
        if self.spilled_bytes as usize > 2 * GROWN_BYTES {
            self.doublings = 0;
        }
    }

    /// The most blocks for a refill. A span's whole chain costs nothing to take, but must be walked to be given
    /// back, so a thread first shows that it needs so many.
    #[inline]
    pub fn supply(&self, class: Class, most_bytes: usize) -> usize {
        let wanted = if self.refills < CARVING_DOUBLINGS { self.carving(class) } else { LONGEST_CHAIN };
        wanted.min(class.shape().blocks_in(most_bytes)).max(1)
    }

    #[inline]
    pub fn carving(&self, class: Class) -> usize {
        class.shape().blocks_in(FIRST_CARVING << self.refills.min(CARVING_DOUBLINGS)).max(1)
    }

    /// Notes that the bin has refused a push. It is allowed many only while it uses them up within one tick of the
    /// clock, since it may have been summoned just as its thread goes quiet.
    #[inline]
    pub fn visited(&mut self, now: u64) {
        self.pushes = match (now as u32).wrapping_sub(self.last_visit) {
            _ if self.last_visit == 0 => FIRST_PUSHES,
            0 => (4 * self.pushes + 3).min(MOST_PUSHES),
            1..BUSY_MS => self.pushes.min(FIRST_PUSHES),
            _ => 0,
        };
        self.last_visit = now as u32;
    }

    /// How many pushes to allow before the next look at the clock and at the bin. A busy bin may overshoot its
    /// room by that many, as looking is dear.
    #[inline]
    pub fn pushes_until_visit(&self, class: Class, most_bytes: usize) -> usize {
        let most = class.shape().blocks_in(BIN_BYTES.min(most_bytes)).max(self.room(class, most_bytes));
        most.min(self.pushes.into())
    }
}
