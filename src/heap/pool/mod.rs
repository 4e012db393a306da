//! Where spans come from. One pool is shared by all heaps, so that each finds the others' warm memory.
//! A heap in a user's region has a pool of its own.
//!
//! The state's lock is never held over a system call. Pages are cut out of the free extents first, and then
//! committed or purged.

mod growth;
mod purge;

mod huge_pages;
mod state;

mod bitmap;
mod chunk;
mod extents;
mod retention;

use core::ptr::NonNull;
use core::{iter, mem};

use super::area::{Area, HUGE_PAGE};
use super::bin_map::BinMap;
use super::page_map::{self, PAGE};
use super::span::{self, Span, SpanList};
use crate::base::records;
use crate::base::sync::{self, Field, HotGuard, HotLock, Lock, VisitLock};
use crate::os;
use bitmap::{Bitmap, Fact};
use chunk::Chunk;
use extents::GLANCE;
pub use purge::TICK_BUDGET;
use state::{Cut, State};

/// A process that allocates less than this is never given a huge page.
const SMALL_PAGED: usize = 1 << 20;
/// A block of more than this has a chunk to itself.
pub const GIANT: usize = 32 << 20;
/// What stays warm when the last heap has gone.
const LEFT_FOR_THE_NEXT_HEAP: usize = (8 << 20) / PAGE;

/// How much of a span the program is likely to touch.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Density {
    Dense,
    Unknown,
    Sparse,
}

#[derive(Clone, Copy)]
pub struct Request {
    pub pages: usize,
    pub align: usize,
    pub density: Density,
}

impl Request {
    fn is_solitary(&self) -> bool {
        self.pages > GIANT / PAGE && self.align <= HUGE_PAGE
    }
}

pub struct Pool {
    /// Held while pages are purged or address space changes, and taken before the state's lock. It holds the
    /// bin map's table.
    system: Lock<Area>,
    state: HotLock<State>,
    pub bin_map: BinMap,
    is_region: bool,
    /// Hints, which spare most calls from taking a lock.
    has_surplus: Field<bool>,
    is_warm: Field<bool>,
    used_pages: Field<usize>,
    last_tick: Field<u64>,
    /// Whether the system has refused address space. Others then need what this pool does not.
    is_starved: Field<bool>,
}

impl Pool {
    pub fn shared() -> Option<NonNull<Self>> {
        os::prepare_process_barrier();
        let area = Area::new(HUGE_PAGE - SMALL_PAGED, SMALL_PAGED + PAGE)?;
        Self::new(area.start(), Some(area), SMALL_PAGED / PAGE, None)
    }

    /// A pool of whole pages that the user lends, perhaps from a large block of another heap.
    pub fn in_region(start: NonNull<u8>, pages: usize, host: Option<&'static Span>) -> Option<NonNull<Self>> {
        os::prepare_process_barrier();
        Self::new(start, None, pages, host)
    }

    /// A pool in a record of its own.
    fn new(
        start: NonNull<u8>,
        area: Option<Area>,
        pages: usize,
        host: Option<&'static Span>,
    ) -> Option<NonNull<Self>> {
        let (is_region, (bin_map, table)) = (area.is_none(), BinMap::new(start.addr().get())?);
        let vacant = span::new_record()?;
        vacant.host.set(host);
        vacant.in_region.set(is_region);
        let pool = Self {
            system: Lock::new(table),
            state: HotLock::new(State::new(vacant)),
            bin_map,
            is_region,
            has_surplus: Field::default(),
            is_warm: Field::default(),
            used_pages: Field::default(),
            last_tick: Field::default(),
            is_starved: Field::default(),
        };
        drop(pool.stocked()?);
        let chunk = Chunk::new(start, area, pages, false)?;
        if is_region {
            page_map::set(chunk.base(), pages, Some(vacant));
        }
        pool.adopt_chunk(chunk, pages)?;
        records::new(|| pool)
    }

    /// As it was a moment ago.
    #[inline]
    pub fn used_pages(&self) -> usize {
        self.used_pages.get()
    }

    /// Free pages that still cost memory.
    pub fn dirty_pages(&self) -> usize {
        self.state().dirty_pages
    }

    #[inline]
    fn state(&self) -> HotGuard<'_, State> {
        let mut state = self.state.lock();
        if state.was_abandoned() {
            Self::start_afresh(&mut state);
        }
        state
    }

    /// Forgets all chunks, without following a link.
    #[cold]
    fn start_afresh(state: &mut State) {
        let torn = mem::replace(state, State::new(state.vacant));
        (state.heaps, state.readable_heaps) = (torn.heaps, torn.readable_heaps);
    }

    /// The state, with the records that a change needs.
    #[inline]
    fn stocked(&self) -> Option<HotGuard<'_, State>> {
        let mut state = self.state();
        while !state.is_well_stocked() {
            drop(state);
            let record = span::new_record();
            state = self.state();
            let Some(record) = record else { break };
            state.add_record(record);
        }
        state.has_records().then_some(state)
    }

    fn with_bitmap<T>(&self, chunk: &Chunk, fact: Fact, work: impl FnOnce(Bitmap) -> T) -> T {
        let _state = self.state();
        work(chunk.bitmaps.borrow().of(fact))
    }

    /// A span for no heap yet, and how many of its bytes may not be zero.
    #[inline]
    pub fn take(&self, request: &Request) -> Option<(&'static Span, usize)> {
        let cut = self.cut(request, GLANCE).or_else(|| self.cut_with_effort(request))?;
        self.make_usable(&cut, request.density)?;
        Some((cut.span, if self.is_region { cut.span.bytes() } else { cut.unzeroed_pages * PAGE }))
    }

    #[inline]
    fn cut(&self, request: &Request, depth: usize) -> Option<Cut> {
        let &Request { pages, align, .. } = request;
        let mut state = self.stocked()?;
        let extent = if request.is_solitary() && !self.is_region && depth == GLANCE {
            let vacant = |chunk: &Chunk| chunk.is_solitary && chunk.free_at_end() == chunk.pages.get();
            let tails = state.chunks().filter(|chunk| vacant(chunk)).filter_map(Chunk::tail);
            tails.filter(|tail| tail.pages.get() as usize >= pages).max_by_key(|tail| tail.dirty_pages.get())
        } else {
            state.find(pages, align, depth)
        }?;
        let cut = state.take_from(extent, pages, align);
        self.note_dirty(&state);
        Some(cut)
    }

    /// Waits for pages that are being purged, and then tries the system and last every extent.
    #[cold]
    fn cut_with_effort(&self, request: &Request) -> Option<Cut> {
        let _system = self.system.lock();
        loop {
            if let Some(cut) = self.cut(request, GLANCE) {
                return Some(cut);
            }
            // Another thread may take the new pages first.
            if self.is_region || self.stocked().is_none() || self.grow(request).is_none() {
                return self.cut(request, usize::MAX);
            }
        }
    }

    /// Commits pages that were just cut, or frees them again if that fails.
    #[inline]
    fn make_usable(&self, cut: &Cut, density: Density) -> Option<()> {
        if density == Density::Sparse {
            self.advise(Chunk::of(cut.span), cut.span.base()..cut.span.end(), false);
        }
        let fresh_pages = cut.span.pages.get() as usize - cut.dirty_pages;
        if fresh_pages == 0 { Some(()) } else { self.commit(cut.span, fresh_pages, density) }
    }

    #[inline(never)]
    fn commit(&self, span: &'static Span, fresh_pages: usize, density: Density) -> Option<()> {
        self.state().retention.faulted(fresh_pages);
        if self.is_region {
            return Some(());
        }
        // Free pages that follow it come along, and count as dirty: a huge page brings them in anyway, and
        // where committing is a system call, small spans can share one.
        let mut huge = self.choose_huge_pages(span, density);
        let mut state = self.state();
        let ahead_pages = match os::COMMITS_EAGERLY {
            true if density == Density::Dense => (state.used_pages / 8).min(HUGE_PAGE / PAGE),
            true => 0,
            false => huge.end.saturating_sub(span.end()) / PAGE,
        };
        let ahead =
            (ahead_pages > 0).then(|| state.take_after(span, ahead_pages)).flatten().map(|cut| cut.span);
        drop(state);
        let end = ahead.unwrap_or(span).end();
        huge.end = huge.end.min(end / HUGE_PAGE * HUGE_PAGE);
        self.advise(Chunk::of(span), huge, true);
        // SAFETY: the pages lie in the chunk's area.
        if unsafe { os::commit(NonNull::new(span.start.get())?, end - span.base()) } {
            ahead.inspect(|ahead| self.give_back([*ahead]));
            return Some(());
        }
        self.give_back_purged(iter::once(span).chain(ahead));
        None
    }

    #[inline(never)]
    pub fn give_back(&self, spans: impl IntoIterator<Item = &'static Span>) {
        let mut state = self.state();
        spans.into_iter().take_while(|_| !sync::is_damaged()).for_each(|span| state.merge(span, true));
        self.note_dirty(&state);
    }

    pub fn give_back_purged(&self, spans: impl IntoIterator<Item = &'static Span>) {
        let _system = self.system.lock();
        spans.into_iter().for_each(|span| self.purge_span(span));
    }

    /// Lengthens a span without moving it, if the pages after it are free or can be had from the system.
    pub fn extend(&self, span: &'static Span, pages: usize, density: Density) -> Option<()> {
        let (chunk, more) = (Chunk::of(span), pages - span.pages.get() as usize);
        let attempt = || self.stocked().filter(|_| !sync::is_damaged())?.take_after(span, more);
        let is_last = || (self.state(), span.end() + chunk.free_at_end() * PAGE == chunk.end()).1;
        let added = attempt().or_else(|| {
            let _system = (is_last() && !sync::is_damaged()).then(|| self.system.lock())?;
            self.lengthen(chunk, chunk.pages_of(span).start + pages).then(attempt)?
        })?;
        self.make_usable(&added, density)?;
        page_map::set(added.span.base(), more, Some(span));
        span.pages.set(pages as u32);
        let mut state = self.state();
        state.add_record(added.span);
        self.note_dirty(&state);
        Some(())
    }

    /// Frees the end of a span.
    pub fn shorten(&self, span: &Span, pages: usize) -> Option<()> {
        let (chunk, mut state) = (Chunk::of(span), self.stocked().filter(|_| !sync::is_damaged())?);
        let whole = chunk.pages_of(span);
        let tail = state.describe(chunk, whole.start + pages..whole.end);
        span.pages.set(pages as u32);
        state.merge(tail, true);
        self.note_dirty(&state);
        Some(())
    }

    /// Clears a span that was just taken, given what `take` said of it.
    pub fn zero(&self, span: &Span, unzeroed: usize) {
        let Some(start) = NonNull::new(span.start.get()) else { return };
        // What the last user left mostly untouched, the next is unlikely to need, so those pages are dropped.
        let is_dense = self.is_region || os::is_mostly_resident(start, unzeroed);
        let written = if is_dense { unzeroed } else { 0 };
        self.advise(Chunk::of(span), span.base() + written..span.base() + unzeroed, false);
        // SAFETY: the pages are the caller's, and usable.
        unsafe {
            // Even pages that were purged are dropped again, in case of a write after free.
            let is_dropped =
                written < span.bytes() && os::zero_lazily(start.add(written), span.bytes() - written);
            start.write_bytes(0, if is_dropped { written } else { unzeroed });
        }
    }

    /// Extends the bin map as far as a span, if that lies in the first chunk and the system allows.
    #[cold]
    pub fn extend_bin_map(&self, span: &Span) {
        let chunk = Chunk::of(span);
        if self.state().oldest.is_some_and(|first| core::ptr::eq(first, chunk)) {
            let pages = chunk.pages_of(span).end;
            self.bin_map.extend(&self.system.lock(), pages + pages / 8);
        }
    }

    pub fn is_solitary(span: &Span) -> bool {
        Chunk::of(span).is_solitary
    }

    /// Whether the system would refuse so many bytes even after getting back all that the pool has.
    #[cold]
    pub fn is_hopeless(&self, bytes: usize) -> bool {
        let reserved = self.state().reserved_pages() * PAGE;
        // SAFETY: nothing knows of the mapping.
        let is_granted = |more| os::map(more).map(|probe| unsafe { os::release(probe, more) }).is_some();
        bytes > reserved && !is_granted(bytes - reserved)
    }

    /// Gives back all free memory, and if address space is short, that too.
    pub fn trim(&self) {
        self.purge_to(0);
        if self.is_starved.get() {
            self.shed();
        }
    }

    /// The system said no, so gives it all the memory and address space that is not in use.
    pub fn make_way(&self) {
        if !self.is_region {
            self.purge_to(0);
            self.shed();
        }
    }

    pub fn longest_free(&self) -> usize {
        let _no_purge = self.system.lock();
        self.state().longest_free()
    }

    pub fn attach(&self) {
        self.state().heaps += 1;
    }

    /// Sets one of its heaps' flags, and counts that heap once. Returns whether the flag was clear.
    pub fn count_readable(&self, flag: &Field<bool>) -> bool {
        let (mut state, was_clear) = (self.state(), !flag.get());
        state.readable_heaps += usize::from(was_clear);
        flag.set(true);
        was_clear
    }

    pub fn has_readable_heaps(&self) -> bool {
        self.state().readable_heaps > 0
    }

    /// Sees off a heap that has given back all its spans.
    pub fn detach(&self, was_readable: bool) {
        let mut state = self.state();
        state.heaps -= 1;
        state.readable_heaps -= usize::from(was_readable);
        let (was_last, reserved) = (state.heaps == 0, state.reserved_pages());
        drop(state);
        if was_readable {
            self.stop_keeping();
            self.purge_surplus(reserved);
        }
        if self.is_region {
            self.purge_to(0);
        } else if was_last && reserved > LEFT_FOR_THE_NEXT_HEAP {
            // No call will come to do it later.
            self.purge_to(LEFT_FOR_THE_NEXT_HEAP);
            self.shed();
        }
    }

    pub fn visit_locks(&self, visit: VisitLock) {
        visit(self.system.raw());
        visit(self.state.raw());
    }

    #[cfg(feature = "harness")]
    pub fn check(&self) {
        self.state().check();
    }
}

impl Drop for Pool {
    /// Gives the address space back, or a region's pages back to their host.
    fn drop(&mut self) {
        let mut state = self.state();
        let records = SpanList::default();
        while let Some(extent) = { state.warm.iter().chain(state.cold.iter()).next() } {
            state.unfile(extent);
            records.push(extent);
        }
        for chunk in state.chunks() {
            page_map::set(chunk.base(), chunk.pages.get(), state.vacant.host.get());
            // SAFETY: no heap is left to use it, and the iterator has read its link.
            unsafe { records::free(NonNull::from(chunk)) };
        }
        records.push(state.vacant);
        iter::from_fn(|| state.take_record().or_else(|| records.pop())).for_each(span::retire_record);
    }
}
