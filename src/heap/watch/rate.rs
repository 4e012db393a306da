//! Which allocations are sampled.
//!
//! With an interval of `n` bytes, a block of `size` bytes is chosen with the probability `size / n`, whatever came
//! before it, and then stands for `n` bytes. So the estimate has no bias, even while the interval changes.

use core::num::NonZero;

use crate::base::sync::Field;
use crate::heap::mix;
use crate::os;

/// A leak of 100 MiB gives 800 samples, and so a standard error of 3.5%.
const DEFAULT_INTERVAL: usize = 128 << 10;
/// The default interval stretches up to here while a heap that does not grow would take more samples than this.
const LONGEST_INTERVAL: usize = 4 << 20;
const SAMPLES_PER_MS: usize = 40;
/// At the default rate, one guarded block is earned each millisecond, and this many can be saved up.
const SAVED_GUARDS: u64 = 64;
/// The rate is reviewed after this many samples, or this long.
const WINDOW: (usize, u64) = (4096, 100);
/// How far the live bytes may fall, besides by a third, before rising again counts as growth.
const SLACK: usize = 4 << 20;

/// It is written under the samples' lock, but for `guards_paid_until`, of which a lost update does no harm.
#[derive(Default)]
pub struct Rate {
    /// 0 while nothing is sampled.
    interval: Field<usize>,
    adapts: Field<bool>,
    /// Live bytes above this are growth.
    high_water: Field<usize>,
    window_start: Field<u64>,
    window_samples: Field<usize>,
    guards_paid_until: Field<u64>,
}

impl Rate {
    pub fn start(&self, interval: Option<NonZero<usize>>) {
        self.adapts.set(interval.is_none());
        self.high_water.set(0);
        self.set(interval.map_or(DEFAULT_INTERVAL, NonZero::get).min(u32::MAX as usize));
    }

    pub fn stop(&self) {
        self.adapts.set(false);
        self.interval.set(0);
    }

    #[inline]
    pub fn interval(&self) -> usize {
        self.interval.get()
    }

    fn set(&self, interval: usize) {
        self.interval.set(interval);
        self.window_start.set(os::milliseconds());
        self.window_samples.set(0);
    }

    /// A heap that grows may be leaking, so it gets the full rate at once.
    pub fn note_live(&self, bytes: usize) {
        if self.adapts.get() && bytes > self.high_water.get() {
            self.set(DEFAULT_INTERVAL);
        }
        self.high_water.set(self.high_water_after(bytes));
    }

    #[inline]
    fn high_water_after(&self, bytes: usize) -> usize {
        self.high_water.get().clamp(bytes, bytes + bytes / 2 + SLACK)
    }

    /// Whether [`Rate::note_live`] would change anything.
    #[inline]
    pub fn is_news(&self, bytes: usize) -> bool {
        self.adapts.get() && self.high_water_after(bytes) != self.high_water.get()
    }

    /// Whether a sample may have a guard page, which costs as much as dozens of samples.
    pub fn affords_guard(&self, now: u64) -> bool {
        let paid_until = self.guards_paid_until.get().max(now);
        let is_affordable = paid_until < now + SAVED_GUARDS;
        self.guards_paid_until.set(paid_until + u64::from(is_affordable));
        is_affordable || !self.adapts.get()
    }

    pub fn note_sample(&self, now: u64) {
        self.window_samples.update(|samples| samples + 1);
        let (samples, elapsed) = (self.window_samples.get(), now.saturating_sub(self.window_start.get()));
        if self.adapts.get() && (samples >= WINDOW.0 || elapsed >= WINDOW.1) {
            let affordable = self.interval() * samples / (SAMPLES_PER_MS * elapsed.max(1) as usize);
            self.set(affordable.clamp(DEFAULT_INTERVAL, LONGEST_INTERVAL));
        }
    }
}

/// A sequence of one thread's own.
#[derive(Default)]
pub struct Random(Field<usize>);

impl Random {
    pub fn seed(&self, seed: usize) {
        self.0.update(|state| mix(state ^ seed));
    }

    /// Uniform, above 0 and at most 1.
    #[inline]
    fn unit(&self) -> f32 {
        const BITS: u32 = f32::MANTISSA_DIGITS;
        self.0.update(|state| state.wrapping_add(0x9E37_79B9_7F4A_7C15));
        let bits = mix(self.0.get()) >> (usize::BITS - BITS);
        (bits as u32 + 1) as f32 / (1 << BITS) as f32
    }

    #[inline]
    pub fn chooses(&self, size: usize, interval: usize) -> bool {
        interval > 0 && self.unit() * interval as f32 <= size as f32
    }

    /// How many blocks in a row [`Random::chooses`] would pass over.
    #[inline]
    pub fn blocks_to_skip(&self, size: usize, interval: usize) -> usize {
        match size < interval {
            true => (libm::logf(self.unit()) / libm::log1pf(-(size as f32) / interval as f32)) as usize,
            false => 0,
        }
    }
}

/// When a bin's next sample is due.
#[derive(Default)]
pub struct Countdown {
    /// The bin's number of pops by then.
    pub due: Field<u32>,
    /// What it was drawn for, or 0 if it is not running.
    pub interval: Field<u32>,
}

impl Countdown {
    pub fn clear(&self) {
        self.interval.set(0);
    }
}

#[test]
fn the_interval_stretches_only_while_a_busy_heap_does_not_grow() {
    let rate = Rate::default();
    let take_samples = |count, ms| {
        let now = rate.window_start.get() + ms;
        (0..count).for_each(|_| rate.note_sample(now));
        rate.interval()
    };
    rate.start(None);
    rate.note_live(100 << 20);
    assert_eq!(take_samples(WINDOW.0, 1), LONGEST_INTERVAL);
    rate.note_live(99 << 20);
    assert_eq!(rate.interval(), LONGEST_INTERVAL);
    rate.note_live(101 << 20);
    assert_eq!((rate.interval(), take_samples(WINDOW.0, 1)), (DEFAULT_INTERVAL, LONGEST_INTERVAL));
    assert_eq!(take_samples(1, WINDOW.1), DEFAULT_INTERVAL);
    rate.start(NonZero::new(4096));
    assert_eq!(take_samples(WINDOW.0, 1), 4096);
}

#[test]
fn only_the_default_rate_rations_guard_pages() {
    let rate = Rate::default();
    let afforded = |now| (0..1000).filter(|_| rate.affords_guard(now)).count();
    rate.start(None);
    assert_eq!([5000, 5000, 5010, 9000].map(afforded), [64, 0, 10, 64]);
    rate.start(NonZero::new(1));
    assert_eq!(afforded(9000), 1000);
}
