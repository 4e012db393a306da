//! What an address is: whose, in which block, and whether it may be freed.

use core::{iter, ptr};

use super::block::Block;
use super::span::Span;
use super::{Heap, page_map};
use crate::allocator::Allocator;
use crate::base::report::{
    self, VTH_REPORT_DOUBLE_FREE, VTH_REPORT_FOREIGN_POINTER, VTH_REPORT_IN_USE, VTH_REPORT_INTERIOR_POINTER,
};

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

    #[inline(always)]
    pub(super) fn has_small(&self, span: &Span, start: *const u8) -> bool {
        span.heap.get() == self.identity() && span.starts_block(start.addr())
    }

    /// The block that starts at an address, if it is a live small one of this heap and of that span.
    ///
    /// # Safety
    /// If it is one, no other thread uses it.
    #[inline(always)]
    pub(super) unsafe fn live_small(
        &self,
        span: Option<&'static Span>,
        start: *mut u8,
    ) -> Option<(&'static Span, Block)> {
        let span = span.filter(|span| self.has_small(span, start))?;
        // SAFETY: it is a block's start, and the caller's to use.
        Some((span, unsafe { Block::new(start) })).filter(|(_, block)| !block.is_free())
    }

    /// The span of a large block that may be freed, or else a report. For what is no live small block.
    pub(super) fn live_large(&self, start: *mut u8) -> Option<&'static Span> {
        let span = self.span_at(start.addr());
        let problem = match span.zip(span.and_then(|span| span.block_of(start.addr()))) {
            Some((_, block)) if block.as_ptr() != start => VTH_REPORT_INTERIOR_POINTER,
            Some((span, _)) if !span.is_large() => VTH_REPORT_DOUBLE_FREE,
            Some((span, _)) if span.guests.get() > 0 => VTH_REPORT_IN_USE,
            Some((span, _)) => return Some(span),
            None if span.is_none() && self.in_territory(start) => VTH_REPORT_DOUBLE_FREE,
            None => VTH_REPORT_FOREIGN_POINTER,
        };
        report::misuse(problem, self, start);
        None
    }

    #[inline(never)]
    pub(super) extern "C" fn size_of_slow(&self, start: *const u8) -> usize {
        match self.span_at(start.addr()) {
            Some(span) if span.starts_block(start.addr()) => span.block_size.get() as usize,
            Some(span) if span.is_large() && span.base() == start.addr() => span.bytes(),
            _ => 0,
        }
    }
}

/// The owner of the innermost heap that has a block at an address, or null.
pub fn owner_of(address: *const u8) -> *mut () {
    let heap = iter::successors(page_map::get(address.addr()), |span| span.host.get())
        .find(|span| !span.heap.get().is_null() && span.block_of(address.addr()).is_some())
        .map_or(ptr::null_mut(), |span| span.heap.get());
    // SAFETY: a span names a live heap or none. One that is being destroyed is still mapped.
    unsafe { heap.cast::<Heap>().as_ref() }.map_or(ptr::null_mut(), |heap| heap.owner.get())
}
