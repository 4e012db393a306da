//! The record of a run of pages: blocks of one class, one large block, or a free extent.
//!
//! Records lie apart from user memory and are reused only as records, so any thread may read one
//! that the page map led it to, however stale.

use core::ptr::{self, NonNull};

use super::block::Block;
use super::class::Class;
use super::page_map::PAGE;
use crate::base::records;
use crate::base::sync::{self, Field, Lock, VisitLock};

/// The `trigger` of a span with no block to give, which needs attention at the next free.
pub const FULL: u32 = u32::MAX;

/// More than any span of small blocks, and little enough for the arithmetic in `starts_block` to be exact.
const NEAR: u64 = 1 << 30;

/// The fields that a free needs come first, and fill one cache line.
#[derive(Default)]
#[repr(C, align(64))]
pub struct Span {
    /// Stands for the heap, the owning thread and `bin` at once, or is 0. Written under the shelf's lock.
    pub key: Field<usize>,
    /// Null for memory that is free.
    pub heap: Field<*mut ()>,
    /// Where its first block starts, which is in its first page.
    pub start: Field<*mut u8>,
    reciprocal: Field<u64>,
    /// The owning thread's bin for this class.
    pub bin: Field<*mut ()>,
    /// Written by the owning thread, or under the shelf's lock if there is none. So is `used`.
    pub free: Field<Option<Block>>,
    /// See [`Span::starts_block`]. 0 unless it has small blocks.
    bound: Field<u32>,
    /// The size of its small blocks, or 0.
    pub block_size: Field<u32>,
    /// Carved blocks that are not in `free`.
    pub used: Field<u32>,
    /// When `used` falls to this, its shelf must know. It is `FULL`, or the length of `returned`.
    pub trigger: Field<u32>,

    /// The last block of a ring of those that other threads freed. Under the shelf's lock.
    pub returned: Field<Option<Block>>,
    pub shelf: Field<*mut ()>,
    pub chunk: Field<*mut ()>,
    /// The large block of another heap in which this span's region lies.
    pub host: Field<Option<&'static Span>>,
    previous: Field<Option<&'static Span>>,
    next: Field<Option<&'static Span>>,
    pub pages: Field<u32>,
    /// Blocks cut from it so far, from its start.
    pub carved: Field<u32>,
    /// For a large block: how many regions lie in it.
    pub guests: Field<u32>,
    pub class: Field<Class>,
    pub is_extent: Field<bool>,
    pub in_region: Field<bool>,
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

    /// Whether one of its carved small blocks starts at an address.
    ///
    /// The offset of block `n`, times the reciprocal, wraps round to `n` times the reciprocal's rounding
    /// error, while any other offset gives at least the reciprocal. So one comparison makes both tests.
    #[inline(always)]
    pub fn starts_block(&self, address: usize) -> bool {
        let offset = address.wrapping_sub(self.start.get().addr()) as u64;
        offset < NEAR && offset.wrapping_mul(self.reciprocal.get()) < self.bound.get().into()
    }

    pub fn is_large(&self) -> bool {
        self.block_size.get() == 0
    }

    /// The start of the block that holds an address, if it has one.
    pub fn block_of(&self, address: usize) -> Option<NonNull<u8>> {
        let start = self.start.get();
        let offset = address.checked_sub(start.addr()).filter(|&offset| offset < self.bytes())?;
        if self.is_large() {
            return NonNull::new(start);
        }
        let shape = self.class.get().shape();
        let block = start.wrapping_add(shape.blocks_in(offset) * shape.size);
        NonNull::new(block).filter(|_| self.starts_block(block.addr()))
    }

    /// Sets up fresh pages for small blocks, with none carved yet.
    pub fn format(&self, class: Class) {
        self.start.update(|start| start.wrapping_add(class.stagger(start.addr(), self.bytes())));
        self.class.set(class);
        self.block_size.set(class.size() as u32);
        self.reciprocal.set(class.shape().reciprocal);
        self.free.set(None);
        self.returned.set(None);
        self.used.set(0);
        self.carved.set(0);
        self.trigger.set(0);
    }

    pub fn uncarved(&self) -> usize {
        self.class.get().shape().blocks_in(self.end() - self.start.get().addr()) - self.carved.get() as usize
    }

    /// Lets [`Span::starts_block`] know of all that has been carved.
    pub fn admit_carved(&self) {
        let error = self.reciprocal.get().wrapping_mul(self.block_size.get().into());
        self.bound.set(self.carved.get() * error as u32);
    }

    /// Makes it no heap's, so that every check fails.
    pub fn disown(&self) {
        self.heap.set(ptr::null_mut());
        self.start.update(|start| start.with_addr(self.base()));
        self.bound.set(0);
        self.block_size.set(0);
    }

    /// The owning thread's free. Returns whether the shelf must now settle the span, which by then another
    /// thread may have done.
    #[inline(always)]
    pub fn take_back(&self, block: Block) -> bool {
        block.set_next(self.free.get());
        self.free.publish(Some(block)); // a forked child must not see the block before its link
        let used = self.used.get() - 1;
        self.used.publish(used); // pairs with the shelf's test for an empty span
        used <= self.trigger.get()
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

    /// Empties it without following a link.
    pub fn forget(&self) {
        self.0.set(None);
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
            let (span, size) = (Span::default(), class.size());
            span.start.set(ptr::without_provenance_mut(PAGE));
            span.pages.set(class.shape().busy_pages as u32);
            span.format(class);
            let carved = span.uncarved().div_ceil(2);
            span.carved.set(carved as u32);
            span.admit_carved();
            let start = span.start.get().addr();
            let aliases = (31..64).flat_map(|bit| [start + (1 << bit), (start + 1).wrapping_sub(1 << bit)]);
            for address in (span.base()..span.end()).chain(aliases) {
                let index =
                    address.checked_sub(start).map(|offset| offset / size).filter(|&index| index < carved);
                let expected = index.map(|index| start + index * size);
                assert_eq!(span.block_of(address).map(|block| block.addr().get()), expected);
                assert_eq!(span.starts_block(address), expected == Some(address));
            }
        }
    }
}
