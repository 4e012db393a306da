//! Finding the heap that an address belongs to.

use super::Allocator;
use crate::capi::vth_allocator;
use crate::lifecycle::create;

/// The heap that [`allocator_of`] found. It only names the heap, because another thread may drop that at any
/// moment. A heap that is made after that may get the same name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Owner(usize);

impl Owner {
    /// Whether it is this allocator.
    pub fn is(self, allocator: &Allocator) -> bool {
        self.as_ptr() == allocator.as_ptr()
    }

    /// The handle, for the C calls or [`Allocator::from_ptr`].
    pub fn as_ptr(self) -> *mut vth_allocator {
        core::ptr::with_exposed_provenance_mut(self.0)
    }
}

/// The heap with a block at this address, if any. Any address may be asked about, and a freed block may give
/// either answer. Where a region lies inside another heap, the answer is the innermost.
///
/// ```
/// use allocator_api2::boxed::Box;
///
/// let (heap, other) = (vtheap::Heap::new()?, vtheap::Heap::new()?);
/// let numbers = Box::new_in([1, 2, 3], &heap);
/// let owner = vtheap::allocator_of(&numbers[2]).unwrap();
/// assert!(owner.is(&heap) && !owner.is(&other));
/// assert_eq!(vtheap::allocator_of(&owner), None);
/// assert_eq!(vtheap::allocator_of(std::ptr::null::<u8>()), None);
/// # Ok::<(), vtheap::Error>(())
/// ```
pub fn allocator_of<T: ?Sized>(address: *const T) -> Option<Owner> {
    create::heap_of(address.cast()).map(|heap| Owner(heap.as_ptr::<vth_allocator>().expose_provenance()))
}
