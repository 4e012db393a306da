//! A thread's place in an arena: the run of memory that it alone fills, and its share of the counters.

use core::ptr::NonNull;

use super::chunk::Chunk;
use super::marks::{GRANULE, LONGEST_SHORT, LongMarks, ShortMarks};
use crate::allocator::Align;
use crate::base::sync::Field;

const SHORTEST_RUN: usize = 8 << 10;
const LONGEST_RUN: usize = 1 << 20;
/// How much of a run is made ready for short blocks at a time.
const SHORT_STRETCH: usize = 128 << 10;

/// Written only by its thread, or for the shared lane under the arena's lock.
/// `next..end` is a used part of the chunk that the marks belong to, with no block in it.
#[derive(Default)]
pub struct Lane {
    /// Published, so that a thread that gets an ended one's id, and with it its lane, sees all that it did.
    next: Field<*mut u8>,
    end: Field<usize>,
    /// Short blocks may lie up to here, which is at most `end`.
    short_end: Field<usize>,
    short_marks: Field<*mut Field<u8>>,
    long_marks: Field<*mut Field<usize>>,
    pub blocks: Field<usize>,
    pub bytes: Field<usize>,
}

impl Lane {
    pub fn left(&self) -> usize {
        self.end.get().saturating_sub(self.next.get().addr())
    }

    /// A block of `bytes`, which are a whole number of granules, at least one.
    #[inline(always)]
    pub fn take(&self, bytes: usize, align: Align) -> Option<NonNull<u8>> {
        // Runs are aligned to a granule already, so for the least alignment this compiles to nothing.
        let mask = align.bytes() - GRANULE;
        let start = self.next.acquire().map_addr(|next| (next + mask) & !mask);
        let end = if bytes <= LONGEST_SHORT { &self.short_end } else { &self.end };
        if start.addr() + bytes > end.get() {
            return None;
        }
        self.next.publish(start.wrapping_add(bytes));
        self.count(bytes);
        // SAFETY: the block lies in the run, and a run that is not empty is not at null.
        unsafe {
            self.mark(start.addr(), bytes);
            Some(NonNull::new_unchecked(start))
        }
    }

    /// # Safety
    /// The block is the caller's, and lies in the run's chunk. A short one starts in an admitted sector.
    #[inline(always)]
    unsafe fn mark(&self, start: usize, bytes: usize) {
        // SAFETY: the contract is the same.
        unsafe {
            if bytes <= LONGEST_SHORT {
                ShortMarks(self.short_marks.get()).set(start, bytes);
            } else {
                LongMarks(self.long_marks.get()).set(start, bytes);
            }
        }
    }

    #[inline(always)]
    pub fn count(&self, block_size: usize) {
        self.blocks.update(|blocks| blocks + 1);
        self.bytes.update(|bytes| bytes + block_size);
    }

    pub fn follows(&self, block: NonNull<u8>, bytes: usize) -> bool {
        self.next.get().addr() == block.addr().get() + bytes
    }

    /// Lengthens a block, if the run follows it and has room.
    ///
    /// # Safety
    /// The block has `old` bytes, lies in a marked chunk, and is the caller's.
    pub unsafe fn extend(&self, block: NonNull<u8>, old: usize, new: usize) -> bool {
        let fits = self.follows(block, old) && new - old <= self.left();
        if fits {
            self.next.publish(self.next.acquire().wrapping_add(new - old));
            self.bytes.update(|bytes| bytes + (new - old));
            // SAFETY: marks lie between any two chunks' blocks, so the block is in the run's chunk.
            unsafe { self.mark(block.addr().get(), new) };
        }
        fits
    }

    /// Where a new run would start: a run that borders on the unused part just grows.
    fn restart(&self, chunk: &Chunk) -> usize {
        let unused = chunk.unused().start;
        if self.end.get() == unused { self.next.get().addr() } else { unused }
    }

    /// The largest block that its thread could have without a new chunk.
    pub fn reach(&self, chunk: &Chunk) -> usize {
        self.left().max(chunk.unused().end.saturating_sub(self.restart(chunk)))
    }

    /// Gets a run with room for a block that did not fit, under the arena's lock.
    ///
    /// No other thread can have what a run leaves over, so runs start short, and take at most one of
    /// `shares` equal parts of what the chunk has to spare.
    pub fn refill(&self, chunk: &Chunk, shares: usize, bytes: usize, align: Align) -> Option<()> {
        let (marks, start) = (chunk.marks()?, self.restart(chunk));
        let needed = start.next_multiple_of(align.bytes()) + bytes;
        let spare = chunk.unused().end.checked_sub(needed)?;
        let extra = (spare / shares).min((2 * self.bytes.get()).clamp(SHORTEST_RUN, LONGEST_RUN));
        let end = needed + extra / GRANULE * GRANULE;
        chunk.use_up_to(end);
        self.short_marks.set(marks.short.0);
        self.long_marks.set(marks.long.0);
        self.short_end.set(0);
        self.next.publish(chunk.start().as_ptr().with_addr(start));
        self.end.set(end);
        Some(())
    }

    /// [`Lane::take`] for a block that needs more of the run to be made ready, under the arena's lock.
    /// `chunk` is the run's.
    pub fn admit_and_take(&self, chunk: &Chunk, bytes: usize, align: Align) -> Option<NonNull<u8>> {
        let start = self.next.get().addr().next_multiple_of(align.bytes());
        if bytes <= LONGEST_SHORT && start + bytes <= self.end.get() {
            self.short_end.set(self.end.get().min(start + SHORT_STRETCH));
            chunk.admit_short(start..self.short_end.get());
        }
        self.take(bytes, align)
    }

    /// An address in its run's chunk, or null.
    pub fn place(&self) -> *const u8 {
        self.next.get()
    }

    pub fn clear(&self) {
        self.next.set(core::ptr::null_mut());
        [&self.end, &self.short_end, &self.blocks, &self.bytes].into_iter().for_each(|field| field.set(0));
    }
}
