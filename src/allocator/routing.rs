//! What pairs and takeovers need to know of the allocators that they join.
//!
//! A source of memory needs none of this. It is for the allocators that have two sets of slots, or that
//! stand in front of blocks which they never made.

use core::ptr::NonNull;

use super::{Align, Allocator};

/// How a call reached an allocator. A call on [`Allocator`] itself has the default route.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Route {
    /// It came through one of a DLAllocator's `*2` slots.
    pub second: bool,
    /// It came through a takeover, so a block that the allocator has no record of belongs to what it wraps.
    pub inherited: bool,
    /// It reallocates a block to its own size only to have it checked, so the block must not move.
    pub in_place: bool,
}

/// How strong an allocator's claim to an address is, from the weakest up.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Claim {
    /// It has no block there.
    None,
    /// It has no block there, but freed one to a supplier, which may since have given it to somebody else.
    /// By an inherited route, the answer means that the supplier has not.
    Freed,
    /// It may have a block there, and cannot tell.
    Possible,
    /// Nobody else can have a block there.
    Certain,
}

/// The calls of an allocator for which the [`Route`] matters. It offers them by [`Allocator::routing`].
///
/// # Safety
/// As for [`Allocator`].
pub unsafe trait Routing: Sync {
    fn allocate_via(&self, route: Route, size: usize, align: Align) -> Option<NonNull<u8>>;

    /// # Safety
    /// As for [`Allocator::reallocate`], and the route is true.
    unsafe fn reallocate_via(
        &self,
        route: Route,
        block: NonNull<u8>,
        size: usize,
        align: Align,
    ) -> Option<NonNull<u8>>;

    /// # Safety
    /// As for [`Allocator::deallocate`], and the route is true.
    unsafe fn deallocate_via(&self, route: Route, block: *mut u8);

    fn claim_via(&self, route: Route, address: *const u8) -> Claim;

    /// Whether it takes blocks that it never made by any route, as a takeover does, and whatever wraps one.
    fn inherits(&self) -> bool {
        false
    }
}

/// Each call works on any allocator: one with no [`Routing`] treats every route alike.
impl Route {
    #[inline(always)]
    pub const fn slots(second: bool) -> Self {
        Self { second, inherited: false, in_place: false }
    }

    #[inline(always)]
    fn routing(self, allocator: &(impl Allocator + ?Sized)) -> Option<&dyn Routing> {
        if self == Self::default() { None } else { allocator.routing() }
    }

    #[inline(always)]
    pub fn allocate(self, on: &(impl Allocator + ?Sized), size: usize, align: Align) -> Option<NonNull<u8>> {
        match self.routing(on) {
            Some(routing) => routing.allocate_via(self, size, align),
            None => on.allocate(size, align),
        }
    }

    /// # Safety
    /// As for [`Routing::reallocate_via`].
    #[inline(always)]
    pub unsafe fn reallocate(
        self,
        on: &(impl Allocator + ?Sized),
        block: NonNull<u8>,
        size: usize,
        align: Align,
    ) -> Option<NonNull<u8>> {
        // SAFETY: the contract is the same.
        unsafe {
            match self.routing(on) {
                Some(routing) => routing.reallocate_via(self, block, size, align),
                None => on.reallocate(block, size, align),
            }
        }
    }

    /// # Safety
    /// As for [`Routing::deallocate_via`].
    #[inline(always)]
    pub unsafe fn deallocate(self, on: &(impl Allocator + ?Sized), block: *mut u8) {
        // SAFETY: the contract is the same.
        unsafe {
            match self.routing(on) {
                Some(routing) => routing.deallocate_via(self, block),
                None => on.deallocate(block),
            }
        }
    }

    pub fn claim(self, on: &dyn Allocator, address: *const u8) -> Claim {
        match on.routing() {
            Some(routing) => routing.claim_via(self, address),
            None if on.in_territory(address) => Claim::Certain,
            None => Claim::None,
        }
    }
}

/// See [`Routing::inherits`].
pub fn inherits(allocator: &dyn Allocator) -> bool {
    allocator.routing().is_some_and(Routing::inherits)
}

/// The methods of [`Allocator`] that follow from a type's [`Routing`].
macro_rules! by_default_route {
    () => {
        #[inline(always)]
        fn allocate(&self, size: usize, align: Align) -> Option<NonNull<u8>> {
            self.allocate_via(Route::default(), size, align)
        }

        #[inline(always)]
        unsafe fn reallocate(&self, block: NonNull<u8>, size: usize, align: Align) -> Option<NonNull<u8>> {
            // SAFETY: the contract is the same.
            unsafe { self.reallocate_via(Route::default(), block, size, align) }
        }

        #[inline(always)]
        unsafe fn deallocate(&self, block: *mut u8) {
            // SAFETY: the contract is the same.
            unsafe { self.deallocate_via(Route::default(), block) }
        }

        #[inline(always)]
        fn routing(&self) -> Option<&dyn Routing> {
            Some(self)
        }
    };
}
pub(crate) use by_default_route;
