//! The invariant walk, which the tests run between and during their calls.

use core::{iter, ptr};

use super::block::Chain;
use super::claim::Patience;
use super::class::Class;
use super::span::Span;
use super::thread::{Amount, Cache, SpanLists};
use super::{Heap, REGISTRY, page_map};

/// Panics if any heap that a thread is using, or its pool, breaks an invariant. A write after free breaks one.
pub fn check_heaps() {
    let registry = REGISTRY.lock();
    for cache in registry.iter() {
        // SAFETY: a registered cache's heap cannot be destroyed while the registry is locked.
        let heap = unsafe { Heap::of(cache) };
        if heap
            .caches
            .iter()
            .find(|first| first.links.thread.get() != 0)
            .is_some_and(|first| ptr::eq(first, cache))
        {
            heap.check();
        }
    }
}

impl Heap {
    fn check(&self) {
        self.while_stopped(self.caches.iter(), Patience::Wait, |_| {
            let (mut out, mut lent) = (Amount::default(), Amount::default());
            let owned = self.caches.iter().map(|cache| (&cache.spans, Some(cache)));
            for (lists, owner) in owned.chain(iter::once((&self.orphans, None))) {
                out += self.check_lists(lists, owner);
                lent += self.lock(lists).lent();
            }
            assert_eq!(out, lent, "the spans and the counters disagree");
            for cache in self.caches.iter() {
                let thread = cache.links.thread.get();
                assert!(thread == 0 || self.caches.of(thread).is_some_and(|found| ptr::eq(found, cache)));
                for (_, class, bin) in cache.bins().filter(|(_, _, bin)| bin.is_at_rest()) {
                    self.check_chain(bin.contents(), class, None);
                }
            }
        });
        let large = self.large.lock();
        assert_eq!(large.spans.iter().count() as isize, large.live.blocks);
        assert!(large.spans.iter().all(|span| span.is_large.get() && span.heap.get() == self.identity()));
        drop(large);
        self.source.pool().check();
    }

    /// Returns the blocks that have left these spans and their bins.
    fn check_lists(&self, lists: &SpanLists, owner: Option<&Cache>) -> Amount {
        let (locked, mut out) = (self.lock(lists), Amount::default());
        for span in locked.spans() {
            let (class, bin) = (span.class.get(), span.bin.get().map(|bin| &bin.bin));
            assert!(locked.has(span) && span.heap.get() == self.identity() && span.blocks_out() > 0);
            assert!(
                [span.base(), span.end() - 1]
                    .map(page_map::get)
                    .iter()
                    .all(|it| it.is_some_and(|it| ptr::eq(it, span)))
            );
            self.check_chain(span.free(), class, Some(span));
            bin.filter(|bin| bin.is_at_rest())
                .inspect(|bin| self.check_chain(bin.contents(), class, Some(span)));
            out += Amount::of(span.blocks_out() - bin.map_or(0, |bin| bin.len()), class.size());
            let last = span.carved().end - class.size();
            if let Some(owner) = owner.map(|cache| cache.owner(class)).filter(|_| self.bin_map.covers(span)) {
                let is_right = |entered: &_| Some(ptr::eq(entered, bin.unwrap_or(owner.bin)));
                assert_eq!(self.bin_map.with_bin(last, || owner.key, is_right), Some(true));
            }
        }
        assert!(locked.full().all(|span| !span.has_room() && span.bin.get().is_none()));
        assert_eq!(locked.span_bins().count(), lists.span_bins.get());
        for class in Class::all() {
            assert_eq!(locked.classes().contains(class), locked.first_with_room(class).is_some());
            assert!(locked.with_room(class).all(|span| span.has_room() && span.class.get() == class));
        }
        out
    }

    fn check_chain(&self, chain: Chain, class: Class, home: Option<&Span>) {
        let is_in_place = |address| {
            let span = self.span_at(address).filter(|span| home.is_none_or(|home| ptr::eq(home, *span)));
            span.is_some_and(|span| span.class.get() == class && span.grid().has_block_at(address))
        };
        assert_eq!(
            chain.iter().take_while(|block| is_in_place(block.address())).count(),
            chain.count,
            "a chain is broken"
        );
    }
}
