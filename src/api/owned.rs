//! Ownership of an allocator.

use core::fmt;
use core::marker::PhantomData;
use core::mem::ManuallyDrop;
use core::ops::Deref;

use super::Allocator;
use crate::abi::status::Error;
use crate::handle::Handle;
use crate::lifecycle::create;

/// An allocator that is destroyed when this is dropped. It borrows what it is built on for `'a`.
/// Use it by its aliases, such as [`Heap`](crate::Heap) and [`Arena`](crate::Arena).
///
/// Nothing that holds its blocks can outlive it:
///
/// ```compile_fail,E0505
/// let heap = vtheap::Heap::new().unwrap();
/// let number = allocator_api2::boxed::Box::new_in(1, &heap);
/// drop(heap);
/// assert_eq!(*number, 1);
/// ```
pub struct Owned<'a, Kind> {
    handle: Handle,
    kind: PhantomData<(&'a Allocator, Kind)>,
}

impl<'a, Kind> Owned<'a, Kind> {
    /// # Safety
    /// Nothing else destroys or resets the allocator, and all that it uses lasts for `'a`.
    pub(super) unsafe fn adopt(made: Result<Handle, Error>) -> Result<Self, Error> {
        made.map(|handle| Self { handle, kind: PhantomData })
    }

    #[inline(always)]
    pub(super) fn handle(&self) -> Handle {
        self.handle
    }

    /// Dropping, with a result.
    ///
    /// # Errors
    /// `VTH_LEAK`: blocks were still live, and are gone too. `VTH_IN_USE`: an allocator that was leaked, or
    /// that C made, is built on it, so it lives on.
    pub fn destroy(self) -> Result<(), Error> {
        // SAFETY: every user borrowed `self`, which is now gone.
        unsafe { create::destroy(ManuallyDrop::new(self).handle) }
    }

    /// Gives up ownership, so that a host may keep the allocator for good. Once Rust uses it no more,
    /// the host may also `delete` or `deinit` it.
    pub fn leak(self) -> &'a Allocator {
        // SAFETY: with its owner gone, only unsafe code can destroy or reset it.
        unsafe { Allocator::borrow(ManuallyDrop::new(self).handle) }
    }
}

impl<Kind> Deref for Owned<'_, Kind> {
    type Target = Allocator;

    #[inline(always)]
    fn deref(&self) -> &Allocator {
        // SAFETY: destroying and resetting both need more than a shared borrow of `self`.
        unsafe { Allocator::borrow(self.handle) }
    }
}

impl<Kind> Drop for Owned<'_, Kind> {
    fn drop(&mut self) {
        // SAFETY: every user borrowed `self`. Leaks are reported as they are found.
        let _ = unsafe { create::destroy(self.handle) };
    }
}

impl<Kind> fmt::Debug for Owned<'_, Kind> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        Allocator::fmt(self, formatter)
    }
}
