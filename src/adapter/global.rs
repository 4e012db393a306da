//! A Rust `GlobalAlloc` as a supplier. A block's tag is its alignment, which `dealloc` must be told.

use core::alloc::{GlobalAlloc, Layout};
use core::ptr::NonNull;

use super::tracked::{Supplied, Supplier};
use crate::allocator::Align;
use crate::os::foreign;

pub struct GlobalSupplier<G>(pub G);

/// A `GlobalAlloc` must not unwind. If it does, the process ends before a caller can be unwound.
#[inline(always)]
fn contained<T>(call: impl FnOnce() -> T) -> T {
    struct Unwinding;

    impl Drop for Unwinding {
        fn drop(&mut self) {
            foreign::abort_unwinding();
        }
    }

    let guard = Unwinding;
    let result = call();
    core::mem::forget(guard);
    result
}

fn layout_of(block: Supplied) -> Layout {
    // SAFETY: the size and the tag were taken from a layout.
    unsafe { Layout::from_size_align_unchecked(block.size, 1 << block.tag) }
}

// SAFETY: `GlobalAlloc` promises the same, and is given each block's own layout, whose size is never 0.
unsafe impl<G: GlobalAlloc + Send + Sync + 'static> Supplier for GlobalSupplier<G> {
    const NAME: &str = "the adapter of a GlobalAlloc";

    #[inline(always)]
    fn allocate(&self, size: usize, align: Align) -> Option<Supplied> {
        let layout = Layout::from_size_align(size, align.bytes()).ok()?;
        // SAFETY: the size is not 0.
        let start = NonNull::new(contained(|| unsafe { self.0.alloc(layout) }))?;
        Some(Supplied { start, size, tag: align.bytes().ilog2() as u8 })
    }

    unsafe fn resize(&self, old: Supplied, size: usize, align: Align) -> Option<Supplied> {
        let layout = layout_of(old);
        if align.bytes() > layout.align() {
            return None;
        }
        // SAFETY: the block is live, and the size is neither 0 nor near overflowing.
        let start = NonNull::new(contained(|| unsafe { self.0.realloc(old.start.as_ptr(), layout, size) }))?;
        Some(Supplied { start, size, ..old })
    }

    #[inline(always)]
    unsafe fn free(&self, block: Supplied) {
        // SAFETY: the caller gives the block up.
        contained(|| unsafe { self.0.dealloc(block.start.as_ptr(), layout_of(block)) });
    }
}
