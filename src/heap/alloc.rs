//! Allocating: the fast path, and how blocks get from the pool to a span and from a span to a bin.

use core::hint::cold_path;
use core::ptr::NonNull;

use super::block::{Block, Chain};
use super::budget::Shortage;
use super::class::Class;
use super::page_map::PAGE;
use super::pool::{Density, Request};
use super::span::Span;
use super::thread::{Cache, Habit, Locked, Pending, Side};
use super::{Heap, class_for, last_byte};
use crate::allocator::Align;
use crate::base::sync;
use crate::os;

/// A thread with this much of a class gets longer spans.
const BUSY_PAGES: usize = (64 << 10) / PAGE;
/// Carving writes to every page of a span whose blocks are at most this large, or nearly so.
const DENSE_BLOCK: usize = 8 << 10;
/// One remote batch in so many goes home rather than being reused, so that a thread which keeps blocks to
/// itself ends up with its own.
const HOMING_PERIOD: u8 = 32;

impl Heap {
    /// The fast path by itself: a block from this thread's bin, and its usable size.
    #[inline(always)]
    pub fn allocate_cached(&self, size: usize, align: Align) -> Option<(NonNull<u8>, usize)> {
        let class = Class::tabulated(last_byte(size, align))?;
        self.caches.quickly(
            os::thread_id(),
            #[inline(always)]
            |cache| Some((cache.bin(Side::Local, class).pop()?.hand_out(), class.size())),
        )
    }

    #[inline(always)]
    pub(super) fn allocate_fast(&self, size: usize, align: Align) -> Option<NonNull<u8>> {
        if let Some((block, _)) = self.allocate_cached(size, align) {
            return Some(block);
        }
        cold_path();
        self.allocate_slow(size, align)
    }

    #[inline(never)]
    pub(super) extern "C" fn allocate_slow(&self, size: usize, align: Align) -> Option<NonNull<u8>> {
        let Some(class) = class_for(size, align) else { return self.allocate_large(size, align) };
        match self.caches.of(os::thread_id()).and_then(|cache| cache.bin(Side::Local, class).pop()) {
            Some(block) => Some(block.hand_out()),
            None if self.watch.is_on() => self.allocate_watched(class, size, align),
            None => self.allocate_by_refill(class),
        }
    }

    #[inline(never)]
    pub(super) extern "C" fn allocate_by_refill(&self, class: Class) -> Option<NonNull<u8>> {
        self.persevere(|| self.allocate_from(self.cache().ok_or(Shortage::Memory)?, class))
            .map(Block::hand_out)
    }

    #[inline(always)]
    pub(super) fn allocate_from(&self, cache: &'static Cache, class: Class) -> Result<Block, Shortage> {
        self.visit(cache, class, |habit, _, pending| self.refill(cache, class, habit, pending))
    }

    /// Fills a bin that is empty, shut or damaged, and takes its first block.
    #[inline(always)]
    fn refill(
        &self,
        cache: &Cache,
        class: Class,
        habit: &mut Habit,
        pending: &mut Pending,
    ) -> Result<Block, Shortage> {
        let (room, is_frugal) = (habit.room(class, self.budget.bin_bytes()), self.budget.is_frugal());
        let mut chain = cache.take(Side::Local, class);
        let block = loop {
            match self.pop(&mut chain, class) {
                Some(block) => break block,
                None => self.abandon(chain, class, pending),
            }
            let most = if is_frugal { 1 } else { habit.supply(class, self.budget.bin_bytes()) };
            chain = match self.reuse_remote(cache, class, habit, pending) {
                Some(chain) => chain,
                None => self.supply(cache, class, (most, habit.carving(class)), pending)?,
            };
        };
        habit.refills = habit.refills.checked_add(1).unwrap_or(HOMING_PERIOD);
        (habit.most, habit.is_spilling) = ((chain.count + room) as u16, false);
        habit.is_scattering = false;
        cache.allocates.set(true);
        if chain.count > 0 || !is_frugal {
            cache.put(Side::Local, class, chain, habit.pushes_until_visit(class, self.budget.bin_bytes()));
        }
        Ok(block)
    }

    /// Other threads' blocks that this one has freed, which are still in its processor's cache. A few alone are
    /// not reused: they would share cache lines with blocks that their owner is using.
    #[inline]
    fn reuse_remote(
        &self,
        cache: &Cache,
        class: Class,
        habit: &Habit,
        pending: &mut Pending,
    ) -> Option<Chain> {
        let batch = habit.batch(class, self.budget.bin_bytes());
        if cache.len(Side::Remote, class) <= batch / 8 {
            return None;
        }
        let chain = cache.take(Side::Remote, class);
        cache.put(Side::Remote, class, Chain::EMPTY, batch.saturating_sub(1));
        if habit.refills.is_multiple_of(HOMING_PERIOD) {
            self.return_chain(chain, class, pending);
            return None;
        }
        Some(chain)
    }

    /// Blocks of one span, as `Locked::supply` chooses them.
    #[inline(always)]
    fn supply(
        &self,
        cache: &Cache,
        class: Class,
        (most, fresh): (usize, usize),
        pending: &mut Pending,
    ) -> Result<Chain, Shortage> {
        let paid = self.budget.charge(class.size(), most)?;
        let supplied = self.span_with_room(cache, class, pending).map(|(mut lists, span)| {
            let chain = lists.supply(
                span,
                cache.owner(class),
                (paid, fresh),
                |chain| self.pop(chain, class),
                pending,
            );
            cache.drawn.update(|bytes| bytes + chain.count * class.size());
            chain
        });
        pending.refund += (paid - supplied.map_or(0, |chain| chain.count)) * class.size();
        supplied.ok_or(Shortage::Memory)
    }

    /// One of the thread's own spans, an orphan or a new span, in that order, and its locked lists.
    #[inline(always)]
    fn span_with_room<'a>(
        &'a self,
        cache: &'a Cache,
        class: Class,
        pending: &mut Pending,
    ) -> Option<(Locked<'a>, &'static Span)> {
        let may_have = |lists: &super::SpanLists| lists.classes_with_room.get().contains(class);
        if !may_have(&cache.spans) && may_have(&self.orphans) {
            self.adopt(cache, |orphans| orphans.first_with_room(class), pending);
        }
        let lists = self.lock(&cache.spans);
        if let Some(span) = lists.first_with_room(class) {
            return Some((lists, span));
        }
        let (shape, is_busy) = (class.shape(), lists.pages_of(class) >= BUSY_PAGES);
        drop(lists);
        let density = if shape.size <= DENSE_BLOCK { Density::Dense } else { Density::Unknown };
        let take = |pages| self.take_span(Request { pages, align: PAGE, density });
        let (span, _) =
            is_busy.then(|| take(shape.busy_pages)).flatten().or_else(|| take(shape.first_pages))?;
        pending.took_pages = true;
        span.format(class);
        self.stamp(span);
        if !self.source.pool().bin_map.covers(span) {
            self.source.pool().extend_bin_map(span);
        }
        self.bin_map.catch_up(&self.source.pool().bin_map);
        let mut lists = self.lock(&cache.spans);
        lists.insert(span, Some(cache.owner(class)));
        Some((lists, span))
    }

    /// Makes the thread the owner of an orphan, if `choose` finds one.
    pub(super) fn adopt(
        &self,
        cache: &Cache,
        choose: impl FnOnce(&Locked) -> Option<&'static Span>,
        pending: &mut Pending,
    ) {
        let mut orphans = self.lock(&self.orphans);
        let Some(span) = choose(&orphans).filter(|_| !sync::is_damaged()) else { return };
        orphans.remove(span, pending);
        self.lock(&cache.spans).insert(span, Some(cache.owner(span.class.get())));
    }
}
