//! What an address is: whose, in which block, and whether it may be freed.

use core::{iter, ptr};

use super::bin::Bin;
use super::block::{Block, Link};
use super::class::Class;
use super::span::Span;
use super::{Heap, page_map};
use crate::allocator::Allocator;
use crate::base::report::{
    self, VTH_REPORT_DOUBLE_FREE, VTH_REPORT_FOREIGN_POINTER, VTH_REPORT_IN_USE, VTH_REPORT_INTERIOR_POINTER,
};
use crate::os;

impl Heap {
    /// Its span at an address, looking through any regions that lie inside it.
    #[inline]
    pub(super) fn span_at(&self, address: usize) -> Option<&'static Span> {
        let mut span = page_map::get(address)?;
        while span.heap.get() != self.identity() {
            span = span.host.get()?;
        }
        Some(span)
    }

    /// Runs `then` on the bin for a small block that starts at an address, if it is in one of this thread's spans.
    #[inline(always)]
    pub(super) fn with_own_bin<T>(
        &self,
        start: *const u8,
        then: impl FnOnce(&Bin) -> Option<T>,
    ) -> Option<T> {
        self.bin_map.with_bin(start.addr(), || self.key_of(os::thread_id()), then)
    }

    /// A quick test that most of this thread's small blocks pass, and nothing that is not this heap's.
    #[inline(always)]
    pub fn plainly_owns(&self, start: *const u8) -> bool {
        self.with_own_bin(start, |_| Some(())).is_some()
    }

    /// As [`Heap::with_own_bin`], if the block is plainly live.
    ///
    /// # Safety
    /// If a block starts there, no other thread uses it.
    #[inline(always)]
    pub(super) unsafe fn with_own_block<T>(
        &self,
        start: *mut u8,
        then: impl FnOnce(&Bin, Block) -> Option<T>,
    ) -> Option<T> {
        self.with_own_bin(start, |bin| {
            // SAFETY: it is a block's start, and the caller's to use.
            let block = unsafe { Block::new(start) };
            if block.marked_link().is_some() { None } else { then(bin, block) }
        })
    }

    #[inline(always)]
    fn small_span_of(&self, start: usize) -> Option<&'static Span> {
        page_map::get(start)
            .filter(|span| span.heap.get() == self.identity() && span.grid().has_block_at(start))
    }

    /// The small block of this heap that starts at an address, live or free.
    ///
    /// # Safety
    /// As for [`Heap::with_own_block`].
    #[inline(always)]
    pub(super) unsafe fn small_block_at(&self, start: *mut u8) -> Option<(&'static Span, Block)> {
        // SAFETY: as in `with_own_block`.
        Some((self.small_span_of(start.addr())?, unsafe { Block::new(start) }))
    }

    /// The span of a block that may be freed, and the block itself if it is small. Anything else but null is
    /// reported.
    ///
    /// # Safety
    /// As for [`Heap::with_own_block`].
    pub(super) unsafe fn live_block(&self, start: *mut u8) -> Option<(&'static Span, Option<Block>)> {
        let span = self.span_at(start.addr());
        // SAFETY: the contract is the same.
        let problem = match (unsafe { self.small_block_at(start) }, span) {
            (Some((span, block)), _) if !self.is_free(span, block) => return Some((span, Some(block))),
            (Some(_), _) => VTH_REPORT_DOUBLE_FREE,
            (_, Some(span)) => match span.block_of(start.addr()) {
                Some(block) if block.as_ptr() != start => VTH_REPORT_INTERIOR_POINTER,
                Some(_) if span.regions.get() > 0 => VTH_REPORT_IN_USE,
                Some(_) if span.is_large.get() => return Some((span, None)),
                _ => VTH_REPORT_FOREIGN_POINTER,
            },
            _ if start.is_null() => return None,
            _ if self.in_territory(start) => VTH_REPORT_DOUBLE_FREE,
            _ => VTH_REPORT_FOREIGN_POINTER,
        };
        report::misuse(problem, self, start);
        self.report_damage();
        None
    }

    pub(super) fn could_link_to(&self, address: usize, class: Class) -> bool {
        address == Link::END.address()
            || self.small_span_of(address).is_some_and(|span| span.class.get() == class)
    }

    /// A mark is only a suspicion, since a live block may hold any bytes. The proof is to send every free block
    /// back to its span, and look there.
    fn is_free(&self, span: &Span, block: Block) -> bool {
        let class = span.class.get();
        // Another thread that is moving a free block may have given up the one that it linked to.
        let is_suspect = |link| {
            self.could_link_to(link, class) || block.marked_link() != Some(link) || span.heap.get().is_null()
        };
        block.marked_link().is_some_and(is_suspect)
            && self.with_all_returned(|| {
                let Some(span) = self.small_span_of(block.address()) else { return true };
                let mut free = span.free();
                iter::from_fn(|| self.pop(&mut free, class)).any(|free| free == block)
                    || self.is_known_damaged(block.start())
            })
    }

    #[inline(never)]
    pub(super) extern "C" fn size_of_slow(&self, start: *const u8) -> usize {
        let starts_here = |span: &&Span| match span.is_large.get() {
            true => span.start.get().addr() == start.addr(),
            false => span.grid().has_block_at(start.addr()),
        };
        self.span_at(start.addr()).filter(starts_here).map_or(0, |span| span.block_size.get())
    }
}

/// The owner of the innermost heap that has a block at an address, or null.
pub fn owner_of(address: *const u8) -> *mut () {
    iter::successors(page_map::get(address.addr()), |span| span.host.get())
        .find(|span| !span.heap.acquire().is_null() && span.block_of(address.addr()).is_some()) // pairs with `stamp`
        .map_or(ptr::null_mut(), |span| span.handle.get())
}

/// Whether an address is in the territory of any heap at all.
#[inline(always)]
pub fn is_heap_memory(address: *const u8) -> bool {
    page_map::get(address.addr()).is_some()
}
