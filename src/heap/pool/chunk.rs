//! One stretch of a pool's address space.

use core::cell::{Cell, RefCell};
use core::ops::Range;
use core::ptr::NonNull;

use super::bitmap::Bitmaps;
use crate::base::records;
use crate::heap::area::Area;
use crate::heap::page_map::{self, PAGE};
use crate::heap::span::Span;

/// Its length and links change under both of its pool's locks, so either is enough to read them. Its bitmaps
/// are used under the state's lock, and its area under the system lock.
pub struct Chunk {
    start: NonNull<u8>,
    pub pages: Cell<usize>,
    /// `None` for a user's region. Otherwise it has one more page, for a host that reads past a block.
    pub area: Option<Area>,
    /// Whether it is for one giant block at a time, which can then grow without moving.
    pub is_solitary: bool,
    pub newer: Cell<Option<&'static Chunk>>,
    pub bitmaps: RefCell<Bitmaps>,
}

impl Chunk {
    /// A chunk of no pages yet, with the page map and bitmaps ready for `pages`.
    pub fn new(
        start: NonNull<u8>,
        area: Option<Area>,
        pages: usize,
        is_solitary: bool,
    ) -> Option<&'static Self> {
        page_map::cover(start.addr().get(), pages)?;
        let bitmaps = RefCell::new(Bitmaps::new(pages + 1)?);
        let chunk = Self { start, pages: Cell::new(0), area, is_solitary, newer: Cell::new(None), bitmaps };
        // SAFETY: the record lasts until its pool is dropped.
        records::new(|| chunk).map(|chunk| unsafe { chunk.as_ref() })
    }

    /// The chunk of a span or extent that its pool has made.
    #[inline]
    pub fn of(span: &Span) -> &'static Self {
        // SAFETY: the pool stored it there, and a chunk outlasts its spans.
        unsafe { &*span.chunk.get().cast() }
    }

    #[inline]
    pub fn base(&self) -> usize {
        self.start.addr().get()
    }

    #[inline]
    pub fn end(&self) -> usize {
        self.base() + self.pages.get() * PAGE
    }

    #[inline]
    pub fn page(&self, index: usize) -> NonNull<u8> {
        self.start.map_addr(|start| start.saturating_add(index * PAGE))
    }

    #[inline]
    pub fn pages_at(&self, addresses: Range<usize>) -> Range<usize> {
        addresses.start.saturating_sub(self.base()) / PAGE..(addresses.end - self.base()) / PAGE
    }

    #[inline]
    pub fn pages_of(&self, span: &Span) -> Range<usize> {
        self.pages_at(span.base()..span.end())
    }

    /// Its free extent that has its first or last page at this address.
    #[inline]
    pub fn extent_at(&self, address: usize) -> Option<&'static Span> {
        // The chunk is compared because a region inside a large block has extents too.
        let is_own = |span: &&Span| span.is_extent.get() && core::ptr::addr_eq(span.chunk.get(), self);
        page_map::get(address).filter(is_own)
    }

    /// The free extent at its end.
    pub fn tail(&self) -> Option<&'static Span> {
        self.extent_at(self.end() - PAGE)
    }

    pub fn free_at_end(&self) -> usize {
        self.tail().map_or(0, |tail| tail.pages.get() as usize)
    }
}
