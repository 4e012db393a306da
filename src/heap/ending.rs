//! The end of a heap, of a thread, and of the library.

use super::cache::Cache;
use super::{Heap, REGISTRY, page_map, parking, source, span};
use crate::abi::status::{Error, VTH_LEAK};
use crate::base::{report, sync};
use crate::os;

impl Heap {
    /// Gives back all its memory, and reports any blocks that were still live.
    ///
    /// # Safety
    /// No call is in flight, and none follows.
    pub(super) unsafe fn end(&self) -> Result<(), Error> {
        REGISTRY.close(&self.caches);
        let ledger = core::mem::take(&mut *self.ledger.lock());
        let leaked = self.total(&ledger, Cache::live);
        // With one cache and no blocks counted elsewhere, its own counters are zero too.
        let may_park = leaked.blocks == 0 && !ledger.has_strays && self.caches.iter().nth(1).is_none();
        self.releasing(|spans| {
            ledger.large.iter().take_while(|_| !sync::is_damaged()).for_each(|span| spans.push(span));
            self.orphans.lock().clear_into(spans);
            for cache in self.caches.iter().filter(|cache| !(may_park && self.park(cache))) {
                // SAFETY: the caller has given the heap up, and the registry is done with its caches.
                unsafe { parking::scrap(cache, spans) };
            }
        });
        self.source.pool().detach(self.readable.get());
        if leaked.blocks > 0 {
            report::leak(self, leaked.blocks as usize, leaked.bytes as usize);
            return Err(Error(VTH_LEAK));
        }
        Ok(())
    }
}

/// Gives up the caches of a thread that is ending. If it calls again it gets new ones.
pub fn retire_thread() {
    // SAFETY: a registered cache's heap cannot be destroyed while the registry is locked.
    REGISTRY.retire(os::thread_id(), |cache| unsafe { Heap::of(cache) }.orphan(cache));
}

/// Returns all memory to the system, but for the records, which are `records`'s.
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
}
