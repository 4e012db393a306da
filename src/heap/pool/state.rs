//! A pool's books: cutting spans from free extents, and merging them back. Nothing here calls the system.
//!
//! In the page map, each page of a span in use leads to that span. A free extent's first and last pages
//! lead to it, so that its neighbours find it, and the others to no extent.

use core::iter;
use core::ops::Range;
use core::ptr;

use super::bitmap::Fact;
use super::chunk::Chunk;
use super::extents::{self, Extents};
use super::huge_pages::Evidence;
use super::retention::Retention;
use crate::heap::page_map::{self, PAGE};
use crate::heap::span::{Span, SpanList};

/// Records that one change may use up.
const RECORDS_NEEDED: usize = 2;

pub struct State {
    /// Extents with dirty pages, which are reused first.
    pub warm: Extents,
    pub cold: Extents,
    pub oldest: Option<&'static Chunk>,
    /// What the page map says of free pages inside an extent. It also bears the region's `host`.
    pub vacant: &'static Span,
    /// Records at hand, so that a change cannot fail half-way.
    spare: SpanList,
    spare_count: usize,
    pub used_pages: usize,
    pub dirty_pages: usize,
    pub retention: Retention,
    pub evidence: Evidence,
    pub heaps: usize,
    pub readable_heaps: usize,
}

// SAFETY: its chunks are reached only through its pool.
unsafe impl Send for State {}

/// Pages that have just been cut from an extent.
pub struct Cut {
    pub span: &'static Span,
    pub dirty_pages: usize,
    /// How many of them, from the first, may hold something other than zeros.
    pub unzeroed_pages: usize,
}

impl State {
    pub fn new(vacant: &'static Span) -> Self {
        Self {
            warm: Extents::default(),
            cold: Extents::default(),
            oldest: None,
            vacant,
            spare: SpanList::default(),
            spare_count: 0,
            used_pages: 0,
            dirty_pages: 0,
            retention: Retention::default(),
            evidence: Evidence::default(),
            heaps: 0,
            readable_heaps: 0,
        }
    }

    pub fn chunks(&self) -> impl Iterator<Item = &'static Chunk> + use<> {
        iter::successors(self.oldest, |chunk| chunk.newer.get())
    }

    pub fn reserved_pages(&self) -> usize {
        self.chunks().map(|chunk| chunk.pages.get()).sum()
    }

    #[inline]
    pub fn has_records(&self) -> bool {
        self.spare_count >= RECORDS_NEEDED
    }

    /// Whether a purge could still be made after the next change, when the system may have no more to give.
    #[inline]
    pub fn is_well_stocked(&self) -> bool {
        self.spare_count >= 2 * RECORDS_NEEDED
    }

    #[inline]
    pub fn add_record(&mut self, record: &'static Span) {
        self.spare.push(record);
        self.spare_count += 1;
    }

    #[inline]
    pub fn take_record(&mut self) -> Option<&'static Span> {
        self.spare.pop().inspect(|_| self.spare_count -= 1)
    }

    #[inline]
    pub fn describe(&mut self, chunk: &'static Chunk, pages: Range<usize>) -> &'static Span {
        let span = self.take_record().expect("`has_records` was checked");
        span.chunk.set(ptr::from_ref(chunk).cast_mut().cast());
        span.host.set(self.vacant.host.get());
        span.in_region.set(self.vacant.in_region.get());
        span.start.set(chunk.page(pages.start).as_ptr());
        span.pages.set(pages.len() as u32);
        span
    }

    #[inline]
    fn extents_for(&mut self, extent: &Span) -> &mut Extents {
        if extent.dirty_pages.get() > 0 { &mut self.warm } else { &mut self.cold }
    }

    #[inline]
    pub fn file(&mut self, extent: &'static Span, dirty_pages: usize) {
        debug_assert!(!extent.is_extent.get() && dirty_pages <= extent.pages.get() as usize);
        extent.is_extent.set(true);
        extent.dirty_pages.set(dirty_pages as u32);
        self.dirty_pages += dirty_pages;
        self.extents_for(extent).insert(extent);
        page_map::set(extent.base(), 1, Some(extent));
        page_map::set(extent.end() - PAGE, 1, Some(extent));
    }

    /// Returns how many of its pages are dirty.
    #[inline]
    pub fn unfile(&mut self, extent: &Span) -> usize {
        debug_assert!(extent.is_extent.get());
        self.extents_for(extent).remove(extent);
        extent.is_extent.set(false);
        self.dirty_pages -= extent.dirty_pages.get() as usize;
        extent.dirty_pages.get() as usize
    }

    /// An extent with room, such that memory that was used before is used again before any that was not.
    #[inline]
    pub fn find(&self, pages: usize, align: usize, depth: usize) -> Option<&'static Span> {
        let tail = |warm: bool| {
            let tails = self.chunks().filter(|chunk| !chunk.is_solitary).filter_map(Chunk::tail);
            let mut tails = tails.filter(|tail| !warm || tail.dirty_pages.get() as usize >= pages);
            tails.find(|tail| extents::fits(tail, pages, align))
        };
        (self.warm.find(pages, align, depth))
            .or_else(|| tail(true))
            .or_else(|| self.cold.find(pages, align, depth))
            .or_else(|| tail(false))
    }

    /// Makes a span of some pages of an extent. The page map is left to the caller.
    #[inline]
    pub fn cut(&mut self, extent: &'static Span, pages: Range<usize>) -> Cut {
        debug_assert!(!pages.is_empty() && pages.end <= Chunk::of(extent).pages_of(extent).end);
        let chunk = Chunk::of(extent);
        let (whole, bitmaps) = (chunk.pages_of(extent), chunk.bitmaps.borrow());
        let (dirty, kept) = (bitmaps.of(Fact::Dirty), bitmaps.of(Fact::Kept));
        let dirty_pages = dirty.count(pages.clone());
        let unzeroed_end = dirty.end_of_last(pages.clone(), true).max(kept.end_of_last(pages.clone(), true));
        dirty.fill(pages.clone(), false);
        let mut dirty_left = self.unfile(extent) - dirty_pages;
        let (before, after) = (whole.start..pages.start, pages.end..whole.end);
        let (shorter, longer) = if before.len() < after.len() { (before, after) } else { (after, before) };
        if !shorter.is_empty() {
            let (rest, count) = (self.describe(chunk, shorter.clone()), dirty.count(shorter));
            self.file(rest, count);
            dirty_left -= count;
        }
        if !longer.is_empty() {
            let rest = self.describe(chunk, longer);
            self.file(rest, dirty_left);
        }
        extent.start.set(chunk.page(pages.start).as_ptr());
        extent.pages.set(pages.len() as u32);
        self.used_pages += pages.len();
        self.retention.dirty_fell_to(self.dirty_pages);
        Cut { span: extent, dirty_pages, unzeroed_pages: unzeroed_end.map_or(0, |end| end - pages.start) }
    }

    /// Cuts the first aligned pages of an extent, for use.
    #[inline]
    pub fn take_from(&mut self, extent: &'static Span, pages: usize, align: usize) -> Cut {
        let first =
            Chunk::of(extent).pages_of(extent).start + (extent.base().wrapping_neg() & (align - 1)) / PAGE;
        let cut = self.cut(extent, first..first + pages);
        page_map::set(cut.span.base(), pages, Some(cut.span));
        cut
    }

    /// Cuts the pages that follow a span, if so many are free.
    pub fn take_after(&mut self, span: &Span, pages: usize) -> Option<Cut> {
        let after =
            Chunk::of(span).extent_at(span.end()).filter(|after| after.pages.get() as usize >= pages)?;
        self.has_records().then(|| self.take_from(after, pages, PAGE))
    }

    /// Frees a span's pages.
    #[inline]
    pub fn merge(&mut self, span: &'static Span, is_dirty: bool) {
        debug_assert!(!span.is_extent.get() && span.regions.get() == 0);
        let chunk = Chunk::of(span);
        span.disown();
        chunk.bitmaps.borrow().of(Fact::Dirty).fill(chunk.pages_of(span), is_dirty);
        self.used_pages -= span.pages.get() as usize;
        let mut dirty_pages = if is_dirty { span.pages.get() as usize } else { 0 };
        let (mut from, mut to) = (span.base(), span.end());
        if let Some(before) = chunk.extent_at(from - PAGE) {
            from -= PAGE;
            span.start.set(before.start.get());
            dirty_pages += self.absorb(span, before);
        }
        if let Some(after) = chunk.extent_at(to) {
            to += PAGE;
            dirty_pages += self.absorb(span, after);
        }
        page_map::set(from, (to - from) / PAGE, Some(self.vacant));
        self.file(span, dirty_pages);
    }

    #[inline]
    fn absorb(&mut self, span: &Span, extent: &'static Span) -> usize {
        let dirty_pages = self.unfile(extent);
        span.pages.update(|pages| pages + extent.pages.get());
        self.add_record(extent);
        dirty_pages
    }

    /// Moves a chunk's end. The pages that it gains or loses are free, and not dirty. It needs a record.
    pub fn set_length(&mut self, chunk: &'static Chunk, pages: usize) {
        let (first, before) = (chunk.pages.get() - chunk.free_at_end(), chunk.pages.get());
        let dirty_pages = chunk.tail().map_or(0, |tail| {
            page_map::set(tail.end() - PAGE, 1, Some(self.vacant));
            let dirty_pages = self.unfile(tail);
            self.add_record(tail);
            dirty_pages
        });
        chunk.pages.set(pages);
        page_map::set(chunk.end(), before.saturating_sub(pages), self.vacant.host.get());
        if first < pages {
            let tail = self.describe(chunk, first..pages);
            self.file(tail, dirty_pages);
        }
    }

    /// The length of an extent that is within an eighth of the longest.
    pub fn longest_free(&self) -> usize {
        let candidates =
            [&self.warm, &self.cold].into_iter().flat_map(|all| all.iter().take(extents::GLANCE));
        candidates.map(Span::bytes).max().unwrap_or(0)
    }

    /// Panics unless the extents, the bitmaps and the totals agree.
    #[cfg(feature = "harness")]
    pub fn check(&self) {
        let (mut free, mut dirty) = (0, 0);
        for (extents, is_warm) in [(&self.warm, true), (&self.cold, false)] {
            for extent in extents.iter() {
                let chunk = Chunk::of(extent);
                let dirty_pages = chunk.bitmaps.borrow().of(Fact::Dirty).count(chunk.pages_of(extent));
                assert_eq!((extent.dirty_pages.get() as usize, is_warm), (dirty_pages, dirty_pages > 0));
                assert!(extent.heap.get().is_null() && extent.end() <= chunk.end());
                for end in [extent.base(), extent.end() - PAGE] {
                    assert!(chunk.extent_at(end).is_some_and(|found| ptr::eq(found, extent)));
                }
                assert!(chunk.extent_at(extent.end()).is_none(), "two extents were not merged");
                (free, dirty) = (free + extent.pages.get() as usize, dirty + dirty_pages);
            }
        }
        let marked = |chunk: &Chunk| chunk.bitmaps.borrow().of(Fact::Dirty).count(0..chunk.pages.get());
        assert_eq!((self.dirty_pages, self.chunks().map(marked).sum()), (dirty, dirty));
        assert_eq!(self.reserved_pages(), free + self.used_pages);
        assert_eq!(self.spare.iter().count(), self.spare_count);
    }
}
