//! What can be done with a borrowed allocator of any kind.

use core::ffi::c_void;
use core::fmt;
use core::ptr::{self, NonNull};

use crate::abi::status::Error;
use crate::abi::{VTH_DL_GAME, VTH_DL_ITANIUM, VTH_DL_MSVC, vth_mt_allocator};
use crate::allocator::Stats;
use crate::capi::vth_allocator;
use crate::handle::{Handle, Header};
use crate::lifecycle::create;
use crate::{face, redirect};

/// Which C++ ABI a `DLAllocator`'s table follows. It is the C++ compiler's choice, not the system's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum DlLayout {
    /// MSVC and clang-cl.
    Msvc = VTH_DL_MSVC,
    /// GCC, MinGW, and Clang on Linux.
    Itanium = VTH_DL_ITANIUM,
    /// The MSVC offsets, with the answers that a game's own code expects.
    Game = VTH_DL_GAME,
}

/// An allocator of any kind, which any thread may use. A reference to it is the C interface's
/// `vth_allocator*`, and an allocator for `allocator-api2` collections.
///
/// ```
/// use allocator_api2::vec::Vec;
///
/// fn squares(allocator: &vtheap::Allocator) -> Vec<u32, &vtheap::Allocator> {
///     let mut squares = Vec::new_in(allocator);
///     squares.extend((1..=3).map(|n| n * n));
///     squares
/// }
///
/// let heap = vtheap::Heap::new()?;
/// let squares = squares(&heap);
/// assert_eq!(heap.block_of(&squares[2]).unwrap().as_ptr().cast_const(), squares.as_ptr().cast());
/// assert!(heap.usable_size(squares.as_ptr()) >= 12);
/// # Ok::<(), vtheap::Error>(())
/// ```
#[repr(transparent)]
pub struct Allocator(Header);

impl Allocator {
    /// # Safety
    /// The allocator is neither destroyed nor reset during `'a`.
    #[inline(always)]
    pub(super) unsafe fn borrow<'a>(handle: Handle) -> &'a Self {
        // SAFETY: a handle points to a header, which lasts as long as its allocator.
        unsafe { &*handle.as_ptr() }
    }

    #[inline(always)]
    pub(super) fn handle(&self) -> Handle {
        self.0.handle()
    }

    /// The process-wide heap, `vth_default()`. It is `None` only while there is no memory to make it.
    #[inline(always)]
    pub fn default_heap() -> Option<&'static Self> {
        // SAFETY: the default heap is never destroyed.
        create::default_heap().map(|handle| unsafe { Self::borrow(handle) })
    }

    /// Borrows an allocator that C made. Null gives `None`.
    ///
    /// # Safety
    /// `allocator` is null or a handle from this copy of the library, which is neither destroyed nor reset
    /// during `'a`.
    pub unsafe fn from_ptr<'a>(allocator: *mut vth_allocator) -> Option<&'a Self> {
        // SAFETY: the contract is the same.
        unsafe { Handle::from_ptr(allocator).map(|handle| Self::borrow(handle)) }
    }

    /// The handle for the C calls.
    pub fn as_ptr(&self) -> *mut vth_allocator {
        self.handle().as_ptr()
    }

    /// A `DLAllocator*` that lasts as long as the allocator. C++ must not `delete` one that Rust still owns.
    /// [`DlLayout::Game`] also keeps freed memory readable from now on.
    pub fn as_dl(&self, layout: DlLayout) -> *mut c_void {
        face::dl::view(self.handle(), layout as u32).map_or(ptr::null_mut(), NonNull::as_ptr)
    }

    /// An mtcore-style table that lasts as long as the allocator. C++ must not `deinit` one that Rust
    /// still owns.
    pub fn as_mt(&self) -> vth_mt_allocator {
        face::mt::view(self.handle())
    }

    /// Sets what the `DLAllocator`'s `get_allocator_id` answers.
    pub fn set_id(&self, id: i32) {
        self.0.id.set(id.cast_unsigned());
    }

    /// Sets what the `DLAllocator`'s `get_heap_flags` answers.
    pub fn set_heap_flags(&self, flags: u32) {
        self.0.heap_flags.set(flags);
    }

    /// Moves the `malloc` and `new` of the module that holds the address onto this heap, which is then never
    /// destroyed. A call that fails changes nothing.
    ///
    /// ```
    /// static IN_THIS_PROGRAM: u8 = 0;
    /// let heap = vtheap::Heap::new()?;
    /// // SAFETY: the program stays loaded, and the heap has no region.
    /// unsafe { heap.redirect(&IN_THIS_PROGRAM) }?;
    /// assert!(heap.owns(&*Box::new(7)));
    /// # Ok::<(), vtheap::Error>(())
    /// ```
    ///
    /// # Safety
    /// The module stays loaded during the call. If the heap has a region, that lasts as long as the process.
    pub unsafe fn redirect<T: ?Sized>(&self, address_in_module: *const T) -> Result<(), Error> {
        redirect::redirect(address_in_module.addr(), self.handle())
    }

    /// The counters, which are exact whenever no call on it is in flight.
    pub fn stats(&self) -> Stats {
        self.handle().stats()
    }

    /// Gives free memory back to the system now.
    pub fn trim(&self) {
        self.handle().trim();
    }

    /// The usable bytes of the block that starts here, or 0.
    #[inline]
    pub fn usable_size<T: ?Sized>(&self, block: *const T) -> usize {
        self.handle().size_of(block.cast())
    }

    /// Whether any address lies in one of its blocks. A freed block may give either answer.
    pub fn owns<T: ?Sized>(&self, address: *const T) -> bool {
        self.handle().owns(address.cast())
    }

    /// The start of the block that holds any address. A freed block may give either answer.
    pub fn block_of<T: ?Sized>(&self, address: *const T) -> Option<NonNull<u8>> {
        self.handle().block_of(address.cast())
    }
}

impl fmt::Debug for Allocator {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Allocator").field(&self.as_ptr()).finish()
    }
}
