//! Two allocators as one: the `*2` slots allocate from the second.

use core::ptr::NonNull;

use super::routed::{Policy, Routed};
use super::router::{Router, Side};
use crate::abi::status::Error;
use crate::allocator::{Align, Allocator};
use crate::handle::Handle;

pub struct Pair(Router);

impl Pair {
    pub fn routed(first: Handle, second: Handle) -> Result<Routed<Self>, Error> {
        Ok(Routed(Self(Router::new(first, second, false)?)))
    }
}

/// Each side is called through its first set of slots alone, so a block goes back the way that it came.
impl Policy for Pair {
    #[inline(always)]
    fn router(&self) -> &Router {
        &self.0
    }

    #[inline(always)]
    fn maker<const SECOND: bool>(&self) -> Side {
        if SECOND { Side::Second } else { Side::First }
    }

    #[inline(always)]
    fn allocate_in<const SECOND: bool>(
        allocator: &dyn Allocator,
        size: usize,
        align: Align,
    ) -> Option<NonNull<u8>> {
        allocator.allocate(size, align)
    }

    #[inline(always)]
    unsafe fn reallocate_in<const SECOND: bool>(
        &self,
        owner: Side,
        block: NonNull<u8>,
        size: usize,
        align: Align,
    ) -> Option<NonNull<u8>> {
        // SAFETY: the contract is the same.
        self.0.obtain(owner, move |owner| unsafe { owner.reallocate(block, size, align) })
    }

    #[inline(always)]
    unsafe fn deallocate_in<const SECOND: bool>(&self, owner: Side, block: *mut u8) {
        // SAFETY: the contract is the same.
        unsafe { self.0.side(owner).deallocate(block) }
    }
}
