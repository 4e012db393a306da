//! Giving free pages back to the system, and keeping those that must stay readable.

use core::ops::Range;

use super::Pool;
use super::bitmap::Fact;
use super::chunk::Chunk;
use super::retention::{FLOOR, SURPLUS_PER_FREED_PAGE};
use crate::heap::area::HUGE_PAGE;
use crate::heap::page_map::PAGE;
use crate::heap::span::{Span, SpanList};
use crate::os;

/// The most that one system call purges, since a thread that needs address space waits for it.
const LONGEST_STEP: usize = (16 << 20) / PAGE;
/// The most that a call purges of what others freed: about half a millisecond's work.
pub const TICK_BUDGET: usize = (4 << 20) / PAGE;
/// A smaller surplus waits, so that purges are few and take whole huge pages.
const LEAST_SURPLUS: usize = HUGE_PAGE / PAGE;

impl Pool {
    /// Notes whether [`Pool::purge_surplus`] and [`Pool::tick`] have anything to do.
    #[inline]
    pub(super) fn note_dirty(&self, state: &super::State) {
        self.used_pages.set(state.used_pages);
        let surplus = state.retention.surplus(state.dirty_pages, state.used_pages);
        for (hint, value) in
            [(&self.has_surplus, surplus >= LEAST_SURPLUS), (&self.is_warm, state.dirty_pages > FLOOR)]
        {
            if hint.get() != value {
                hint.set(value);
            }
        }
    }

    /// Purges what the retention does not allow, at a cost in proportion to what the caller has just freed.
    #[inline]
    pub fn purge_surplus(&self, freed_pages: usize) {
        if self.has_surplus.get() && freed_pages > 0 {
            self.purge_surplus_up_to((SURPLUS_PER_FREED_PAGE * freed_pages).max(LEAST_SURPLUS));
        }
    }

    #[cold]
    fn purge_surplus_up_to(&self, most: usize) -> usize {
        let mut state = self.state();
        let pages = state.retention.surplus(state.dirty_pages, state.used_pages).min(most);
        state.retention.purged_surplus(pages);
        drop(state);
        self.purge(pages);
        if self.is_starved.get() {
            self.shed();
        }
        pages
    }

    /// Purges a little of what has lain unused for long enough.
    #[inline]
    pub fn tick(&self, now: u64) {
        if self.is_warm.get() && self.last_tick.get() != now {
            self.last_tick.set(now);
            let budget = TICK_BUDGET - self.purge_surplus_up_to(TICK_BUDGET);
            let mut state = self.state();
            let dirty = state.dirty_pages;
            let due = state.retention.advance(now, dirty, budget);
            drop(state);
            self.purge(due);
        }
    }

    /// Gives back all free memory but `keep` pages.
    pub fn purge_to(&self, keep: usize) {
        // Counted out first, since other threads may free as fast as this purges.
        let pages = self.state().dirty_pages.saturating_sub(keep);
        self.purge(pages);
    }

    fn purge(&self, mut pages: usize) {
        while pages > 0
            && let Some(purged) = self.purge_step(pages.min(LONGEST_STEP))
        {
            pages = pages.saturating_sub(purged);
        }
    }

    /// Purges a run of the dirty pages that would be the last to be reused, and returns its length.
    fn purge_step(&self, most: usize) -> Option<usize> {
        let _system = self.system.lock();
        let mut state = self.stocked()?;
        let extent = state.warm.iter().next()?;
        let run = Self::run_to_purge(extent, most)?;
        let span = state.cut(extent, run.clone()).span;
        drop(state);
        self.purge_span(span);
        Some(run.len())
    }

    /// About `most` of an extent's last dirty pages. Huge pages that are wholly free go first, and go whole,
    /// since one that is split is slow to use again.
    fn run_to_purge(extent: &Span, most: usize) -> Option<Range<usize>> {
        let chunk = Chunk::of(extent);
        let bitmaps = chunk.bitmaps.borrow();
        let last_run = |pages| bitmaps.of(Fact::Dirty).last_run(pages, most + LEAST_SURPLUS);
        let rounded_down = |address: usize| (address / HUGE_PAGE * HUGE_PAGE).max(extent.base());
        let whole = chunk.pages_at(extent.base().next_multiple_of(HUGE_PAGE)..rounded_down(extent.end()));
        let run = last_run(whole).or_else(|| last_run(chunk.pages_of(extent)))?;
        let boundary = rounded_down(chunk.page(run.end.saturating_sub(most)).addr().get());
        Some(run.start.max((boundary - chunk.base()) / PAGE)..run.end)
    }

    /// Purges and frees a span that nothing else uses. The caller holds the system lock.
    pub(super) fn purge_span(&self, span: &'static Span) {
        let chunk = Chunk::of(span);
        self.state().evidence.forget_sample_in(span);
        // Otherwise the kernel would fill the hole again.
        self.advise(chunk, span.base()..span.end(), false);
        let mut rest = chunk.pages_of(span);
        while !rest.is_empty() {
            let (is_kept, start) = self.with_bitmap(chunk, Fact::Kept, |kept| {
                let is_kept = kept.get(rest.end - 1);
                (is_kept, kept.end_of_last(rest.clone(), !is_kept).unwrap_or(rest.start))
            });
            let (address, size) = (chunk.page(start), (rest.end - start) * PAGE);
            // SAFETY: the pages are the caller's.
            unsafe {
                if is_kept || self.is_region {
                    os::discard(address, size);
                } else if !os::decommit(address, size) {
                    self.with_bitmap(chunk, Fact::Kept, |kept| kept.fill(start..rest.end, true));
                }
            }
            rest.end = start;
        }
        let mut state = self.state();
        state.merge(span, false);
        self.note_dirty(&state);
    }

    /// Keeps a span's pages readable, and the one after them, for as long as any heap wants that.
    pub fn keep_readable(&self, span: &Span) -> bool {
        let chunk = Chunk::of(span);
        let pages = chunk.pages_of(span).start..chunk.pages_of(span).end + 1;
        if self.is_region
            || self.with_bitmap(chunk, Fact::Kept, |kept| kept.count(pages.clone()) == pages.len())
        {
            return true;
        }
        let _system = self.system.lock();
        // SAFETY: the page is in the chunk's area, and the lock keeps it from being purged meanwhile.
        let has_next = unsafe { os::commit(chunk.page(pages.end - 1), PAGE) };
        self.with_bitmap(chunk, Fact::Kept, |kept| {
            kept.fill(pages.start..pages.end - usize::from(!has_next), true)
        });
        has_next
    }

    /// Lets pages be decommitted again, if no heap wants them readable. Those that were only discarded need
    /// another purge.
    pub(super) fn stop_keeping(&self) {
        let _system = self.system.lock();
        let mut state = self.state();
        if state.readable_heaps > 0 {
            return;
        }
        let extents = SpanList::default();
        while let Some(extent) = { state.warm.iter().chain(state.cold.iter()).next() } {
            state.unfile(extent);
            extents.push(extent);
        }
        while let Some(extent) = extents.pop() {
            let (pages, bitmaps) = (Chunk::of(extent).pages_of(extent), Chunk::of(extent).bitmaps.borrow());
            let mut end = pages.end;
            while let Some(run) = bitmaps.of(Fact::Kept).last_run(pages.start..end, usize::MAX) {
                end = run.start;
                bitmaps.of(Fact::Dirty).fill(run, true);
            }
            state.file(extent, bitmaps.of(Fact::Dirty).count(pages));
        }
        state
            .chunks()
            .for_each(|chunk| chunk.bitmaps.borrow().of(Fact::Kept).fill(0..chunk.pages.get() + 1, false));
        self.note_dirty(&state);
    }
}
