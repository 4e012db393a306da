//! Watching a running heap: the sampling profiler and the observer. The fast paths know of neither.
//!
//! An allocation comes here because its bin's limit on pops has been lowered, to the next sample or to nothing.
//! A free comes here because the bin map has no entry for it under the caller's key: sampled blocks lie in spans
//! of a cache that belongs to no thread, and an observed heap's entries have no key at all.

mod guard;
mod journal;
mod observer;
mod rate;
mod samples;
mod sampling;

use core::ptr::NonNull;

use super::block::Block;
use super::class::{Class, PerClass};
use super::span::Span;
use super::thread::{Cache, Side};
use super::{Heap, last_byte};
use crate::allocator::Align;
use crate::base::sync::{Field, VisitLock};
pub use guard::let_guards_be_read;
pub use journal::{finish_journal, start_journal};
pub use observer::Observer;
use rate::{Countdown, Random, Rate};
pub use sampling::ProfileOptions;

/// The thread id of the cache that holds sampled blocks. Real ids are addresses.
const SAMPLER: usize = 1;

/// A heap's part. What the slow paths read comes first. It changes only while all caches are stopped.
#[derive(Default)]
#[repr(C)]
pub struct Watch {
    /// Whether it has an observer, or has ever been profiled.
    is_on: Field<bool>,
    is_observed: Field<bool>,
    sampler: Field<Option<&'static Cache>>,
    observer: observer::Shared,
    /// How many blocks may have a guard page at once.
    guarded_blocks: Field<usize>,
    rate: Rate,
}

/// A thread's part. Other threads only start it afresh, under its cache's lock.
#[derive(Default)]
pub struct ThreadWatch {
    countdowns: PerClass<Countdown>,
    random: Random,
    /// The serial of the observer that the thread is inside, or 0.
    inside_observer: Field<usize>,
}

impl Watch {
    #[inline(always)]
    pub fn is_on(&self) -> bool {
        self.is_on.get()
    }

    /// Whether the free of a block in these span lists must be seen.
    #[inline(always)]
    pub fn catches(&self, lists: *mut ()) -> bool {
        self.is_on() && (self.is_observed.get() || self.holds_samples(lists))
    }

    #[inline(always)]
    fn holds_samples(&self, lists: *mut ()) -> bool {
        self.sampler.get().is_some_and(|sampler| sampler.has_spans_in(lists))
    }
}

impl Cache {
    /// Such a cache must keep its spans, or a thread would free their blocks unseen.
    pub(super) fn is_sampler(&self) -> bool {
        self.links.thread.get() == SAMPLER
    }
}

impl Heap {
    /// An allocation that its bin has refused.
    #[inline(never)]
    pub(super) extern "C" fn allocate_watched(
        &self,
        class: Class,
        size: usize,
        align: Align,
    ) -> Option<NonNull<u8>> {
        let interval = self.cache().and_then(|cache| self.take_turn(cache, class));
        let sampled = interval
            .and_then(|interval| self.allocate_sample(class, last_byte(size.max(1), align) + 1, interval));
        // The room in the sampler's spans is the last resort of any request.
        let spare = || self.allocate_from_sampler(self.watch.sampler.get()?, class);
        let (block, usable) =
            sampled.or_else(|| Some((self.allocate_by_refill(class).or_else(spare)?, class.size())))?;
        self.report_allocation(block, usable);
        Some(block)
    }

    #[inline(never)]
    pub(super) extern "C" fn free_watched(&self, span: &'static Span, block: Block) {
        self.report_free(block.start(), span.block_size.get());
        match self.watch.sampler.get().filter(|sampler| sampler.has_spans_in(span.lists.get())) {
            Some(sampler) => {
                samples::remove(self.identity(), block.start());
                self.free_to(sampler, span, block);
            }
            None => self.free_locked(span, block),
        }
    }

    /// For a large block that is new, or has a new size.
    #[inline(never)]
    pub(super) fn note_large(&self, span: &Span) {
        let Some(start) = NonNull::new(span.start.get()) else { return };
        self.sample_large(span, start);
        self.report_allocation(start, span.block_size.get());
    }

    /// For a large block of this size that is about to be freed, or to get a new size.
    #[inline(never)]
    pub(super) fn forget_large(&self, span: &Span, size: usize) {
        let Some(start) = NonNull::new(span.start.get()) else { return };
        self.report_free(start, size);
        if self.watch.holds_samples(span.lists.get()) || self.is_guarded(span) {
            samples::remove(self.identity(), start);
        }
    }

    /// Lowers the limit of a bin that a slow path may have opened again, after it had served so many blocks.
    /// The cache's lock is held.
    #[inline(never)]
    pub(super) fn limit_pops(&self, cache: &Cache, class: Class, served: u32) {
        if cache.bin(Side::Local, class).has_no_pop_limit() && !cache.is_sampler() {
            self.resume_countdown(cache, class, served);
        }
    }

    #[inline(never)]
    fn allocate_from_sampler(&self, sampler: &'static Cache, class: Class) -> Option<NonNull<u8>> {
        Some(self.allocate_from(sampler, class).ok()?.hand_out())
    }

    /// Brings a cache in line with the watch. It is new, or stopped.
    #[cold]
    pub(super) fn watch_cache(&self, cache: &Cache) {
        let own_key = self.key_of(cache.links.thread.get());
        cache.watch.random.seed(own_key);
        let key = if self.watch.is_observed.get() { 0 } else { own_key };
        if cache.key.get() != key {
            cache.key.set(key);
            for span in self.lock(&cache.spans).spans() {
                let bin = span.bin.get().map_or(cache.bin(Side::Local, span.class.get()), |bin| &bin.bin);
                self.bin_map.enter(span, span.carved(), bin, key);
            }
        }
        for class in Class::all() {
            cache.bin(Side::Local, class).allow_pops(0);
            cache.watch.countdowns[class].clear();
        }
    }

    /// Changes what is watched, on a heap that may be running.
    fn change_watch(&self, change: impl FnOnce(&Watch)) {
        self.while_stopped(self.caches.iter(), super::claim::Patience::Wait, |stopped| {
            change(&self.watch);
            self.watch.is_on.set(self.watch.is_observed.get() || self.watch.sampler.get().is_some());
            stopped.iter().for_each(|cache| self.watch_cache(cache));
        });
    }

    /// For a heap that is being destroyed.
    #[cold]
    pub(super) fn end_watch(&self) {
        samples::remove_all(self.identity(), journal::is_kept());
        self.release_guards();
    }
}

/// They come before a shared pool's.
pub fn visit_locks(visit: VisitLock) {
    guard::visit_locks(visit);
    journal::visit_locks(visit);
    samples::visit_locks(visit);
}

/// Returns the profiler's memory. No heap lives.
pub fn unload() {
    samples::unload();
    guard::unload();
}
