//! Where spans come from. One pool is shared by all heaps, so that each finds the others' warm memory.
//! A heap in a user's region has a pool of its own.

mod bitmap;
mod chunk;
mod decay;
mod extents;
mod pages;

use core::ptr::NonNull;

use super::page_map::{self, PAGE};
use super::span::Span;
use crate::base::sync::{self, Field, Guard, Lock, VisitLock};
use chunk::Chunk;
use pages::Pages;

/// Free memory that is not worth giving back unasked.
const RETAINED: usize = (8 << 20) / PAGE;
/// Each reservation doubles the pool, within these bounds.
const SMALLEST_CHUNK: usize = (64 << 20) / PAGE;
const LARGEST_CHUNK: usize = (4 << 30) / PAGE;
/// A process that allocates less than this is never given a huge page.
const SMALL_PAGED: usize = 256 << 10;

#[derive(Default)]
pub struct Pool {
    pages: Lock<Pages>,
    is_region: bool,
    /// Both are written under the lock, and spare most ticks from taking it.
    has_surplus: Field<bool>,
    last_tick: Field<u64>,
}

impl Pool {
    /// A pool of whole pages that the user lends, perhaps from a large block of another heap.
    pub fn in_region(start: NonNull<u8>, pages: usize, host: Option<&'static Span>) -> Option<Self> {
        let pool = Self { is_region: true, ..Self::default() };
        let mut state = pool.pages.lock();
        state.stock()?;
        let chunk = Chunk::over(start, pages)?;
        chunk.vacant.host.set(host);
        chunk.vacant.in_region.set(true);
        page_map::set(chunk.base(), pages, Some(chunk.vacant));
        state.add(chunk);
        drop(state);
        Some(pool)
    }

    #[inline]
    fn lock(&self) -> Guard<'_, Pages> {
        let mut state = self.pages.lock();
        if state.was_abandoned() {
            state.forget_chunks();
        }
        state
    }

    #[inline]
    fn with<T>(&self, change: impl FnOnce(&mut Pages) -> T) -> T {
        let mut state = self.lock();
        let result = change(&mut state);
        let surplus = state.dirty.saturating_sub(RETAINED);
        state.decay.surplus_fell_to(surplus);
        if self.has_surplus.get() != (surplus > 0) {
            self.has_surplus.set(surplus > 0);
        }
        result
    }

    /// A span for no heap yet, and how many of its bytes may not be zero. Where it can, it leaves `room`
    /// pages free after it.
    pub fn take(&self, pages: usize, align: usize, room: usize) -> Option<(&'static Span, usize)> {
        let needed = pages + (align - 1) / PAGE;
        self.with(|state| {
            let attempt = |state: &mut Pages| {
                let roomy = (room > 0).then(|| state.extents.find(needed + room)).flatten();
                let extent =
                    roomy.or_else(|| state.extents.find(needed)).or_else(|| self.grow(state, needed))?;
                state.cut(extent, pages, align)
            };
            attempt(state).or_else(|| self.make_way(state).and_then(|()| attempt(state)))
        })
    }

    /// Reserves as much again as the pool has, or failing that less.
    #[cold]
    fn grow(&self, state: &mut Pages, needed: usize) -> Option<&'static Span> {
        state.stock().filter(|()| !self.is_region)?;
        let reserved: usize = state.chunks().map(|chunk| chunk.pages.get()).sum();
        let small_paged = if reserved == 0 { SMALL_PAGED } else { 0 };
        // With some to spare, so that ever larger requests do not each need a chunk.
        let wanted = reserved.clamp(SMALLEST_CHUNK, LARGEST_CHUNK).max(needed + needed / 2);
        let mut pages = wanted;
        loop {
            let chunk = Chunk::reserve(pages, small_paged.min(pages * PAGE), needed);
            state.starved = chunk.is_none() || pages < wanted;
            match chunk {
                Some(chunk) => return Some(state.add(chunk)),
                None if pages == needed => return None,
                None => pages = (pages / 2).max(needed),
            }
        }
    }

    /// The system said no, so gives it all the memory and address space that is not in use.
    #[cold]
    fn make_way(&self, state: &mut Pages) -> Option<()> {
        (!self.is_region).then(|| {
            while state.purge_step().is_some() {}
            state.shed(|_| true);
        })
    }

    /// Returns whether that began a surplus, which only ticks will now give to the system.
    pub fn give_back(&self, spans: impl IntoIterator<Item = &'static Span>, keep_readable: bool) -> bool {
        self.with(|state| {
            for span in spans.into_iter().take_while(|_| !sync::is_damaged()) {
                state.merge(span, keep_readable);
            }
            if state.starved {
                state.shed(Pages::is_vacant);
            }
            state.dirty > RETAINED && !self.has_surplus.get()
        })
    }

    /// Changes a span's length without moving it, if that can be done.
    pub fn resize(&self, span: &'static Span, pages: usize, keep_readable: bool) -> Option<()> {
        self.with(|state| match pages.cmp(&(span.pages.get() as usize)) {
            _ if sync::is_damaged() => None,
            core::cmp::Ordering::Less => state.shorten(span, pages, keep_readable),
            core::cmp::Ordering::Equal => Some(()),
            core::cmp::Ordering::Greater => state.extend(span, pages),
        })
    }

    /// Purges what has lain unused for long enough.
    #[inline]
    pub fn tick(&self, now: u64) {
        if self.has_surplus.get() && self.last_tick.get() != now {
            let keep = self.with(|state| {
                self.last_tick.set(now);
                let purge = state.decay.advance(now, state.dirty.saturating_sub(RETAINED));
                (purge > 0).then(|| state.dirty.saturating_sub(purge))
            });
            keep.inspect(|&keep| self.purge_to(keep));
        }
    }

    /// Gives back all free memory, and if address space is short, that too.
    pub fn trim(&self) {
        self.purge_to(0);
        self.with(|state| {
            if state.starved {
                state.shed(|_| true)
            }
        });
    }

    /// Purges until only `keep` pages are dirty. Other threads get the lock between steps.
    fn purge_to(&self, keep: usize) {
        // Counted out first, since they may free as fast as this purges.
        let mut left = self.lock().dirty.saturating_sub(keep);
        while left > 0
            && let Some(purged) = self.with(Pages::purge_step)
        {
            left = left.saturating_sub(purged);
            self.pages.raw().give_way();
        }
    }

    pub fn longest_free(&self) -> usize {
        self.lock().extents.longest() * PAGE
    }

    pub fn attach(&self) {
        self.lock().heaps += 1;
    }

    /// Sets one of its heaps' flags, and counts that heap once.
    pub fn keep_readable(&self, flag: &Field<bool>) {
        let mut state = self.lock();
        state.readable_heaps += usize::from(!flag.get());
        flag.set(true);
    }

    /// Sees off a heap that has given back all its spans.
    pub fn detach(&self, was_readable: bool) {
        self.with(|state| {
            state.readable_heaps -= usize::from(was_readable);
            if was_readable && state.readable_heaps == 0 {
                state.stop_keeping();
            }
        });
        self.purge_to(if self.is_region { 0 } else { RETAINED });
        self.with(|state| {
            state.heaps -= 1;
            // While a heap lives its old addresses stay ours, so that a stale pointer is still recognised.
            if state.heaps == 0 {
                state.shed(|chunk| chunk.dirty_pages.get() == 0);
            }
        });
    }

    pub fn visit_locks(&self, visit: VisitLock) {
        visit(self.pages.raw());
    }
}

impl Pages {
    fn purge_step(&mut self) -> Option<usize> {
        self.chunks().find_map(|chunk| self.tracking(chunk, || chunk.purge_step()))
    }
}
