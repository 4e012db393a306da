//! The record of a run of pages: blocks of one class, one large block, or a free extent.
//!
//! Records lie apart from user memory and are reused only as records, so any thread may read one
//! that the page map led it to, however stale.

use core::ops::Range;
use core::ptr::{self, NonNull};

use super::bin::Bin;
use super::block::{Chain, Link};
use super::class::Class;
use super::page_map::PAGE;
use crate::base::records;
use crate::base::sync::{self, Field, Lock, VisitLock};

/// Where a span's carved blocks start.
#[derive(Clone, Copy)]
pub struct Grid {
    pub reciprocal: u64,
    /// The low half of the first block's address, negated.
    pub minus_start: u32,
    /// The number of blocks, times the reciprocal's rounding error.
    pub bound: u32,
}

impl Grid {
    /// For an address in the span's pages.
    ///
    /// The offset of block `n`, times the reciprocal, wraps round to `n` times the reciprocal's rounding
    /// error, while any other offset gives at least the reciprocal. So one comparison makes both tests.
    #[inline(always)]
    pub fn has_block_at(self, address: usize) -> bool {
        u64::from(self.minus_start.wrapping_add(address as u32)).wrapping_mul(self.reciprocal)
            < self.bound.into()
    }
}

/// A thread's bin for one span. It catches a mass of frees without mixing blocks of different spans.
#[derive(Default)]
#[repr(C)]
pub struct SpanBin {
    pub bin: Bin,
    /// The block that went in first.
    pub last: Field<*mut u8>,
    pub next_spare: Field<Option<&'static SpanBin>>,
}

/// Other threads' frees read its first cache line, which seldom changes.
#[derive(Default)]
#[repr(C, align(64))]
pub struct Span {
    /// Null for memory that is free.
    pub heap: Field<*mut ()>,
    /// What `owner_of` answers. It is here so that a query need not read a heap, which may be ending.
    pub handle: Field<*mut ()>,
    /// Where its first block starts, which is in its first page.
    pub start: Field<*mut u8>,
    /// The usable bytes of each block.
    pub block_size: Field<usize>,
    /// The span lists that it is in, whose lock guards the fields of the second cache line.
    pub lists: Field<*mut ()>,
    reciprocal: Field<u64>,
    /// 0 unless it has small blocks.
    bound: Field<u32>,
    pub pages: Field<u32>,
    pub class: Field<Class>,
    pub is_large: Field<bool>,
    pub is_extent: Field<bool>,
    pub in_region: Field<bool>,
    /// For a large block: how many regions lie in it.
    pub regions: Field<u32>,

    free: Field<Link>,
    free_count: Field<u32>,
    /// Blocks cut from it so far, from its start.
    carved: Field<u32>,
    /// Blocks that have yet to be cut.
    uncarved: Field<u32>,
    /// For an extent: how many of its pages still cost memory.
    pub dirty_pages: Field<u32>,
    pub bin: Field<Option<&'static SpanBin>>,
    pub chunk: Field<*mut ()>,
    /// The large block of another heap in which this span's region lies.
    pub host: Field<Option<&'static Span>>,
    previous: Field<Option<&'static Span>>,
    pub(super) next: Field<Option<&'static Span>>,
}

static_assertions::const_assert_eq!(size_of::<Span>(), 128);

impl Span {
    /// The address of its first page.
    #[inline]
    pub fn base(&self) -> usize {
        self.start.get().addr() / PAGE * PAGE
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        self.pages.get() as usize * PAGE
    }

    #[inline]
    pub fn end(&self) -> usize {
        self.base() + self.bytes()
    }

    #[inline(always)]
    pub fn grid(&self) -> Grid {
        Grid {
            reciprocal: self.reciprocal.get(),
            minus_start: self.start.get().addr().wrapping_neg() as u32,
            bound: self.bound.get(),
        }
    }

    /// The start of the block that holds an address, if it has one.
    pub fn block_of(&self, address: usize) -> Option<NonNull<u8>> {
        let start = self.start.get();
        let offset = address.checked_sub(start.addr()).filter(|&offset| offset < self.bytes())?;
        if self.is_large.get() {
            return NonNull::new(start).filter(|_| offset < self.block_size.get());
        }
        let shape = self.class.get().shape();
        let block = start.wrapping_add(shape.blocks_in(offset) * shape.size);
        NonNull::new(block).filter(|_| self.grid().has_block_at(block.addr()))
    }

    /// Sets up fresh pages for small blocks, with none carved yet.
    pub fn format(&self, class: Class) {
        debug_assert!(self.heap.get().is_null() && !self.is_extent.get() && self.bytes() >= class.size());
        self.start.update(|start| start.wrapping_add(class.stagger(start.addr(), self.bytes())));
        self.class.set(class);
        self.block_size.set(class.size());
        self.reciprocal.set(class.shape().reciprocal);
        self.set_free(Chain::EMPTY);
        self.carved.set(0);
        self.uncarved.set(class.shape().blocks_in(self.end() - self.start.get().addr()) as u32);
        self.bin.set(None);
    }

    /// The addresses of the blocks that have been carved.
    #[inline]
    pub fn carved(&self) -> Range<usize> {
        let start = self.start.get().addr();
        start..start + self.carved.get() as usize * self.block_size.get()
    }

    /// Cuts up to `most` blocks that were never used. It must have one.
    #[inline]
    pub fn carve(&self, most: usize) -> Chain {
        let (count, size) = (self.uncarved.get().min(most as u32), self.block_size.get());
        assert!(count > 0);
        // SAFETY: the blocks lie in its pages, past all that have been handed out.
        let chain =
            unsafe { Chain::carve(self.start.get().with_addr(self.carved().end), size, count as usize) };
        self.carved.update(|carved| carved + count);
        self.uncarved.update(|uncarved| uncarved - count);
        self.bound.set(self.carved.get() * self.reciprocal.get().wrapping_mul(size as u64) as u32);
        chain
    }

    /// The blocks that have come back to it, besides those in its bin.
    #[inline]
    pub fn free(&self) -> Chain {
        Chain { first: self.free.get(), count: self.free_count.get() as usize }
    }

    #[inline]
    pub fn set_free(&self, chain: Chain) {
        self.free.set(chain.first);
        self.free_count.set(chain.count as u32);
    }

    #[inline]
    pub fn has_room(&self) -> bool {
        self.free_count.get() > 0 || self.uncarved.get() > 0
    }

    /// How many of its blocks are live, or in some bin.
    #[inline]
    pub fn blocks_out(&self) -> usize {
        self.carved.get().saturating_sub(self.free_count.get()) as usize
    }

    /// Makes it no heap's, so that every check fails.
    #[inline]
    pub fn disown(&self) {
        self.heap.set(ptr::null_mut());
        self.start.update(|start| start.with_addr(self.base()));
        self.bound.set(0);
        self.is_large.set(false);
    }
}

/// Spans linked through their records. A span is in one list at most.
#[derive(Default)]
pub struct SpanList(Field<Option<&'static Span>>);

impl SpanList {
    #[inline]
    pub fn first(&self) -> Option<&'static Span> {
        self.0.get()
    }

    /// The span last given may be removed as it goes.
    pub fn iter(&self) -> impl Iterator<Item = &'static Span> + use<> {
        core::iter::successors(self.first(), |span| span.next.get())
    }

    #[inline]
    pub fn push(&self, span: &'static Span) {
        span.previous.set(None);
        span.next.set(self.first());
        self.first().inspect(|first| first.previous.set(Some(span)));
        self.0.set(Some(span));
    }

    #[inline]
    pub fn remove(&self, span: &Span) {
        span.previous.get().map_or(&self.0, |previous| &previous.next).set(span.next.get());
        span.next.get().inspect(|next| next.previous.set(span.previous.get()));
    }

    #[inline]
    pub fn pop(&self) -> Option<&'static Span> {
        self.first().inspect(|span| self.remove(span))
    }
}

/// Records that no pool holds.
static RETIRED: Lock<Option<SpanList>> = Lock::new(None);

/// A disowned record that is no extent.
pub fn new_record() -> Option<&'static Span> {
    let retired = RETIRED.lock().as_ref().filter(|_| !sync::is_damaged()).and_then(SpanList::pop);
    // SAFETY: the record is never freed, and `records` outlasts every heap.
    retired.or_else(|| records::new(Span::default).map(|span| unsafe { span.as_ref() }))
}

pub fn retire_record(span: &'static Span) {
    RETIRED.lock().get_or_insert_default().push(span);
}

pub fn forget_records() {
    *RETIRED.lock() = None;
}

pub fn visit_locks(visit: VisitLock) {
    visit(RETIRED.raw());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_multiplication_finds_exactly_the_carved_blocks() {
        for class in Class::all() {
            let (span, size, pages) = (Span::default(), class.size(), class.shape().busy_pages);
            let mut memory = vec![0u8; (pages + 1) * PAGE];
            span.start.set(memory.as_mut_ptr().map_addr(|start| start.next_multiple_of(PAGE)));
            span.pages.set(pages as u32);
            span.format(class);
            let carved = span.carve(pages * PAGE / size / 2 + 1).iter().count();
            let start = span.start.get().addr();
            for address in span.base()..span.end() {
                let index =
                    address.checked_sub(start).map(|offset| offset / size).filter(|&index| index < carved);
                let expected = index.map(|index| start + index * size);
                assert_eq!(span.block_of(address).map(|block| block.addr().get()), expected);
                assert_eq!(span.grid().has_block_at(address), expected == Some(address));
            }
        }
    }
}
