//! Getting address space from the system, and giving it back.

use core::iter;

use super::bitmap::{Bitmaps, Fact};
use super::chunk::Chunk;
use super::{Pool, Request};
use crate::heap::area::{Area, HUGE_PAGE};
use crate::heap::page_map::{self, PAGE};

/// A chunk grows by an eighth if it can, within these bounds.
const STEP: (usize, usize) = (HUGE_PAGE / PAGE, (64 << 20) / PAGE);
/// The largest chunk that is made for more than the request at hand.
const LARGEST_SPARE_CHUNK: usize = (1 << 30) / PAGE;

/// The least length from `pages` up that ends a chunk between two huge pages.
fn rounded(base: usize, pages: usize) -> usize {
    ((base + pages * PAGE).next_multiple_of(HUGE_PAGE) - base) / PAGE
}

/// The caller of each of these holds the system lock.
impl Pool {
    /// Makes an extent that suits a request, at the end of a chunk.
    #[cold]
    pub(super) fn grow(&self, request: &Request) -> Option<&'static Chunk> {
        let needed = request.pages + (request.align - 1) / PAGE * usize::from(!request.is_solitary());
        let chunks = self.state().chunks();
        let total = self.state().reserved_pages();
        let mut candidates = chunks.filter_map(|chunk| {
            let (_state, length) = (self.state(), chunk.pages.get());
            let in_use = length - chunk.free_at_end();
            (chunk.is_solitary == request.is_solitary() && !(chunk.is_solitary && in_use > 0))
                .then_some((chunk, in_use))
        });
        let lengthened = candidates.find(|&(chunk, in_use)| self.lengthen(chunk, in_use + needed));
        let generous = (!request.is_solitary()).then(|| needed.max(total.min(LARGEST_SPARE_CHUNK)));
        let chunk = lengthened.map(|(chunk, _)| chunk).or_else(|| {
            let mut lengths = generous.into_iter().chain(iter::once(needed));
            lengths.find_map(|pages| self.add_chunk(rounded(0, pages), request.is_solitary()))
        });
        // A request that is out of all proportion says nothing about the state of the process.
        if chunk.is_none() && needed <= total {
            self.is_starved.set(true);
        }
        chunk
    }

    fn add_chunk(&self, pages: usize, is_solitary: bool) -> Option<&'static Chunk> {
        drop(self.stocked()?);
        let area = Area::new(0, (pages + 1) * PAGE)?;
        let chunk = Chunk::new(area.start(), Some(area), pages, is_solitary)?;
        self.adopt_chunk(chunk, pages).map(|()| chunk)
    }

    pub(super) fn adopt_chunk(&self, chunk: &'static Chunk, pages: usize) -> Option<()> {
        let mut state = self.state();
        match state.chunks().last() {
            Some(newest) => newest.newer.set(Some(chunk)),
            None => state.oldest = Some(chunk),
        }
        drop(state);
        self.stocked().map(|mut state| state.set_length(chunk, pages))
    }

    /// Makes a chunk at least this long, if what follows it is unmapped.
    pub(super) fn lengthen(&self, chunk: &'static Chunk, least: usize) -> bool {
        let (Some(area), length) = (&chunk.area, chunk.pages.get()) else { return false };
        if least <= length {
            return true;
        }
        let ample = least.max(length + (length / 8).clamp(STEP.0, STEP.1));
        let mut lengths = [ample, least].into_iter().map(|pages| rounded(chunk.base(), pages));
        let Some(pages) = lengths.find(|pages| area.grow_to((pages + 1) * PAGE)) else { return false };
        let described = self
            .describe_up_to(chunk, pages)
            .and_then(|()| self.stocked().map(|mut state| state.set_length(chunk, pages)));
        if described.is_none() {
            // SAFETY: the new pages never became part of the chunk.
            unsafe { area.shrink_to((length + 1) * PAGE) };
        }
        described.is_some()
    }

    /// Makes room in the page map and the bitmaps.
    fn describe_up_to(&self, chunk: &Chunk, pages: usize) -> Option<()> {
        page_map::cover(chunk.end(), pages - chunk.pages.get())?;
        if self.with_bitmap(chunk, Fact::Dirty, |bitmap| bitmap.pages()) <= pages {
            let (larger, state) = (Bitmaps::new(2 * pages)?, self.state());
            larger.copy_from(&chunk.bitmaps.borrow());
            let smaller = chunk.bitmaps.replace(larger);
            drop((state, smaller));
        }
        Some(())
    }
}

impl Pool {
    /// Gives back the purged address space at the end of each chunk. Until then it stays ours, so that a stale
    /// pointer is still recognised.
    #[cold]
    pub(super) fn shed(&self) {
        let _system = self.system.lock();
        let chunks = self.state().chunks();
        for (chunk, area) in chunks.filter_map(|chunk| Some((chunk, chunk.area.as_ref()?))) {
            let (mut state, length, bitmaps) = (self.state(), chunk.pages.get(), chunk.bitmaps.borrow());
            let in_use = length - chunk.free_at_end();
            let end = bitmaps.of(Fact::Dirty).end_of_last(in_use..length, true).unwrap_or(in_use);
            let pages = if end == 0 { 0 } else { rounded(chunk.base(), end) };
            if pages < length && state.readable_heaps == 0 {
                bitmaps.of(Fact::Huge).fill(pages..length, false);
                state.set_length(chunk, pages);
                drop((bitmaps, state));
                // SAFETY: those pages were free, and are no longer part of the chunk.
                unsafe { area.shrink_to(if pages == 0 { 0 } else { (pages + 1) * PAGE }) };
            } else {
                drop((bitmaps, state));
            }
        }
    }
}
