//! What a pair and a takeover share: they own no blocks, and differ only in where each call goes.

use core::ptr::NonNull;

use super::router::{Router, Side};
use crate::abi::status::Error;
use crate::allocator::{Align, Allocator, Origin, Stats};

/// `SECOND` tells whether the call came through one of the `*2` slots.
pub trait Policy: Send + Sync + 'static {
    fn router(&self) -> &Router;

    /// The side that makes new blocks.
    fn maker<const SECOND: bool>(&self) -> Side;

    fn allocate_in<const SECOND: bool>(
        allocator: &dyn Allocator,
        size: usize,
        align: Align,
    ) -> Option<NonNull<u8>>;

    /// # Safety
    /// As for [`Allocator::reallocate`].
    unsafe fn reallocate_in<const SECOND: bool>(
        &self,
        owner: Side,
        block: NonNull<u8>,
        size: usize,
        align: Align,
    ) -> Option<NonNull<u8>>;

    /// # Safety
    /// As for [`Allocator::deallocate`].
    unsafe fn deallocate_in<const SECOND: bool>(&self, owner: Side, block: *mut u8);
}

pub struct Routed<P>(pub P);

// The slow paths are `extern "C"` so that they cannot unwind, which lets a fast path jump to them.
#[expect(improper_ctypes_definitions)]
impl<P: Policy> Routed<P> {
    #[inline(always)]
    fn make<const SECOND: bool>(&self, size: usize, align: Align) -> Option<NonNull<u8>> {
        match self.0.router().heap(self.0.maker::<SECOND>()) {
            Some(heap) => heap.allocate(size, align),
            None => self.make_slow::<SECOND>(size, align),
        }
    }

    #[inline(never)]
    extern "C" fn make_slow<const SECOND: bool>(&self, size: usize, align: Align) -> Option<NonNull<u8>> {
        self.0
            .router()
            .obtain(self.0.maker::<SECOND>(), move |maker| P::allocate_in::<SECOND>(maker, size, align))
    }

    #[inline(never)]
    unsafe extern "C" fn resize<const SECOND: bool>(
        &self,
        block: NonNull<u8>,
        size: usize,
        align: Align,
    ) -> Option<NonNull<u8>> {
        // SAFETY: the caller gives the block up.
        unsafe { self.0.reallocate_in::<SECOND>(self.owner(block.as_ptr()), block, size, align) }
    }

    /// A block most likely belongs to the side that makes them.
    #[inline(always)]
    unsafe fn free<const SECOND: bool>(&self, block: *mut u8) {
        let heap = self.0.router().heap(self.0.maker::<SECOND>());
        // SAFETY: the caller gives the block up.
        unsafe {
            match heap {
                Some(heap) => heap.deallocate_or(block, |block| self.free_slow::<SECOND>(block)),
                None => self.free_slow::<SECOND>(block),
            }
        }
    }

    #[inline(never)]
    unsafe extern "C" fn free_slow<const SECOND: bool>(&self, block: *mut u8) {
        // SAFETY: the caller gives the block up.
        unsafe {
            match self.0.router().quick_owner(block) {
                Some(owner) => self.0.deallocate_in::<SECOND>(owner, block),
                None => self.free_slowest::<SECOND>(block),
            }
        }
    }

    #[inline(never)]
    unsafe extern "C" fn free_slowest<const SECOND: bool>(&self, block: *mut u8) {
        // SAFETY: the caller gives the block up.
        unsafe { self.0.deallocate_in::<SECOND>(self.0.router().owner(block), block) }
    }

    #[inline(always)]
    fn owner(&self, address: *const u8) -> Side {
        self.0.router().quick_owner(address).unwrap_or_else(|| self.0.router().owner(address))
    }
}

// SAFETY: each block is made by one of the two sides, and goes back to that one.
unsafe impl<P: Policy> Allocator for Routed<P> {
    #[inline(always)]
    fn allocate(&self, size: usize, align: Align) -> Option<NonNull<u8>> {
        self.make::<false>(size, align)
    }

    fn allocate_zeroed(&self, size: usize, align: Align) -> Option<NonNull<u8>> {
        self.0.router().allocate_zeroed(self.0.maker::<false>(), size, align)
    }

    #[inline(always)]
    unsafe fn reallocate(&self, block: NonNull<u8>, size: usize, align: Align) -> Option<NonNull<u8>> {
        // SAFETY: the contract is the same.
        unsafe { self.resize::<false>(block, size, align) }
    }

    #[inline(always)]
    unsafe fn deallocate(&self, block: *mut u8) {
        // SAFETY: the contract is the same.
        unsafe { self.free::<false>(block) }
    }

    #[inline(always)]
    fn allocate_second(&self, size: usize, align: Align) -> Option<NonNull<u8>> {
        self.make::<true>(size, align)
    }

    #[inline(always)]
    unsafe fn reallocate_second(&self, block: NonNull<u8>, size: usize, align: Align) -> Option<NonNull<u8>> {
        // SAFETY: the contract is the same.
        unsafe { self.resize::<true>(block, size, align) }
    }

    #[inline(always)]
    unsafe fn deallocate_second(&self, block: *mut u8) {
        // SAFETY: the contract is the same.
        unsafe { self.free::<true>(block) }
    }

    fn inherits(&self) -> bool {
        self.0.router().second_inherits || self.origin().sources().any(Allocator::inherits)
    }

    #[inline(never)]
    fn size_of(&self, block: *const u8) -> usize {
        self.0.router().side(self.owner(block)).size_of(block)
    }

    fn block_of(&self, address: *const u8) -> Option<NonNull<u8>> {
        self.0.router().block_of(address)
    }

    fn owns(&self, address: *const u8) -> bool {
        self.0.router().owns(address)
    }

    fn in_territory(&self, address: *const u8) -> bool {
        self.origin().sources().any(|side| side.in_territory(address))
    }

    fn origin(&self) -> Origin<'_> {
        self.0.router().origin()
    }

    fn stats(&self) -> Stats {
        self.0.router().stats(self.0.maker::<false>())
    }

    /// Its blocks stay live in their owners.
    unsafe fn dispose(&self) -> Result<(), Error> {
        Ok(())
    }
}
