//! The frame round every slow path, and the work that a background thread would do if there were one.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;
use core::{iter, mem};

use super::claim::{Patience, Reach};
use super::class::Class;
use super::page_map::PAGE;
use super::pool::TICK_BUDGET;
use super::thread::{Cache, Habit, Pending, Side};
use super::{Heap, REGISTRY};
use crate::os;

/// A cache whose thread has been in no slow path for this long is claimed. A thread that works is in one often.
const IDLE_MS: u64 = 400;
/// After this long it stops being the favourite.
const QUIET_MS: u64 = 20;
const SUMMONS_PERIOD_MS: u64 = 4;
const SWEEP_PERIOD_MS: u64 = 200;
/// One call looks at this many caches at most, and claims this many.
const MOST_SWEPT: usize = 512;
const MOST_CLAIMED: usize = 16;
/// A thread that works empties its own bins this often, or those of classes that it is done with would hold
/// their spans for good.
const FLUSH_PERIOD_MS: u64 = 1000;
/// Each time that the pool's use grows by an eighth and this much, caches that hold `HOARD` are claimed.
const GROWTH: usize = (8 << 20) / PAGE;
const HOARD: usize = 256 << 10;

static NEXT_SWEEP: AtomicU64 = AtomicU64::new(0);

impl Heap {
    /// Runs a slow path under the cache's lock, with the time in milliseconds.
    #[inline(always)]
    pub(super) fn visit<T>(
        &self,
        cache: &'static Cache,
        class: Class,
        work: impl FnOnce(&mut Habit, u64, &mut Pending) -> T,
    ) -> T {
        let (now, mut pending) = (os::milliseconds(), Pending::default());
        let mut habits = cache.habits.lock();
        let time_has_passed = cache.last_visit.get() != now;
        if time_has_passed {
            self.note_time(cache, now, &mut pending);
        }
        let pops = cache.bin(Side::Local, class).pops();
        let result = work(&mut habits[class], now, &mut pending);
        if self.watch.is_on() {
            self.limit_pops(cache, class, pops);
        }
        self.hand_over(&mut pending);
        drop(habits);
        self.note_drawn(cache);
        self.source.pool().purge_surplus(pending.emptied_pages);
        if pending.took_pages {
            self.note_growth();
        }
        if time_has_passed {
            if !cache.is_sampler()
                && self
                    .caches
                    .favourite()
                    .is_none_or(|favourite| now >= favourite.last_visit.get() + QUIET_MS)
            {
                self.caches.try_to_favour(cache);
            }
            self.tick(now);
        }
        self.report_damage();
        result
    }

    #[cold]
    fn note_time(&self, cache: &Cache, now: u64, pending: &mut Pending) {
        cache.last_visit.set(now);
        if now >= cache.last_flush.get() + FLUSH_PERIOD_MS {
            cache.last_flush.set(now);
            self.empty_bins(cache, |_| true, pending);
            self.crowded_at.update(|pages| pages.min(self.next_crowding()));
        }
    }

    /// Gives emptied spans to the pool, and their bytes back to the capacity.
    #[inline(always)]
    pub(super) fn hand_over(&self, pending: &mut Pending) {
        self.budget.refund(mem::take(&mut pending.refund));
        if pending.emptied.first().is_some() {
            self.source.pool().give_back(mem::take(&mut pending.emptied).iter());
        }
    }

    fn next_crowding(&self) -> usize {
        self.source.pool().used_pages() / 8 * 9 + GROWTH
    }

    /// Threads that take turns would otherwise each hold a peak's worth, until they had been idle for a while.
    #[inline]
    pub(super) fn note_growth(&self) {
        if self.source.pool().used_pages() > self.crowded_at.get() {
            self.claim_hoards();
        }
    }

    #[cold]
    fn claim_hoards(&self) {
        self.crowded_at.set(self.next_crowding());
        let hoards = |cache: &&Cache| {
            let in_bins = || cache.bins().map(|(_, class, bin)| bin.len() * class.size()).sum::<usize>();
            cache.links.thread.get() != os::thread_id()
                && cache.spans.pages_with_room.get() * PAGE + in_bins() >= HOARD
        };
        self.claim(self.caches.iter().filter(hoards), Reach::SpareSpans, Patience::Skip);
        self.crowded_at.set(self.next_crowding());
    }

    #[inline(never)]
    pub(super) fn tick(&self, now: u64) {
        if now >= NEXT_SWEEP.load(Relaxed) {
            sweep(now);
        }
        self.source.pool().tick(now);
        if now >= self.last_summons.get() + SUMMONS_PERIOD_MS {
            self.summon_threads(now);
        }
    }

    /// A thread that was busy may have thousands of frees left before its next slow path. If it has gone quiet,
    /// and this one is about to, its few calls must still see to the upkeep.
    #[cold]
    fn summon_threads(&self, now: u64) {
        self.last_summons.set(now);
        for cache in self.caches.iter().take(MOST_SWEPT) {
            cache.bins().for_each(|(_, _, bin)| bin.refuse_pushes());
        }
    }
}

/// Claims a few of the caches of idle threads, in any heap. The next call goes on from there.
#[cold]
fn sweep(now: u64) {
    let Some(mut registry) = REGISTRY.try_lock() else { return };
    let (mut claimed, mut pages) = (0, 0);
    for _ in 0..MOST_SWEPT {
        let Some(cache) = registry.next_to_sweep() else {
            return NEXT_SWEEP.store(now + SWEEP_PERIOD_MS, Relaxed);
        };
        if now >= cache.last_visit.get() + IDLE_MS
            && (cache.has_bins() || cache.spans.pages_with_room.get() > 0)
        {
            // SAFETY: a registered cache's heap cannot be destroyed while the registry is locked.
            pages += unsafe { Heap::of(cache) }.claim(iter::once(cache), Reach::SpareSpans, Patience::Skip);
            claimed += 1;
        }
        if claimed == MOST_CLAIMED || pages >= TICK_BUDGET {
            return;
        }
    }
}
