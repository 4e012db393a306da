//! Freeing: the fast path, and how blocks get from a bin back to their spans.

use core::ptr;

use super::block::{Block, Chain, Run};
use super::class::Class;
use super::span::Span;
use super::thread::{Cache, Habit, Locked, Pending, Side, SpanLists};
use super::{Heap, page_map};
use crate::base::sync;
use crate::os;

/// A thread with this many pages of spans that have free blocks needs no more.
const ENOUGH_ROOM: usize = (4 << 20) / page_map::PAGE;
const SORTED_SPANS: usize = 32;

/// How scattered a chain was.
#[derive(Default)]
pub struct Spread {
    /// Stretches of it that were in one span.
    runs: usize,
    /// Roughly how many different spans those were.
    spans: usize,
}

impl Heap {
    /// The fast path of a free. It takes most live small blocks of this thread's spans, and leaves anything
    /// else to `otherwise`.
    ///
    /// # Safety
    /// As for [`Allocator::deallocate`](crate::allocator::Allocator::deallocate).
    #[inline(always)]
    pub unsafe fn deallocate_or(&self, start: *mut u8, otherwise: impl FnOnce(*mut u8)) {
        // SAFETY: the caller gives the block up.
        if unsafe { self.with_own_block(start, |bin, block| bin.push(block).then_some(())) }.is_some() {
            return;
        }
        core::hint::cold_path();
        otherwise(start);
    }

    /// # Safety
    /// As for [`Heap::deallocate_or`].
    #[inline(never)]
    pub(super) unsafe extern "C" fn deallocate_slow(&self, start: *mut u8) {
        // SAFETY: the caller gives the block up.
        unsafe {
            match self.small_block_at(start) {
                Some((span, block)) if block.marked_link().is_none() => self.free_small(span, block),
                _ => self.deallocate_unusual(start),
            }
        }
    }

    /// # Safety
    /// As for [`Heap::deallocate_or`].
    #[inline(never)]
    pub(super) unsafe extern "C" fn deallocate_unusual(&self, start: *mut u8) {
        // SAFETY: the caller gives the block up.
        match unsafe { self.live_block(start) } {
            Some((span, Some(block))) => self.free_small(span, block),
            Some((span, None)) => self.free_large(span),
            None => {}
        }
    }

    /// Frees a live block, with no lock if a bin will take it.
    #[inline(always)]
    pub(super) fn free_small(&self, span: &'static Span, block: Block) {
        let (class, lists) = (span.class.get(), span.lists.get());
        if self.watch.catches(lists) {
            return self.free_watched(span, block);
        }
        let is_taken = self.caches.of(os::thread_id()).is_some_and(|cache| {
            if cache.has_spans_in(lists) {
                span.bin.get().is_none() && cache.bin(Side::Local, class).push(block)
            } else {
                !self.may_adopt(cache, span) && cache.bin(Side::Remote, class).push(block)
            }
        });
        if !is_taken {
            self.free_locked(span, block);
        }
    }

    /// A thread takes over an orphan by freeing into it, unless the room would then be wasted on that thread.
    #[inline(always)]
    fn may_adopt(&self, cache: &Cache, span: &Span) -> bool {
        ptr::addr_eq(span.lists.get(), &self.orphans)
            && cache.allocates.get()
            && cache.spans.pages_with_room.get() < ENOUGH_ROOM
    }

    #[inline(never)]
    pub(super) extern "C" fn free_locked(&self, span: &'static Span, block: Block) {
        let class = span.class.get();
        let Some(cache) = self.cache() else {
            let (_no_claim, mut pending) = (self.caches.lock(), Pending::default());
            self.return_chain(Chain::of(block), class, &mut pending);
            return self.hand_over(&mut pending);
        };
        self.free_to(cache, span, block);
    }

    #[inline(always)]
    pub(super) fn free_to(&self, cache: &'static Cache, span: &'static Span, block: Block) {
        let class = span.class.get();
        self.visit(cache, class, |habit, now, pending| {
            if self.may_adopt(cache, span) {
                self.adopt(cache, |orphans| orphans.has(span).then_some(span), pending);
            }
            if self.budget.is_frugal() || sync::is_damaged() {
                self.return_chain(Chain::of(block), class, pending);
            } else if !cache.has_spans_in(span.lists.get()) {
                self.gather(cache, class, block, habit, pending);
            } else if span.bin.get().is_some() || !self.keep(cache, class, block, habit, now, pending) {
                habit.spilled(if span.bin.get().is_none() { span.bytes() } else { 0 });
                self.lock(&cache.spans).catch(span, block, cache.owner(class), pending);
            }
        });
    }

    /// Puts a block in the local bin, unless that overflows. It is then emptied, and stays shut until its next
    /// refill. So a mass of frees leaves no block behind to hold a span, and spans start again in address order.
    #[inline(always)]
    fn keep(
        &self,
        cache: &Cache,
        class: Class,
        block: Block,
        habit: &mut Habit,
        now: u64,
        pending: &mut Pending,
    ) -> bool {
        if habit.is_spilling {
            return false;
        }
        let (mut chain, room) = (cache.take(Side::Local, class), habit.room(class, self.budget.bin_bytes()));
        // What a refill put there makes no room for frees once it has been used.
        let most = usize::from(habit.most).min(chain.count + room / 2).max(room);
        if most <= chain.count + room / 8 {
            habit.overflowed(chain.count, self.return_chain(chain, class, pending).runs);
            return false;
        }
        habit.most = most as u16;
        habit.visited(now);
        chain.push(block);
        cache.put(Side::Local, class, chain, habit.pushes_until_visit(class, self.budget.bin_bytes()));
        true
    }

    /// Puts a block in the remote bin, and sends a full batch home.
    #[inline(always)]
    fn gather(&self, cache: &Cache, class: Class, block: Block, habit: &mut Habit, pending: &mut Pending) {
        let mut chain = cache.take(Side::Remote, class);
        chain.push(block);
        if chain.count >= habit.batch(class, self.budget.bin_bytes()) {
            habit.is_scattering = self.return_chain(chain, class, pending).spans > chain.count / 2;
            chain = Chain::EMPTY;
        }
        let room = habit.batch(class, self.budget.bin_bytes()).saturating_sub(chain.count + 1);
        cache.put(Side::Remote, class, chain, room);
    }

    /// Gives blocks back to their spans, whoever owns those.
    /// The caller holds a lock that a claim needs, so that no claim misses the blocks on their way.
    #[inline(never)]
    pub(super) fn return_chain(&self, mut chain: Chain, class: Class, pending: &mut Pending) -> Spread {
        // Scattered blocks are first sorted by span, as each return takes a lock and a cache miss.
        let mut sorted: [Option<(&'static Span, Run)>; SORTED_SPANS] = [None; _];
        let (mut lists, mut spread) = (None, Spread::default());
        while let Some((span, run)) = self.next_run(&mut chain, class) {
            let page = span.base() / page_map::PAGE;
            let place = &mut sorted[(page ^ page >> 3 ^ page >> 6) % SORTED_SPANS];
            match place {
                Some((same, earlier)) if ptr::eq(*same, span) => earlier.chain = run.before(earlier.chain),
                _ => {
                    spread.spans += 1;
                    if let Some(evicted) = place.replace((span, run)) {
                        self.return_run(evicted, &mut lists, pending);
                    }
                }
            }
            spread.runs += 1;
        }
        sorted.into_iter().flatten().for_each(|run| self.return_run(run, &mut lists, pending));
        drop(lists);
        self.abandon(chain, class, pending);
        spread
    }

    /// Takes the blocks at the front of a chain that are in one span.
    #[inline(always)]
    fn next_run(&self, chain: &mut Chain, class: Class) -> Option<(&'static Span, Run)> {
        let span = page_map::get(chain.first.address()).filter(|span| span.heap.get() == self.identity())?;
        let (whole, pages) = (*chain, span.base()..span.end());
        let mut last = (!sync::is_damaged()).then(|| self.pop(chain, class))??;
        while pages.contains(&chain.first.address())
            && let Some(next) = chain.pop()
        {
            last = next;
        }
        Some((span, Run { chain: Chain { count: whole.count - chain.count, ..whole }, last }))
    }

    /// It leaves the span's lists locked, since the next is likely to be in the same.
    #[inline(never)]
    fn return_run<'a>(
        &'a self,
        (span, run): (&'static Span, Run),
        lists: &mut Option<Locked<'a>>,
        pending: &mut Pending,
    ) {
        loop {
            match lists {
                Some(lists) if lists.has(span) => return lists.take_back(span, run, pending),
                _ => *lists = None,
            }
            // SAFETY: a span of this heap is in lists that last as long as the heap.
            *lists = Some(self.lock(unsafe { &*span.lists.acquire().cast::<SpanLists>() }));
        }
    }
}
