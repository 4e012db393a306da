//! The beginning and end of a thread's cache, and the end of a heap and of the library.

use core::{iter, mem};

use super::bin::Bin;
use super::claim::{Patience, Reach};
use super::thread::{Amount, Cache, Pending};
use super::{Heap, REGISTRY, cache_pool, page_map, source, span, watch};
use crate::abi::status::{Error, VTH_LEAK};
use crate::base::{report, sync};
use crate::os;

impl Heap {
    /// This thread's cache, made if need be.
    #[inline(always)]
    pub(super) fn cache(&self) -> Option<&'static Cache> {
        self.caches.of(os::thread_id()).or_else(|| self.open_cache(os::thread_id()))
    }

    #[cold]
    pub(super) fn open_cache(&self, thread: usize) -> Option<&'static Cache> {
        let (mut registry, mut members) = (REGISTRY.lock(), self.caches.lock());
        if let Some(cache) = self.caches.of(thread) {
            return Some(cache);
        }
        let (key, now) = (self.key_of(thread), os::milliseconds());
        let cache = self.caches.insert(&mut members, thread, || self.new_cache(key))?;
        cache.links.heap.set(self.identity());
        cache.key.set(key);
        cache.last_visit.set(now);
        cache.last_flush.set(now);
        if self.watch.is_on() {
            self.watch_cache(cache);
        }
        registry.insert(cache);
        drop((members, registry));
        // Last, since the C library may allocate.
        os::watch_thread_exit();
        Some(cache)
    }

    /// Gives back all its memory, and reports any blocks that were still live.
    ///
    /// # Safety
    /// No call is in flight, and none follows.
    pub(super) unsafe fn end(&self) -> Result<(), Error> {
        let mut registry = REGISTRY.lock();
        self.caches
            .iter()
            .filter(|cache| cache.links.thread.get() != 0)
            .for_each(|cache| registry.remove(cache));
        drop(registry);
        self.report_damage();
        if self.watch.is_on() {
            self.end_watch();
        }
        let (pool, leaked, mut pending) = (self.source.pool(), self.live(), Pending::default());
        let is_simple = leaked.blocks == 0 && self.caches.iter().nth(1).is_none();
        let may_pool = |cache| {
            is_simple
                && self.live_in(cache) == Amount::default()
                && self.lock(&self.orphans).spans().next().is_none()
        };
        for cache in self.caches.iter().filter(|cache| !(may_pool(cache) && self.pool_cache(cache))) {
            // SAFETY: the caller has given the heap up, and the registry is done with its caches.
            unsafe { cache_pool::scrap(cache, &self.bin_map, &mut pending) };
        }
        cache_pool::release_all(&self.orphans, &self.bin_map, &mut pending);
        for span in mem::take(&mut self.large.lock().spans).iter().take_while(|_| !sync::is_damaged()) {
            pending.emptied.push(span);
            pending.emptied_pages += span.pages.get() as usize;
        }
        self.hand_over(&mut pending);
        pool.purge_surplus(pending.emptied_pages);
        pool.detach(self.readable.get());
        if leaked.blocks > 0 {
            report::leak(self, leaked.blocks as usize, leaked.bytes as usize);
            return Err(Error(VTH_LEAK));
        }
        Ok(())
    }
}

/// Gives up the caches of a thread that is ending. If it calls again it gets new ones.
pub fn retire_thread() {
    let mut registry = REGISTRY.lock();
    for cache in registry.of(os::thread_id()) {
        // SAFETY: a registered cache's heap cannot be destroyed while the registry is locked.
        let heap = unsafe { Heap::of(cache) };
        let pages = heap.claim(iter::once(cache), Reach::Everything, Patience::Skip);
        registry.remove(cache);
        cache.forget_habits();
        heap.caches.remove(&mut heap.caches.lock(), cache);
        heap.source.pool().purge_surplus(pages);
    }
}

/// For a forked child, in which no other thread will finish its call.
pub fn forget_other_threads() {
    for cache in REGISTRY.lock().iter() {
        // SAFETY: as in `retire_thread`.
        unsafe { Heap::of(cache) }.for_each_bin(cache, Bin::abandon_call);
        cache.abandon_callback();
    }
}

/// Returns all memory to the system, but for the records.
///
/// # Safety
/// No heap lives.
pub unsafe fn unload() {
    // SAFETY: no heap lives.
    unsafe {
        source::unload();
        page_map::unload();
    }
    span::forget_records();
    watch::unload();
}
