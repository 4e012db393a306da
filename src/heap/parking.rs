//! Caches whose heaps ended small and empty wait here, spans and all, so that a new heap starts warm.

use core::ptr::{self, NonNull};

use super::Heap;
use super::cache::Cache;
use super::pool::Pool;
use super::span::SpanList;
use crate::base::records;
use crate::base::sync::{self, Lock, VisitLock};

const MOST_PARKED_BYTES: usize = 2 << 20;

static PARKED: Lock<[Option<&'static Cache>; 4]> = Lock::new([None; _]);

fn unpark() -> Option<&'static Cache> {
    PARKED.lock().iter_mut().rev().find_map(Option::take)
}

impl Heap {
    /// Parked bins are sized for no limit, and parked memory is not kept readable.
    fn may_park(&self) -> bool {
        self.limit == usize::MAX && !self.readable.get() && !sync::is_damaged()
    }

    /// A cache for the calling thread.
    pub(super) fn new_cache(&self) -> Option<&'static Cache> {
        let Some(cache) = self.may_park().then(unpark).flatten() else {
            // SAFETY: the record lasts until `scrap`.
            return records::new(Cache::default).map(|cache| unsafe { cache.as_ref() });
        };
        for span in cache.shelf.lock().spans() {
            span.heap.set(self.identity());
            span.key.set(self.key(span.bin.get()));
        }
        Some(cache)
    }

    /// Parks this heap's only cache, if it can. No block may be live.
    pub(super) fn park(&self, cache: &'static Cache) -> bool {
        let mut bytes = 0;
        for span in cache.shelf.lock().spans() {
            span.heap.set(ptr::null_mut());
            span.key.set(0);
            bytes += span.bytes();
        }
        let worthwhile = self.may_park() && (1..=MOST_PARKED_BYTES).contains(&bytes);
        worthwhile
            && PARKED
                .lock()
                .iter_mut()
                .find(|place| place.is_none())
                .map(|place| *place = Some(cache))
                .is_some()
    }
}

/// Frees a cache, and lists its spans.
///
/// # Safety
/// Nothing else leads to the cache.
pub unsafe fn scrap(cache: &'static Cache, spans: &SpanList) {
    cache.shelf.lock().clear_into(spans);
    // SAFETY: `new_cache` took it from `records`.
    unsafe { records::free(NonNull::from(cache)) };
}

/// Gives all parked memory back to the shared pool.
pub fn clear(shared: &Pool) {
    let spans = SpanList::default();
    // SAFETY: only its place here led to a parked cache.
    core::iter::from_fn(unpark).for_each(|cache| unsafe { scrap(cache, &spans) });
    shared.give_back(spans.iter(), false);
}

pub fn visit_locks(visit: VisitLock) {
    visit(PARKED.raw());
}
