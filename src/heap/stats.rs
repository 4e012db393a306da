//! A heap's counters. They are worked out when asked for, from what has left the spans and what is in bins.

use super::Heap;
use super::claim::{Patience, Reach};
use super::class::{self, Class};
use super::large::LARGEST_REQUEST;
use super::page_map::PAGE;
use super::thread::{Amount, Cache};
use crate::allocator::Stats;

/// A cache with more span bins than this has them closed, so that counting does not take longer as a heap grows.
const MOST_COUNTED_BINS: usize = 256;

impl Heap {
    /// A cache's part of the live blocks.
    #[inline(never)]
    pub(super) fn live_in(&self, cache: &Cache) -> Amount {
        let mut live = self.lock(&cache.spans).lent();
        cache.bins().for_each(|(_, class, bin)| live -= Amount::of(bin.len(), class.size()));
        live
    }

    pub(super) fn live(&self) -> Amount {
        // Another heap's call may be claiming these caches, which moves blocks without changing the total.
        let _no_claim = self.caches.lock();
        let mut live = self.large.lock().live;
        live += self.lock(&self.orphans).lent();
        self.caches.iter().for_each(|cache| live += self.live_in(cache));
        live
    }

    pub(super) fn statistics(&self) -> Stats {
        let crowded = self.caches.iter().filter(|cache| cache.spans.span_bins.get() > MOST_COUNTED_BINS);
        if crowded.clone().next().is_some() {
            self.claim(crowded, Reach::Bins, Patience::Skip);
        }
        let (live, limit) = (self.live(), self.budget.limit);
        let live_bytes = (live.bytes.max(0) as usize).min(limit);
        let available_bytes = limit - live_bytes;
        let contiguous =
            self.source.region.as_ref().map_or(LARGEST_REQUEST, |_| self.source.pool().longest_free());
        Stats {
            capacity: limit,
            live_bytes,
            live_blocks: live.blocks.max(0) as usize,
            available_bytes,
            largest_request: largest_block(available_bytes.min(contiguous)),
        }
    }
}

/// The largest usable size that is at most `bytes`.
fn largest_block(bytes: usize) -> usize {
    let small = || Class::all().rev().map(Class::size).find(|&size| size <= bytes).unwrap_or(0);
    if bytes > class::LARGEST { bytes / PAGE * PAGE } else { small() }
}
