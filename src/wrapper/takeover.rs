//! Steps in for an allocator that is already in use, and can step out again.

use core::ptr::NonNull;

use super::routed::{Policy, Routed};
use super::router::{Router, Side};
use crate::abi::status::Error;
use crate::allocator::{Align, Allocator};
use crate::base::sync::Field;
use crate::handle::Handle;

const OURS: Side = Side::First;
const PREVIOUS: Side = Side::Second;

pub struct Takeover {
    router: Router,
    /// Only ever set. A call that misses the change makes one more block of ours, which is routed as any.
    retired: Field<bool>,
}

impl Takeover {
    pub fn routed(ours: Handle, previous: Handle) -> Result<Routed<Self>, Error> {
        Ok(Routed(Self { router: Router::new(ours, previous, true)?, retired: Field::default() }))
    }

    pub fn retire(&self) {
        self.retired.set(true);
    }

    /// Moves a block of ours to the previous allocator, if that has room.
    ///
    /// # Safety
    /// As for [`Allocator::reallocate`].
    #[inline(never)]
    unsafe fn hand_back<const SECOND: bool>(
        &self,
        block: NonNull<u8>,
        size: usize,
        align: Align,
    ) -> Option<NonNull<u8>> {
        // Without its size a block cannot be copied: it is inherited, or no block at all.
        let old_size = self.router.side(OURS).size_of(block.as_ptr());
        let allocate =
            || self.router.obtain(PREVIOUS, |previous| Self::allocate_in::<SECOND>(previous, size, align));
        let (new, kept) = ((old_size > 0).then(allocate).flatten(), size.min(old_size));
        // SAFETY: the caller gives the block up, and it is read only once it has proved to be live.
        unsafe {
            let Some(new) = new else { return self.resize_ours::<SECOND>(block, size, align) };
            // A reallocation that needs no more room is the one way to have any allocator check a block.
            let Some(old) = self.resize_ours::<SECOND>(block, kept, Align::MIN) else {
                self.deallocate_in::<SECOND>(PREVIOUS, new.as_ptr());
                return None;
            };
            old.copy_to_nonoverlapping(new, kept);
            self.deallocate_in::<SECOND>(OURS, old.as_ptr());
            Some(new)
        }
    }

    /// # Safety
    /// As for [`Allocator::reallocate`].
    #[inline(always)]
    unsafe fn resize_ours<const SECOND: bool>(
        &self,
        block: NonNull<u8>,
        size: usize,
        align: Align,
    ) -> Option<NonNull<u8>> {
        let ours = self.router.side(OURS);
        // SAFETY: the contract is the same.
        unsafe {
            if SECOND {
                ours.reallocate_second(block, size, align)
            } else {
                ours.reallocate(block, size, align)
            }
        }
    }
}

/// Each call is passed on through the set of slots that it came in by.
impl Policy for Takeover {
    #[inline(always)]
    fn router(&self) -> &Router {
        &self.router
    }

    #[inline(always)]
    fn maker<const SECOND: bool>(&self) -> Side {
        if self.retired.get() { PREVIOUS } else { OURS }
    }

    #[inline(always)]
    fn allocate_in<const SECOND: bool>(
        allocator: &dyn Allocator,
        size: usize,
        align: Align,
    ) -> Option<NonNull<u8>> {
        if SECOND { allocator.allocate_second(size, align) } else { allocator.allocate(size, align) }
    }

    #[inline(always)]
    unsafe fn reallocate_in<const SECOND: bool>(
        &self,
        owner: Side,
        block: NonNull<u8>,
        size: usize,
        align: Align,
    ) -> Option<NonNull<u8>> {
        // SAFETY: the caller gives the block up, and what is not ours is the previous allocator's.
        unsafe {
            match owner {
                PREVIOUS => self.router.obtain(PREVIOUS, move |previous| {
                    previous.reallocate_inherited(block, size, align, SECOND)
                }),
                // A foreign allocator's `msize` is too unreliable to copy a block by.
                OURS if self.retired.get() && self.router.trusts(OURS) => {
                    self.hand_back::<SECOND>(block, size, align)
                }
                OURS => self.resize_ours::<SECOND>(block, size, align),
            }
        }
    }

    #[inline(always)]
    unsafe fn deallocate_in<const SECOND: bool>(&self, owner: Side, block: *mut u8) {
        let allocator = self.router.side(owner);
        // SAFETY: the caller gives the block up, and what is not ours is the previous allocator's.
        unsafe {
            match owner {
                PREVIOUS => allocator.deallocate_inherited(block, SECOND),
                OURS if SECOND => allocator.deallocate_second(block),
                OURS => allocator.deallocate(block),
            }
        }
    }
}
