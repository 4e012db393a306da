//! Free blocks, and the chains that they form.
//!
//! A free block's first word links it to the next. Its second is a mark, which mixes that link with the
//! block's address. A link is followed only if the mark agrees, so a write after free cannot redirect a chain.

use core::ptr::{self, NonNull};

use super::page_map::ADDRESS_LIMIT;
use crate::base::sync::Word;
use crate::base::sync::atomic::{AtomicPtr, Ordering};

/// An address times this looks like no pointer or count, and the factor fits in an instruction.
const SCRAMBLE: usize = -0x59A6_026D_isize as usize;

#[repr(C, align(16))]
struct Words {
    next: Link,
    mark: usize,
}

/// The start of a block of a span, whose memory the holder alone may use.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct Block(NonNull<Words>);

/// Leads to the free block that comes next in its holder's chain, or is [`Link::END`].
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct Link(*mut Words);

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

    /// The address that its mark links to, if its second word could be a mark at all. A live block may hold
    /// any bytes, so this is only grounds for suspicion.
    #[inline(always)]
    pub fn marked_link(self) -> Option<usize> {
        // SAFETY: every block is at least two words, which are the holder's.
        let link = unsafe { (*self.0.as_ptr()).mark } ^ self.address().wrapping_mul(SCRAMBLE);
        (link < ADDRESS_LIMIT).then_some(link)
    }

    /// The address that its first word links to, which may be anything.
    pub fn link(self) -> usize {
        // SAFETY: as in `marked_link`.
        unsafe { (*self.0.as_ptr()).next }.address()
    }

    /// # Safety
    /// The address is that of the link which followed this block in its chain.
    pub unsafe fn restore_link(self, address: usize) {
        self.link_to(Link(ptr::with_exposed_provenance_mut(address)));
    }

    /// Marks it as free, and puts it in front of a chain.
    #[inline(always)]
    pub fn link_to(self, next: Link) -> Link {
        // SAFETY: as in `marked_link`.
        unsafe { self.0.write(Words { next, mark: self.address().wrapping_mul(SCRAMBLE) ^ next.address() }) };
        Link(self.0.as_ptr())
    }

    #[inline(always)]
    pub fn hand_out(self) -> NonNull<u8> {
        // SAFETY: as in `marked_link`.
        unsafe { (*self.0.as_ptr()).mark = 0 };
        self.start()
    }
}

/// Its mark does not agree, so one test finds both the end of a chain and damage.
static END: Sentinel = Sentinel([0; 2]);

#[repr(C, align(16))]
struct Sentinel([usize; 2]);

impl Link {
    pub const END: Self = Self((&raw const END.0).cast_mut().cast());

    #[inline(always)]
    pub fn address(self) -> usize {
        self.0.addr()
    }

    /// The block that it leads to and the link after that, unless it is the end or the block was written to.
    #[inline(always)]
    pub fn follow(self) -> Option<(Block, Link)> {
        // SAFETY: it leads to the sentinel or to a block of the holder's, and neither is null.
        let (block, Words { next, mark }) = unsafe { (Block::new(self.0.cast()), self.0.read()) };
        (mark == self.address().wrapping_mul(SCRAMBLE) ^ next.address()).then_some((block, next))
    }

    #[inline(always)]
    pub fn prefetch(self) {
        use core::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        // SAFETY: every x86-64 processor has SSE, and a prefetch never faults.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(self.0.cast_const().cast()) };
    }
}

impl Word for Link {
    type Atomic = AtomicPtr<u8>;

    #[inline(always)]
    fn load(atomic: &AtomicPtr<u8>, order: Ordering) -> Self {
        Self(atomic.load(order).cast())
    }

    #[inline(always)]
    fn store(self, atomic: &AtomicPtr<u8>, order: Ordering) {
        atomic.store(self.0.cast(), order);
    }
}

/// Free blocks of one class.
#[derive(Clone, Copy)]
pub struct Chain {
    pub first: Link,
    pub count: usize,
}

impl Chain {
    pub const EMPTY: Self = Self { first: Link::END, count: 0 };

    /// Chains unused blocks in address order.
    ///
    /// # Safety
    /// `count` is not 0, and each of them is as [`Block::new`] needs.
    #[inline]
    pub unsafe fn carve(start: *mut u8, size: usize, count: usize) -> Self {
        let mut at = start;
        // SAFETY: `at` is always the start of one of the blocks.
        unsafe {
            for _ in 1..count {
                Block::new(at).link_to(Link(at.add(size).cast()));
                at = at.add(size);
            }
            Block::new(at).link_to(Link::END);
        }
        Self { first: Link(start.cast()), count }
    }

    #[inline]
    pub fn of(block: Block) -> Self {
        Self { first: block.link_to(Link::END), count: 1 }
    }

    #[inline]
    pub fn push(&mut self, block: Block) {
        *self = Self { first: block.link_to(self.first), count: self.count + 1 };
    }

    /// `None` at the end, and at a block that was written to.
    #[inline]
    pub fn pop(&mut self) -> Option<Block> {
        let count = self.count.checked_sub(1)?;
        let (block, first) = self.first.follow()?;
        *self = Self { first, count };
        Some(block)
    }

    #[cfg(any(test, feature = "harness"))]
    pub fn iter(mut self) -> impl Iterator<Item = Block> {
        core::iter::from_fn(move || self.pop())
    }

    /// Its first block, whether or not that was written to.
    pub fn first_block(&self) -> Option<Block> {
        NonNull::new(self.first.0).filter(|_| self.count > 0 && self.first != Link::END).map(Block)
    }
}

/// A chain whose last block is known, so that it can be joined to another without a walk.
#[derive(Clone, Copy)]
pub struct Run {
    pub chain: Chain,
    pub last: Block,
}

impl Run {
    #[inline]
    pub fn before(self, rest: Chain) -> Chain {
        self.last.link_to(rest.first);
        Chain { first: self.chain.first, count: self.chain.count + rest.count }
    }
}
