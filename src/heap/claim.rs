//! Getting at the free blocks that other threads hold, whether those threads run, sleep or never come back.

use core::iter;

use super::bin::Bin;
use super::budget::Shortage;
use super::thread::{Cache, Pending};
use super::{Heap, REGISTRY, cache_pool};
use crate::base::sync;
use crate::os;

/// How long to wait for a thread that is in the middle of a fast path. It has lost its processor, or worse, has
/// been suspended. Its bin is then left to it.
const PATIENCE_MS: u64 = 1000;

/// How much of a cache a claim takes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    /// The blocks in its bins go back to their spans.
    Bins,
    /// Also, its spans that have free blocks become orphans, for any thread to use.
    SpareSpans,
    /// Also its full spans. Only a thread that is ending does this, to its own cache.
    Everything,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Patience {
    Wait,
    Skip,
}

/// Caches whose locks are held, and whose bins are shut.
#[derive(Clone, Copy)]
pub struct Stopped {
    first: Option<&'static Cache>,
    deadline: u64,
}

impl Stopped {
    pub fn iter(self) -> impl Iterator<Item = &'static Cache> {
        iter::successors(self.first, |cache| cache.links.next_stopped.get())
    }

    /// Whether one of their bins can be taken, after waiting for its last call as long as was allowed.
    pub fn has_settled(self, bin: &Bin) -> bool {
        while !bin.is_at_rest() {
            if os::milliseconds() >= self.deadline || os::other_threads_are_dead() {
                return false;
            }
            sync::pause();
        }
        true
    }
}

impl Heap {
    /// Local, remote and span bins alike.
    #[inline(never)]
    pub(super) fn for_each_bin(&self, cache: &Cache, mut visit: impl FnMut(&Bin)) {
        cache.bins().for_each(|(_, _, bin)| visit(bin));
        if cache.spans.span_bins.get() > 0 {
            self.lock(&cache.spans).span_bins().for_each(|(_, bin)| visit(bin));
        }
    }

    /// Runs `work` while no call can begin on some caches.
    pub(super) fn while_stopped<T>(
        &self,
        caches: impl Iterator<Item = &'static Cache>,
        patience: Patience,
        work: impl FnOnce(Stopped) -> T,
    ) -> T {
        let _members = self.caches.lock();
        // In a fork handler, all that matters is frozen already, and must stay so.
        let must_freeze = !self.caches.raw_lock().is_frozen_here();
        let (mut stopped, mut needs_fence) = (None, false);
        for cache in caches {
            must_freeze.then(|| cache.habits.raw().freeze());
            cache.links.next_stopped.set(stopped.replace(cache));
            self.for_each_bin(cache, Bin::shut);
            needs_fence |= cache.has_bins() && cache.links.thread.get() != os::thread_id();
        }
        if needs_fence {
            sync::heavy_fence();
        }
        let deadline = if patience == Patience::Wait { os::milliseconds() + PATIENCE_MS } else { 0 };
        let stopped = Stopped { first: stopped, deadline };
        let result = work(stopped);
        stopped.iter().filter(|_| must_freeze).for_each(|cache| cache.habits.raw().thaw());
        result
    }

    /// Returns how many pages went back to the pool.
    pub(super) fn claim(
        &self,
        caches: impl Iterator<Item = &'static Cache>,
        reach: Reach,
        patience: Patience,
    ) -> usize {
        self.while_stopped(caches, patience, |stopped| self.empty(stopped, reach))
    }

    /// Asks a question while every free block is in its span, and none can leave.
    pub(super) fn with_all_returned(&self, question: impl FnOnce() -> bool) -> bool {
        self.while_stopped(self.caches.iter(), Patience::Wait, |stopped| {
            self.empty(stopped, Reach::Bins);
            sync::is_damaged() || question()
        })
    }

    fn empty(&self, stopped: Stopped, reach: Reach) -> usize {
        let mut pending = Pending::default();
        if sync::is_damaged() {
            return 0;
        }
        stopped.iter().for_each(|cache| self.empty_bins(cache, |bin| stopped.has_settled(bin), &mut pending));
        for cache in stopped.iter() {
            self.close_span_bins(cache, stopped, &mut pending);
            if reach >= Reach::SpareSpans && !cache.is_sampler() {
                self.orphan_spans(cache, reach, &mut pending);
            }
        }
        self.hand_over(&mut pending);
        pending.emptied_pages
    }

    /// For a cache that is stopped, or for the caller's own under its lock.
    pub(super) fn empty_bins(&self, cache: &Cache, may_take: impl Fn(&Bin) -> bool, pending: &mut Pending) {
        for (side, class, _) in cache.bins().filter(|(_, _, bin)| may_take(bin)) {
            self.return_chain(cache.take(side, class), class, pending);
        }
    }

    fn close_span_bins(&self, cache: &Cache, stopped: Stopped, pending: &mut Pending) {
        let mut lists = self.lock(&cache.spans);
        for class in lists.classes() {
            for (span, _) in lists.with_bins(class).filter(|(_, bin)| stopped.has_settled(bin)) {
                lists.close_bin(span, cache.owner(class), pending);
                if span.blocks_out() == 0 {
                    lists.release(span, pending);
                }
            }
        }
    }

    fn orphan_spans(&self, cache: &Cache, reach: Reach, pending: &mut Pending) {
        let (mut orphans, mut lists) = (self.lock(&self.orphans), self.lock(&cache.spans));
        let mut orphan = |lists: &mut super::thread::Locked, span| {
            lists.remove(span, pending);
            orphans.insert(span, None);
        };
        for class in lists.classes() {
            lists.with_room(class).for_each(|span| orphan(&mut lists, span));
        }
        lists.full().take_while(|_| reach == Reach::Everything).for_each(|span| orphan(&mut lists, span));
    }

    /// Sends every free block back to its span, and every free span to the pool.
    pub fn reclaim(&self) {
        let pages = self.claim(self.caches.iter(), Reach::Bins, Patience::Wait);
        self.source.pool().purge_surplus(pages);
        self.report_damage();
    }

    /// Repeats a request that fails, after getting at the free memory that could serve it.
    #[inline(always)]
    pub(super) fn persevere<T>(&self, attempt: impl Fn() -> Result<T, Shortage>) -> Option<T> {
        let mut relieved = [false; 2];
        loop {
            match attempt() {
                Ok(result) => return Some(result),
                Err(Shortage::Hopeless) => return None,
                Err(shortage) if !core::mem::replace(&mut relieved[shortage as usize], true) => {
                    self.relieve(shortage)
                }
                Err(_) => return None,
            }
        }
    }

    #[cold]
    fn relieve(&self, shortage: Shortage) {
        self.budget.note_shortage();
        // A refill that is under way has charged for blocks that are in no bin yet.
        let has_bins = |cache: &&Cache| cache.has_bins() || cache.habits.try_lock().is_none();
        self.claim(self.caches.iter().filter(has_bins), Reach::Bins, Patience::Wait);
        if shortage == Shortage::Memory {
            let has_spare_spans = |cache: &&Cache| {
                cache.spans.pages_with_room.get() > 0 && cache.links.thread.get() != os::thread_id()
            };
            self.claim(self.caches.iter().filter(has_spare_spans), Reach::SpareSpans, Patience::Wait);
        }
        if shortage == Shortage::Memory && self.source.region.is_none() {
            for cache in REGISTRY.lock().iter().filter(|cache| cache.has_bins()) {
                // SAFETY: a registered cache's heap cannot be destroyed while the registry is locked.
                unsafe { Self::of(cache) }.claim(iter::once(cache), Reach::Bins, Patience::Skip);
            }
            cache_pool::clear(self.source.pool());
            self.source.pool().make_way();
        }
    }
}
