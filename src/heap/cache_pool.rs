//! Caches whose heaps ended small and empty wait here, spans and all, so that a new heap starts warm.

use core::iter;
use core::ptr::{self, NonNull};

use super::Heap;
use super::bin_map::BinMap;
use super::pool::Pool;
use super::thread::{Cache, Pending, SpanLists};
use crate::base::records;
use crate::base::sync::{self, Lock, VisitLock};

const LARGEST_POOLED: usize = 2 << 20;

static POOLED: Lock<[Option<&'static Cache>; 4]> = Lock::new([None; _]);

fn take() -> Option<&'static Cache> {
    POOLED.lock().iter_mut().rev().find_map(Option::take)
}

impl Heap {
    /// Pooled bins are sized for no limit, and pooled memory is not kept readable.
    fn shares_caches(&self) -> bool {
        self.budget.is_unlimited() && !self.readable.get() && !sync::is_damaged()
    }

    /// A cache for the thread that has this key.
    pub(super) fn new_cache(&self, key: usize) -> Option<&'static Cache> {
        let Some(cache) = self.shares_caches().then(take).flatten() else {
            // SAFETY: the record lasts until `scrap`.
            return records::new(Cache::new).map(|cache| unsafe { cache.as_ref() });
        };
        self.bin_map.catch_up(&self.source.pool().bin_map);
        for span in self.lock(&cache.spans).spans() {
            self.stamp(span);
            self.bin_map.rekey(span, key);
        }
        Some(cache)
    }

    /// Pools this heap's only cache, if it can. No block may be live, and no span an orphan.
    ///
    /// Its entries stay in the bin map, since no other heap has their key.
    #[inline(never)]
    pub(super) fn pool_cache(&self, cache: &'static Cache) -> bool {
        let mut bytes = 0;
        for span in self.lock(&cache.spans).spans() {
            span.heap.set(ptr::null_mut());
            bytes += span.bytes();
        }
        let is_worthwhile = self.shares_caches() && (1..=LARGEST_POOLED).contains(&bytes);
        cache.links.thread.set(0);
        is_worthwhile
            && POOLED
                .lock()
                .iter_mut()
                .find(|place| place.is_none())
                .map(|place| *place = Some(cache))
                .is_some()
    }
}

/// Frees all spans of some lists, whatever is in them.
pub fn release_all(lists: &SpanLists, map: &BinMap, pending: &mut Pending) {
    let mut lists = lists.lock(map);
    while let Some(span) = { lists.spans().next() }.filter(|_| !sync::is_damaged()) {
        lists.release(span, pending);
    }
}

/// Frees a cache and its spans.
///
/// # Safety
/// Nothing else leads to the cache.
pub unsafe fn scrap(cache: &'static Cache, map: &BinMap, pending: &mut Pending) {
    release_all(&cache.spans, map, pending);
    // SAFETY: `new_cache` took it from `records`.
    unsafe { records::free(NonNull::from(cache)) };
}

/// Gives all pooled memory back to the shared pool.
pub fn clear(shared: &Pool) {
    let mut pending = Pending::default();
    // SAFETY: only its place here led to a pooled cache.
    iter::from_fn(take).for_each(|cache| unsafe { scrap(cache, &shared.bin_map, &mut pending) });
    shared.give_back(pending.emptied.iter());
}

pub fn visit_locks(visit: VisitLock) {
    visit(POOLED.raw());
}
