//! Blocks that are too large or too aligned for a class. Each is a span to itself, which grows and shrinks
//! in place where it can.

use core::ptr::NonNull;

use super::Heap;
use super::budget::Shortage;
use super::page_map::PAGE;
use super::pool::{Density, GIANT, Request};
use super::span::{Span, SpanList};
use super::thread::Amount;
use crate::allocator::Align;
use crate::base::sync;
use crate::os;

/// A larger request is refused at once.
pub const LARGEST_REQUEST: usize = 1 << 38;

#[derive(Default)]
pub struct LargeBlocks {
    pub spans: SpanList,
    pub live: Amount,
    /// How many regions lie in them.
    pub regions: u32,
}

/// What a new large block is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Plain,
    Zeroed,
    /// It replaces one that outgrew its place.
    Growing {
        old_size: usize,
        /// Whether the program has left most of that one untouched.
        is_sparse: bool,
    },
}

/// The bytes that a growing block holds past its end. One that grows by a factor gets its next step, which halves
/// the copying. One that grows by small steps would be copied again and again, so it gets its size again.
fn room_to_grow(old: usize, new: usize) -> usize {
    if new < old + old / 3 { new } else { new.min(new * (new - old) / old + PAGE) }
}

impl Heap {
    /// The usable size for a request, if that is not hopeless.
    fn large_size(&self, size: usize) -> Option<usize> {
        (size <= LARGEST_REQUEST)
            .then(|| size.max(1).next_multiple_of(PAGE))
            .filter(|&size| size <= self.budget.limit)
    }

    #[inline(never)]
    pub(super) extern "C" fn allocate_large(&self, size: usize, align: Align) -> Option<NonNull<u8>> {
        self.allocate_large_for(Purpose::Plain, size, align)
    }

    pub(super) fn allocate_large_for(
        &self,
        purpose: Purpose,
        size: usize,
        align: Align,
    ) -> Option<NonNull<u8>> {
        let size = self.large_size(size)?;
        let (held, is_sparse) = match purpose {
            Purpose::Plain => (0, false),
            Purpose::Zeroed => (0, size > GIANT),
            Purpose::Growing { is_sparse, .. } if size > GIANT || self.source.region.is_some() => {
                (0, is_sparse)
            }
            Purpose::Growing { old_size, is_sparse } => (room_to_grow(old_size, size), is_sparse),
        };
        let density = if is_sparse || align.bytes() > size { Density::Sparse } else { Density::Unknown };
        let take = |bytes: usize| {
            let request = Request { pages: bytes.div_ceil(PAGE), align: align.bytes(), density };
            match self.take_span(request)? {
                // Faulting in what is used of it costs less than clearing it all.
                (span, unzeroed) if purpose == Purpose::Zeroed && unzeroed > GIANT => {
                    self.source.pool().give_back_purged([span]);
                    self.take_span(request)
                }
                taken => Some(taken),
            }
        };
        let (span, unzeroed) = self.persevere(|| {
            self.budget.charge(size, 1)?;
            let taken = (held > 0).then(|| take(size + held)).flatten().or_else(|| take(size));
            let shortage =
                || if self.source.pool().is_hopeless(size) { Shortage::Hopeless } else { Shortage::Memory };
            taken.ok_or_else(shortage).inspect_err(|_| self.budget.refund(size))
        })?;
        if purpose == Purpose::Zeroed {
            self.source.pool().zero(span, unzeroed);
        }
        span.lists.set(core::ptr::null_mut());
        self.enlist_large(span, size);
        if self.watch.is_on() {
            self.note_large(span);
        }
        NonNull::new(span.start.get())
    }

    /// Makes a span a live block of this size.
    #[inline(always)]
    pub(super) fn enlist_large(&self, span: &'static Span, size: usize) {
        span.block_size.set(size);
        span.is_large.set(true);
        self.stamp(span);
        let mut large = self.large.lock();
        large.spans.push(span);
        large.live += Amount::of(1, size);
        let total = large.live.bytes;
        drop(large);
        // In case the heap became readable while the block was in no list.
        self.guard(span);
        self.note_large_bytes(total);
        self.note_growth();
    }

    pub(super) fn free_large(&self, span: &'static Span) {
        debug_assert!(span.is_large.get() && span.heap.get() == self.identity());
        if self.watch.is_on() {
            self.forget_large(span, span.block_size.get());
        }
        let (mut large, size, pages) = (self.large.lock(), span.block_size.get(), span.pages.get() as usize);
        if !sync::is_damaged() {
            large.spans.remove(span);
        }
        large.live -= Amount::of(1, size);
        drop(large);
        self.budget.refund(size);
        if self.is_guarded(span) {
            return self.quarantine(span);
        }
        self.source.pool().give_back([span]);
        self.source.pool().purge_surplus(pages);
        self.tick(os::milliseconds());
    }

    /// Changes a block's size without moving it, if that can be done.
    pub(super) fn resize_large(&self, span: &'static Span, size: usize) -> Option<()> {
        let (pool, before, after) = (self.source.pool(), span.block_size.get(), self.large_size(size)?);
        if self.is_guarded(span) {
            return None;
        } else if after < before {
            let freed = span.bytes() - after;
            pool.shorten(span, after / PAGE)?;
            self.budget.refund(before - after);
            pool.purge_surplus(freed / PAGE);
        } else if after > before {
            self.budget.charge(after - before, 1).ok()?;
            let (pages, density) = (span.pages.get() as usize, self.allowed(Density::Unknown));
            let is_long_enough = after <= span.bytes()
                || pool.extend(span, after / PAGE, density).is_some()
                    && (self.guard(span) || pool.shorten(span, pages).is_none());
            if !is_long_enough {
                self.budget.refund(after - before);
                return None;
            }
        }
        span.block_size.set(after);
        let mut large = self.large.lock();
        large.live.bytes += after as isize - before as isize;
        let total = large.live.bytes;
        drop(large);
        self.note_large_bytes(total);
        if self.watch.is_on() && after != before {
            self.forget_large(span, before);
            self.note_large(span);
        }
        Some(())
    }

    /// Notes that regions now lie in one of its large blocks, or no longer do.
    pub(super) fn count_regions(&self, host: &Span, change: i32) {
        let mut large = self.large.lock();
        host.regions.update(|regions| regions.wrapping_add_signed(change));
        large.regions = large.regions.wrapping_add_signed(change);
    }
}
