//! `_aligned_malloc` and its kin. Any module's `_aligned_free`, `_aligned_realloc` and `_aligned_msize` must
//! work on the result, so it is laid out as the runtime's is: inside a longer block, whose address is in the
//! last whole word before it.

use core::mem::transmute;
use core::ptr::{self, NonNull};

use super::Bound;
use crate::allocator::Align;
use crate::handle::Handle;
use crate::os::patch::{Address, Module, Thunks};
use crate::redirect::binding::call;
use crate::redirect::blocks;
use crate::redirect::family::{self, Route};

const WORD: usize = size_of::<usize>();

/// How much a runtime adds to the size. Each takes its own amount off again in `_aligned_msize`.
#[derive(Clone, Copy)]
pub enum AlignedLayout {
    Microsoft,
    Wine,
}

impl AlignedLayout {
    /// Tells by where the runtime puts a block. `None` if that fits neither.
    pub fn of(runtime: &Module) -> Option<Self> {
        let Some((allocate, free)) = runtime.symbol(c"_aligned_malloc").zip(runtime.symbol(c"_aligned_free"))
        else {
            return Some(Self::Microsoft);
        };
        // SAFETY: the block is the runtime's, and is freed after its outer block has been found.
        let (outer, block) = unsafe {
            let block = NonNull::new(call(allocate, [1, WORD, 0]))?;
            let outer = NonNull::new(outer_word(block.as_ptr()).read());
            call(free, [block.expose_provenance().get(), 0, 0]);
            (outer?, block)
        };
        let request = Request { size: 1, alignment: WORD, offset: 0 };
        let start = outer.addr().get();
        [Self::Microsoft, Self::Wine]
            .into_iter()
            .find(|&it| start + request.lead(it, start) == block.addr().get())
    }
}

/// A block of `size` bytes, in which the byte at `offset` is aligned.
#[derive(Clone, Copy)]
struct Request {
    size: usize,
    /// A power of two, of at least a word.
    alignment: usize,
    offset: usize,
}

impl Request {
    /// `None` for arguments that the runtime calls invalid.
    fn new(size: usize, alignment: usize, offset: usize) -> Option<Self> {
        let is_valid = alignment.is_power_of_two() && (offset == 0 || offset < size);
        is_valid.then_some(Self { size, alignment: alignment.max(WORD), offset })
    }

    fn overhead(self, layout: AlignedLayout) -> usize {
        match layout {
            AlignedLayout::Microsoft => WORD + self.offset.wrapping_neg() % WORD + self.alignment - 1,
            AlignedLayout::Wine => WORD + self.alignment,
        }
    }

    /// How far into an outer block at this address the block starts.
    fn lead(self, layout: AlignedLayout, outer: Address) -> usize {
        ((outer + self.overhead(layout) + self.offset) & !(self.alignment - 1)) - self.offset - outer
    }

    #[inline(always)]
    fn allocate(self, layout: AlignedLayout, heap: Handle) -> Option<NonNull<u8>> {
        let outer = blocks::allocate(heap, self.size.checked_add(self.overhead(layout))?, Align::MIN)?;
        // SAFETY: the lead is at least a word and at most the overhead.
        unsafe {
            let block = outer.add(self.lead(layout, outer.addr().get()));
            outer_word(block.as_ptr()).write(outer.as_ptr());
            Some(block)
        }
    }
}

fn outer_word(block: *mut u8) -> *mut *mut u8 {
    block.map_addr(|address| (address & !(WORD - 1)) - WORD).cast()
}

#[inline(always)]
pub fn allocate_for_aligned_new(heap: Handle, size: usize, alignment: usize) -> Option<NonNull<u8>> {
    Request::new(size, alignment, 0)?.allocate(AlignedLayout::Microsoft, heap)
}

/// Serves any of the six functions. The runtime gets the call's own `arguments` if the block is its own, or if it
/// would call the request invalid, which it has its own way to report.
///
/// # Safety
/// The block is null, or an aligned one that the caller gives up.
#[inline(never)]
unsafe fn serve(
    route: Bound,
    block: *mut u8,
    request: Option<Request>,
    zeroed: bool,
    arguments: [usize; 5],
) -> *mut u8 {
    #[cfg(panic = "abort")]
    type Original = unsafe extern "C" fn(usize, usize, usize, usize, usize) -> *mut u8;
    #[cfg(panic = "unwind")]
    type Original = unsafe extern "C-unwind" fn(usize, usize, usize, usize, usize) -> *mut u8;

    // SAFETY: the contract is the same. The old size is what the outer block has room for, and the new block
    // has the size of the request.
    unsafe {
        let owner = if block.is_null() { route.heap() } else { route.owner(outer_word(block).read()) };
        let (Some(heap), Some(request)) = (owner, request) else {
            let [a, b, c, d, e] = arguments;
            return transmute::<Address, Original>(route.original)(a, b, c, d, e);
        };
        let outer = if block.is_null() { ptr::null_mut() } else { outer_word(block).read() };
        if !block.is_null() && request.size == 0 {
            return family::free_and_null(heap, outer);
        }
        let new = family::or_enomem(route, request.size, |_| request.allocate(route.aligned, heap));
        if !new.is_null() {
            // The old size is known only if the alignment is the same, as it must be for zeroing.
            let added = if zeroed { request.overhead(route.aligned) } else { block.addr() - outer.addr() };
            let kept = blocks::size_of(heap, outer).unwrap_or(0).saturating_sub(added).min(request.size);
            new.copy_from_nonoverlapping(block, kept);
            if zeroed {
                new.add(kept).write_bytes(0, request.size - kept);
            }
            heap.deallocate(outer);
        }
        new
    }
}

/// As [`family::frames`].
pub const FRAMES: [*const (); 2] = [serve as _, Thunks::FRAME];

/// Defines each function from its arguments, and what they mean: the block, the request, and whether to zero.
macro_rules! aligned_functions {
    ($($name:ident($($argument:ident),*) = $block:expr, ($size:expr, $alignment:expr, $offset:expr), $zeroed:expr;)*) => {$(
        pub unsafe extern "C-unwind" fn $name($($argument: usize,)* route: Bound) -> *mut u8 {
            let (block, request) = (ptr::with_exposed_provenance_mut($block), Request::new($size, $alignment, $offset));
            // SAFETY: the contract is the same.
            unsafe { serve(route, block, request, $zeroed, [$($argument),*]) }
        }
    )*};
}

aligned_functions! {
    malloc(size, alignment, c, d, e) = 0, (size, alignment, 0), false;
    offset_malloc(size, alignment, offset, d, e) = 0, (size, alignment, offset), false;
    realloc(block, size, alignment, d, e) = block, (size, alignment, 0), false;
    offset_realloc(block, size, alignment, offset, e) = block, (size, alignment, offset), false;
    recalloc(block, count, size, alignment, e) = block, (count.saturating_mul(size), alignment, 0), true;
    offset_recalloc(block, count, size, alignment, offset) = block, (count.saturating_mul(size), alignment, offset), true;
}
