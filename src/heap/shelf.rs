//! The spans that one thread owns, or a heap's orphans. Its lock guards its lists, and what other threads
//! return to its spans. The owner frees into a span without it.
//!
//! Whichever thread sees that all of a span's blocks are back takes the span off the shelf, so memory is
//! not stranded with an owner that sleeps.

use core::ptr;

use super::block::Block;
use super::class::{Class, PerClass};
use super::span::{FULL, Span, SpanList};
use crate::base::sync::{self, Field, Guard, Lock, RawLock};

#[derive(Default)]
pub struct Shelf {
    lock: Lock<()>,
    /// Spans with a block to give.
    partial: PerClass<SpanList>,
    full: SpanList,
}

/// Who may free into a span without a lock, and the bin that they would try first.
#[derive(Clone, Copy)]
pub struct Owner {
    pub key: usize,
    pub bin: *mut (),
}

impl Owner {
    pub const NONE: Self = Self { key: 0, bin: ptr::null_mut() };
}

/// Blocks of one span, on their way back to it from another thread.
#[derive(Default)]
pub struct Parcel {
    pub span: Field<Option<&'static Span>>,
    first: Field<Option<Block>>,
    last: Field<Option<Block>>,
    count: Field<u32>,
}

impl Parcel {
    #[inline]
    pub fn open(&self, span: &'static Span, block: Block) {
        self.span.set(Some(span));
        self.first.set(Some(block));
        self.last.set(Some(block));
        self.count.set(1);
    }

    #[inline]
    pub fn add(&self, block: Block) {
        block.set_next(self.first.get());
        self.first.set(Some(block));
        self.count.update(|count| count + 1);
    }
}

/// Blocks that a shelf has given out.
pub enum Supply {
    Chain {
        first: Block,
        count: usize,
    },
    /// Carving touches memory, so it is left until the lock is released.
    Uncarved {
        span: &'static Span,
        start: *mut u8,
        count: usize,
    },
}

impl Supply {
    pub fn into_chain(self) -> (Block, usize) {
        match self {
            Self::Chain { first, count } => (first, count),
            Self::Uncarved { span, start, count } => {
                // SAFETY: the shelf counted these blocks as used, so they are this thread's and the span stays.
                let first = unsafe { Block::carve(start, span.block_size.get() as usize, count) };
                span.admit_carved();
                (first, count)
            }
        }
    }
}

impl Shelf {
    #[inline]
    pub fn lock(&self) -> Locked<'_> {
        let guard = self.lock.lock();
        if guard.was_abandoned() {
            self.forget_spans();
        }
        Locked { shelf: self, _guard: guard }
    }

    #[cold]
    fn forget_spans(&self) {
        Class::all().map(|class| &self.partial[class]).chain([&self.full]).for_each(SpanList::forget);
    }

    /// Locks the shelf that a span is on, which may change until then.
    ///
    /// # Safety
    /// The caller holds one of its blocks, so that it stays on some shelf of a live heap.
    pub unsafe fn lock_holder<'a>(span: &Span) -> Locked<'a> {
        loop {
            // SAFETY: a heap's shelves last as long as it does. The load pairs with `place`.
            let shelf = unsafe { &*span.shelf.acquire().cast::<Self>() }.lock();
            if shelf.holds(span) || sync::is_damaged() {
                return shelf;
            }
        }
    }

    /// A hint, since it takes no lock.
    #[inline]
    pub fn may_have(&self, class: Class) -> bool {
        self.partial[class].first().is_some()
    }

    pub fn raw_lock(&self) -> &RawLock {
        self.lock.raw()
    }
}

pub struct Locked<'a> {
    shelf: &'a Shelf,
    _guard: Guard<'a, ()>,
}

impl Locked<'_> {
    #[inline]
    pub fn holds(&self, span: &Span) -> bool {
        ptr::addr_eq(span.shelf.get(), self.shelf) && !sync::is_damaged()
    }

    #[inline]
    fn list_of(&self, span: &Span) -> &SpanList {
        if span.trigger.get() == FULL { &self.shelf.full } else { &self.shelf.partial[span.class.get()] }
    }

    pub fn first_partial(&self, class: Class) -> Option<&'static Span> {
        self.shelf.partial[class].first()
    }

    /// Each span may be moved or removed as it is given, here and in [`Locked::spans`].
    pub fn partial(&self, class: Class) -> impl Iterator<Item = &'static Span> {
        self.shelf.partial[class].iter()
    }

    pub fn spans(&self) -> impl Iterator<Item = &'static Span> {
        self.shelf.full.iter().chain(Class::all().flat_map(|class| self.partial(class)))
    }

    #[inline]
    pub fn place(&self, span: &'static Span, owner: Owner) {
        span.bin.set(owner.bin);
        span.key.set(owner.key);
        span.shelf.publish(ptr::from_ref(self.shelf).cast_mut().cast());
        self.list_of(span).push(span);
    }

    /// The caller is this shelf's thread, or it has none.
    pub fn transfer(&self, span: &'static Span, to: &Locked, owner: Owner) {
        self.list_of(span).remove(span);
        to.place(span, owner);
    }

    #[inline]
    pub fn remove(&self, span: &Span) {
        self.list_of(span).remove(span);
        span.key.set(0);
        span.shelf.set(ptr::null_mut());
    }

    /// Moves every span, in use or not, to a list.
    pub fn clear_into(&self, list: &SpanList) {
        for span in self.spans() {
            self.remove(span);
            list.push(span);
        }
    }

    #[inline]
    fn set_trigger(&self, span: &'static Span, trigger: u32) {
        if (span.trigger.get() == FULL) == (trigger == FULL) {
            return span.trigger.set(trigger);
        }
        self.list_of(span).remove(span);
        span.trigger.set(trigger);
        self.list_of(span).push(span);
    }

    /// For the owner: at most `limit` blocks of a partial span, of which at most `fresh` are newly carved.
    #[inline]
    pub fn supply(&self, span: &'static Span, limit: usize, fresh: usize) -> Supply {
        if let Some(last) = span.returned.get() {
            let first = last.next();
            last.set_next(span.free.get());
            span.free.set(first);
            span.returned.set(None);
            span.used.update(|used| used - span.trigger.get());
        }
        let mut uncarved = span.uncarved();
        let (supply, count) = if let Some(first) = span.free.get() {
            let all = (span.carved.get() - span.used.get()) as usize;
            let count = all.min(limit);
            span.free.set(if count < all { first.cut_after(count) } else { None });
            (Supply::Chain { first, count }, count)
        } else {
            let count = uncarved.min(limit).min(fresh);
            let start = span.start.get().wrapping_add((span.carved.get() * span.block_size.get()) as usize);
            span.carved.update(|carved| carved + count as u32);
            uncarved -= count;
            (Supply::Uncarved { span, start, count }, count)
        };
        span.used.update(|used| used + count as u32);
        self.set_trigger(span, if uncarved == 0 && span.free.get().is_none() { FULL } else { 0 });
        supply
    }

    /// For any thread that finds no other memory: one block that was returned to a span here.
    #[cold]
    pub fn spare_one(&self, class: Class) -> Option<Supply> {
        let (span, last) = self.partial(class).find_map(|span| Some((span, span.returned.get()?)))?;
        let first = last.next()?;
        last.set_next(first.next());
        first.set_next(None);
        span.returned.set(Some(last).filter(|&last| last != first));
        // If the owner frees into it just now, it is taken for full until the next free.
        let has_more =
            span.trigger.get() > 1 || span.uncarved() > 0 || span.used.acquire() < span.carved.get();
        self.set_trigger(span, if has_more { span.trigger.get() - 1 } else { FULL });
        Some(Supply::Chain { first, count: 1 })
    }

    /// Hands a parcel to its span, which is on this shelf. Returns the span if that emptied it.
    #[inline]
    pub fn receive(&self, span: &'static Span, parcel: &Parcel) -> Option<&'static Span> {
        let (first, last) = (parcel.first.get(), parcel.last.get().filter(|_| !sync::is_damaged())?);
        let ring = span.returned.get().unwrap_or(last);
        last.set_next(ring.next());
        ring.set_next(first);
        span.returned.set(Some(ring));
        let before = Some(span.trigger.get()).filter(|&trigger| trigger != FULL).unwrap_or(0);
        self.set_trigger(span, before + parcel.count.get());
        self.remove_if_empty(span)
    }

    /// For the owner, after [`Span::take_back`] asked for it. Returns the span if it is empty.
    #[inline]
    pub fn settle(&self, span: &'static Span) -> Option<&'static Span> {
        // Another thread may have found it empty first. Only the owner could have put it back here.
        if !self.holds(span) {
            return None;
        }
        if span.trigger.get() == FULL {
            self.set_trigger(span, 0);
        }
        self.remove_if_empty(span)
    }

    /// If the owner and another thread free the last two blocks at once, each may miss the other's. The
    /// span then stays until it is used again or swept.
    #[inline]
    pub fn remove_if_empty(&self, span: &'static Span) -> Option<&'static Span> {
        // Pairs with `Span::take_back`, after which the owner writes to the span no more.
        (span.used.acquire() == span.trigger.get()).then(|| {
            self.remove(span);
            span
        })
    }
}
