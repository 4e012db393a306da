//! The most bytes that have been live at once. The fast paths keep no total, so the slow paths take a reading
//! whenever enough has left the spans for there to be a new peak.

use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use super::Heap;
use super::thread::Cache;
use crate::base::sync::Field;

/// A thread takes a reading when it has drawn this share of the peak since its last one.
const SHARE: usize = 64;
/// It draws at least the first of these. While readings find no new peak, that doubles up to the second.
const STEPS: (usize, usize) = (16 << 10, 1 << 20);
/// A reading visits every cache, so the longest step is longer for each so many of those.
const CACHES_PER_STEP: usize = 8;
/// The profiler needs to hear of growth soon.
const LONGEST_PROFILED_STEP: usize = 4 << 20;

/// Threads may lose each other's updates of all but the peak, which only moves the next reading.
#[derive(Default)]
pub struct Peak {
    bytes: AtomicUsize,
    step: Field<usize>,
    /// The bytes of small blocks at the last reading, and of large blocks when one was last made.
    small: Field<usize>,
    large: Field<usize>,
}

impl Peak {
    /// The live bytes, if the small blocks are as they were at the last reading.
    #[inline]
    pub fn estimate(&self) -> usize {
        self.small.get() + self.large.get()
    }
}

impl Heap {
    /// For the end of a slow path, with no lock held.
    #[inline(always)]
    pub(super) fn note_drawn(&self, cache: &Cache) {
        if cache.drawn.get() > self.peak.step.get() {
            cache.drawn.set(0);
            self.take_reading();
        }
    }

    /// For when large blocks have grown to this total, with no lock held.
    #[inline]
    pub(super) fn note_large_bytes(&self, bytes: isize) {
        self.peak.large.set(bytes.max(0) as usize);
        if self.peak.estimate() > self.peak.bytes.load(Relaxed) {
            self.take_reading();
        }
    }

    #[cold]
    #[inline(never)]
    fn take_reading(&self) -> usize {
        let live = (self.live().bytes.max(0) as usize).min(self.budget.limit);
        self.peak.small.set(live.saturating_sub(self.large.lock().live.bytes as usize));
        let before = self.peak.bytes.fetch_max(live, Relaxed);
        let longest = STEPS.1 * self.caches.iter().count().div_ceil(CACHES_PER_STEP);
        let least = if live > before { 0 } else { (2 * self.peak.step.get()).min(longest) };
        let most = if self.is_profiled() { LONGEST_PROFILED_STEP } else { usize::MAX };
        self.peak.step.set((before.max(live) / SHARE).min(most).max(least).max(STEPS.0));
        self.note_live(live);
        before.max(live)
    }

    pub(super) fn peak_bytes(&self) -> usize {
        self.take_reading()
    }

    /// Has the peak start again from the bytes that are live now.
    pub fn reset_peak(&self) {
        self.peak.bytes.store(0, Relaxed);
        self.peak.step.set(0);
        self.take_reading();
    }
}
