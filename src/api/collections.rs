//! References to allocators as `allocator-api2` allocators. An owner is not one, so that no collection can
//! hold the means to reset its own memory.

use core::alloc::Layout;
use core::ptr::NonNull;

use super::{Allocator, DefaultHeap, Owned};
use crate::allocator::Align;
use crate::handle::Handle;
use crate::lifecycle::create;

type Allocation = Option<NonNull<[u8]>>;

/// Collections make up their own pointers for size 0, and may free them, so that size takes no block.
#[inline(always)]
fn allocate(handle: Handle, layout: Layout, zeroed: bool) -> Allocation {
    let start = match layout.size() {
        0 => layout.dangling_ptr(),
        size if zeroed => handle.allocate_zeroed(size, Align::new(layout.align())?)?,
        size => handle.allocate(size, Align::new(layout.align())?)?,
    };
    Some(NonNull::slice_from_raw_parts(start, layout.size()))
}

/// # Safety
/// The caller gives up a block of this layout.
#[inline(always)]
unsafe fn deallocate(handle: Handle, start: NonNull<u8>, layout: Layout) {
    if layout.size() > 0 {
        // SAFETY: the contract is the same.
        unsafe { handle.deallocate(start.as_ptr()) };
    }
}

/// # Safety
/// As for [`deallocate`], if this succeeds.
#[inline(always)]
unsafe fn reallocate(handle: Handle, start: NonNull<u8>, old: Layout, new: Layout) -> Allocation {
    // SAFETY: the contract is the same.
    unsafe {
        if old.size() == 0 || new.size() == 0 {
            return allocate(handle, new, false).inspect(|_| deallocate(handle, start, old));
        }
        let start = handle.resize(start.as_ptr(), new.size(), Align::new(new.align())?)?;
        Some(NonNull::slice_from_raw_parts(start, new.size()))
    }
}

/// Implements one version's trait over an expression that gives an `Option<Handle>`.
macro_rules! implement {
    ($api:ident, [$($generics:tt)*] $type:ty, |$this:ident| $handle:expr) => {
        // SAFETY: blocks last until the allocator is destroyed or reset, which no copy of `self` outlives.
        unsafe impl<$($generics)*> $api::alloc::Allocator for $type {
            #[inline]
            fn allocate(&$this, layout: Layout) -> Result<NonNull<[u8]>, $api::alloc::AllocError> {
                $handle.and_then(|it| allocate(it, layout, false)).ok_or($api::alloc::AllocError)
            }

            #[inline]
            fn allocate_zeroed(&$this, layout: Layout) -> Result<NonNull<[u8]>, $api::alloc::AllocError> {
                $handle.and_then(|it| allocate(it, layout, true)).ok_or($api::alloc::AllocError)
            }

            #[inline]
            unsafe fn deallocate(&$this, start: NonNull<u8>, layout: Layout) {
                // SAFETY: the contract is the same.
                $handle.inspect(|&it| unsafe { deallocate(it, start, layout) });
            }

            #[inline]
            unsafe fn grow(
                &$this,
                start: NonNull<u8>,
                old: Layout,
                new: Layout,
            ) -> Result<NonNull<[u8]>, $api::alloc::AllocError> {
                // SAFETY: the contract is the same.
                $handle.and_then(|it| unsafe { reallocate(it, start, old, new) }).ok_or($api::alloc::AllocError)
            }

            #[inline]
            unsafe fn shrink(
                &$this,
                start: NonNull<u8>,
                old: Layout,
                new: Layout,
            ) -> Result<NonNull<[u8]>, $api::alloc::AllocError> {
                // SAFETY: the contract is the same, and this `grow` takes a smaller size too.
                unsafe { $api::alloc::Allocator::grow($this, start, old, new) }
            }
        }
    };
    ($($api:ident),*) => {$(
        implement!($api, [] &Allocator, |self| Some(self.handle()));
        implement!($api, [Kind] &Owned<'_, Kind>, |self| Some(self.handle()));
        implement!($api, [] DefaultHeap, |self| create::default_heap());
    )*};
}

implement!(allocator_api2, allocator_api2_02);
