//! Allocators as Rust's `GlobalAlloc`.

use core::alloc::{GlobalAlloc, Layout};
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::{AcqRel, Acquire};
use core::{mem, ptr};

use super::{Allocator, Owned};
use crate::abi::status::Error;
use crate::allocator::{Align, or_null};
use crate::handle::Handle;
use crate::lifecycle::create;

/// The process-wide heap as a `#[global_allocator]`, shared with C and C++ code that uses `vth_default()`.
///
/// ```standalone_crate
/// #[global_allocator]
/// static HEAP: vtheap::DefaultHeap = vtheap::DefaultHeap;
///
/// let text = String::from("on the heap");
/// assert!(vtheap::Allocator::default_heap().unwrap().owns(text.as_ptr()));
/// ```
#[derive(Clone, Copy, Debug, Default)]
pub struct DefaultHeap;

/// Any allocator as a `#[global_allocator]`. It is made on first use, and never destroyed.
///
/// ```standalone_crate
/// use vtheap::{Global, Heap, HeapOptions};
///
/// #[global_allocator]
/// static CAPPED: Global<Heap> =
///     Global::new(|| Heap::with_options(HeapOptions { capacity: 64 << 20, ..Default::default() }));
///
/// assert!(Vec::<u8>::new().try_reserve(65 << 20).is_err());
/// assert_eq!(CAPPED.get().unwrap().stats().capacity, 64 << 20);
/// ```
#[derive(Debug)]
pub struct Global<T> {
    made: AtomicPtr<()>,
    make: fn() -> Result<T, Error>,
}

impl<Kind> Global<Owned<'static, Kind>> {
    /// `make` must not use the global allocator, and a panic in it aborts. If it fails, so does the
    /// allocation, and the next one tries again. Threads that race may each call it; one result is kept.
    pub const fn new(make: fn() -> Result<Owned<'static, Kind>, Error>) -> Self {
        Self { made: AtomicPtr::new(ptr::null_mut()), make }
    }

    /// The allocator, or `None` if it cannot be made.
    #[inline(always)]
    pub fn get(&self) -> Option<&'static Allocator> {
        // SAFETY: `install` forgot its owner, so nothing can destroy or reset it.
        self.handle().map(|handle| unsafe { Allocator::borrow(handle) })
    }

    #[inline(always)]
    fn handle(&self) -> Option<Handle> {
        // SAFETY: `install` stores a handle that is never destroyed.
        let made = || unsafe { Handle::from_ptr(self.made.load(Acquire)) };
        made().or_else(|| {
            self.install();
            made()
        })
    }

    /// `extern "C"`, because a global allocator must not unwind.
    #[cold]
    extern "C" fn install(&self) {
        if let Ok(owned) = (self.make)()
            && self.made.compare_exchange(ptr::null_mut(), owned.as_ptr().cast(), AcqRel, Acquire).is_ok()
        {
            mem::forget(owned);
        }
    }
}

/// Implements `GlobalAlloc` over an expression that gives an `Option<Handle>`, the same one every time.
macro_rules! global_alloc {
    ([$($generics:tt)*] $type:ty, |$this:ident| $handle:expr) => {
        // SAFETY: every allocator honours the alignment that it is given, and none unwinds.
        unsafe impl<$($generics)*> GlobalAlloc for $type {
            #[inline]
            unsafe fn alloc(&$this, layout: Layout) -> *mut u8 {
                or_null($handle.and_then(|it| it.allocate(layout.size(), Align::new(layout.align())?)))
            }

            #[inline]
            unsafe fn alloc_zeroed(&$this, layout: Layout) -> *mut u8 {
                or_null($handle.and_then(|it| it.allocate_zeroed(layout.size(), Align::new(layout.align())?)))
            }

            #[inline]
            unsafe fn realloc(&$this, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
                // SAFETY: the caller gives the block up.
                or_null($handle.and_then(|it| unsafe { it.resize(block, size, Align::new(layout.align())?) }))
            }

            #[inline]
            unsafe fn dealloc(&$this, block: *mut u8, _: Layout) {
                if let Some(it) = $handle {
                    // SAFETY: the caller gives the block up.
                    unsafe { it.deallocate(block) };
                }
            }
        }
    };
}

global_alloc!([] DefaultHeap, |self| create::default_heap());
global_alloc!([Kind] Global<Owned<'static, Kind>>, |self| self.handle());
global_alloc!([] Allocator, |self| Some(self.handle()));
global_alloc!([Kind] Owned<'_, Kind>, |self| Some(self.handle()));
