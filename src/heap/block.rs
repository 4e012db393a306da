//! Free blocks, which are chained through their first word and marked in their second.

use core::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
use core::ptr::NonNull;

use crate::base::sync::Word;
use crate::base::sync::atomic::{AtomicPtr, Ordering};

/// A mark is this times the block's address, so that one that is copied elsewhere is no mark there. The
/// product looks like no pointer or count, and the factor fits in an instruction.
const MARK: usize = -0x59A6_026D_isize as usize;

#[repr(C)]
struct Words {
    next: Option<Block>,
    mark: usize,
}

/// The start of a block of a span, whose memory the holder alone may use.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct Block(NonNull<Words>);

impl Block {
    /// # Safety
    /// `start` is the start of a block that no other code uses from now on.
    #[inline(always)]
    pub unsafe fn new(start: *mut u8) -> Self {
        // SAFETY: no block lies at null.
        Self(unsafe { NonNull::new_unchecked(start.cast()) })
    }

    #[inline(always)]
    pub fn address(self) -> usize {
        self.0.addr().get()
    }

    #[inline(always)]
    pub fn start(self) -> NonNull<u8> {
        self.0.cast()
    }

    #[inline(always)]
    fn words<'a>(self) -> &'a mut Words {
        // SAFETY: every block is at least two words, which are the holder's by the type's invariant.
        unsafe { &mut *self.0.as_ptr() }
    }

    #[inline(always)]
    pub fn is_free(self) -> bool {
        self.words().mark == MARK.wrapping_mul(self.address())
    }

    #[inline(always)]
    pub fn mark_free(self) {
        self.words().mark = MARK.wrapping_mul(self.address());
    }

    #[inline(always)]
    pub fn hand_out(self) -> NonNull<u8> {
        self.words().mark = 0;
        self.start()
    }

    #[inline(always)]
    pub fn next(self) -> Option<Self> {
        self.words().next
    }

    #[inline(always)]
    pub fn prefetch_next(self) {
        let next = self.next().map_or(core::ptr::null(), |next| next.0.as_ptr().cast_const().cast());
        // SAFETY: every x86-64 processor has SSE, and a prefetch never faults.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(next) };
    }

    #[inline(always)]
    pub fn set_next(self, next: Option<Self>) {
        self.words().next = next;
    }

    /// Chains `count` unused blocks in address order. They are marked, so that freeing one is refused.
    ///
    /// # Safety
    /// `count` is not 0, and each of them is as [`Block::new`] needs.
    pub unsafe fn carve(start: *mut u8, size: usize, count: usize) -> Self {
        // SAFETY: every offset used is that of one of the blocks, but for the last link, which is replaced.
        let nth = |index: usize| unsafe { Self::new(start.add(index * size)) };
        for index in 0..count {
            nth(index).set_next(Some(nth(index + 1)));
            nth(index).mark_free();
        }
        nth(count - 1).set_next(None);
        nth(0)
    }

    /// Ends this chain after `count` blocks, and returns the rest.
    pub fn cut_after(self, count: usize) -> Option<Self> {
        core::iter::successors(Some(self), |block| block.next()).nth(count - 1)?.words().next.take()
    }
}

impl Word for Option<Block> {
    type Atomic = AtomicPtr<u8>;

    #[inline(always)]
    fn load(atomic: &AtomicPtr<u8>, order: Ordering) -> Self {
        NonNull::new(atomic.load(order).cast()).map(Block)
    }

    #[inline(always)]
    fn store(self, atomic: &AtomicPtr<u8>, order: Ordering) {
        atomic.store(self.map_or(core::ptr::null_mut(), |block| block.0.as_ptr().cast()), order);
    }
}
