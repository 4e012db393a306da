//! Reallocation: when a block stays, and where it goes when it moves.

use core::ptr::NonNull;

use super::large::Purpose;
use super::page_map::PAGE;
use super::pool::{GIANT, Pool};
use super::span::Span;
use super::{Heap, class, class_for};
use crate::allocator::{Align, Allocator};
use crate::os;

/// Whether a small block is large enough for a size, and not so large that moving would be worth it. What
/// `copy` has just chosen for a growing block always suits.
#[inline(always)]
fn suits(usable: usize, size: usize) -> bool {
    size <= usable && usable <= 2 * size + size / 2 + 160
}

fn is_blank(page: &[u64; PAGE / 8]) -> bool {
    page.iter().fold(0, |bits, word| bits | word) == 0
}

impl Heap {
    /// # Safety
    /// As for [`Allocator::reallocate`].
    #[inline(always)]
    pub(super) unsafe fn reallocate_fast(
        &self,
        old: NonNull<u8>,
        size: usize,
        align: Align,
    ) -> Option<NonNull<u8>> {
        // SAFETY: the caller gives the block up.
        unsafe {
            match self.with_own_block(old.as_ptr(), |bin, _| Some(bin.block_size())) {
                Some(usable) => self.reallocate_small(old, size, align, usable),
                None => self.reallocate_slow(old, size, align),
            }
        }
    }

    /// # Safety
    /// As for [`Allocator::reallocate`].
    #[inline(never)]
    pub(super) unsafe extern "C" fn reallocate_slow(
        &self,
        old: NonNull<u8>,
        size: usize,
        align: Align,
    ) -> Option<NonNull<u8>> {
        // SAFETY: the caller gives the block up.
        unsafe {
            match self.live_block(old.as_ptr())? {
                (span, Some(_)) => self.reallocate_small(old, size, align, span.block_size.get()),
                (span, None) => self.reallocate_large(span, old, size, align),
            }
        }
    }

    /// # Safety
    /// The block is a live small one of this size, which the caller gives up.
    #[inline(always)]
    unsafe fn reallocate_small(
        &self,
        old: NonNull<u8>,
        size: usize,
        align: Align,
        usable: usize,
    ) -> Option<NonNull<u8>> {
        if suits(usable, size) && align.fits(old) {
            Some(old)
        } else {
            // SAFETY: the contract is the same.
            unsafe { self.move_small(old, size, align, usable) }
        }
    }

    /// # Safety
    /// As for [`Heap::reallocate_small`].
    #[inline(never)]
    pub(super) unsafe extern "C" fn move_small(
        &self,
        old: NonNull<u8>,
        size: usize,
        align: Align,
        usable: usize,
    ) -> Option<NonNull<u8>> {
        // SAFETY: the caller gives the block up.
        let moved = self.copy(old, usable, size, align).inspect(|_| unsafe { self.deallocate(old.as_ptr()) });
        // Shrinking must work in a heap that is full.
        moved.or((size <= usable && align.fits(old)).then_some(old))
    }

    fn reallocate_large(
        &self,
        span: &'static Span,
        old: NonNull<u8>,
        size: usize,
        align: Align,
    ) -> Option<NonNull<u8>> {
        let usable = span.block_size.get();
        let in_place = || {
            (align.fits(old) && (self.resize_large(span, size).is_some() || size <= usable)).then_some(old)
        };
        let moved = || self.copy(old, usable, size, align).inspect(|_| self.free_large(span));
        let becomes_small = size <= class::LARGEST / 4 && class_for(size, align).is_some()
            || size <= GIANT / 4 && Pool::is_solitary(span);
        // A move that fails has emptied the bins, which may have made room.
        (!becomes_small).then(in_place).flatten().or_else(moved).or_else(in_place)
    }

    /// A new block with an old one's contents. What grew once is likely to grow again, so it gets room to.
    #[inline(always)]
    fn copy(&self, old: NonNull<u8>, usable: usize, size: usize, align: Align) -> Option<NonNull<u8>> {
        let grows = size > usable;
        let new = match class_for(size, align) {
            Some(_) if grows && self.budget.is_unlimited() => {
                self.allocate(size.max((2 * usable + 64).min(class::LARGEST)), align)
            }
            None if grows => return self.copy_to_larger(old, usable, size, align),
            _ => self.allocate(size, align),
        }?;
        // SAFETY: they are two live blocks, and each is at least this long.
        unsafe { old.copy_to_nonoverlapping(new, usable.min(size)) };
        Some(new)
    }

    /// As [`Heap::copy`], to a large block. Pages that the program never touched stay that way.
    #[inline(never)]
    fn copy_to_larger(
        &self,
        old: NonNull<u8>,
        usable: usize,
        size: usize,
        align: Align,
    ) -> Option<NonNull<u8>> {
        let is_sparse =
            usable > class::LARGEST && self.source.region.is_none() && !os::is_mostly_resident(old, usable);
        let new = self.allocate_large_for(Purpose::Growing { old_size: usable, is_sparse }, size, align)?;
        // SAFETY: they are two live blocks, and each is at least this long. If sparse, both are whole pages,
        // of mapped memory, which holds some value whether or not the program wrote one.
        unsafe {
            if is_sparse && os::zero_lazily(new, usable) {
                for at in (0..usable).step_by(PAGE).filter(|&at| !is_blank(old.add(at).cast().as_ref())) {
                    old.add(at).copy_to_nonoverlapping(new.add(at), PAGE);
                }
                // Reading has mapped its pages, which would make them look used.
                os::discard(old, usable);
            } else {
                old.copy_to_nonoverlapping(new, usable);
            }
        }
        Some(new)
    }
}
