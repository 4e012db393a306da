//! An arena while a sanitizer or Memcheck watches. Its chunks are poisoned, and this lifts that from exactly the bytes
//! that were asked for. It is a type of its own so that an ordinary arena's calls test nothing.

use core::ptr::NonNull;

use super::Arena;
use super::marks::GRANULE;
use crate::allocator::{Align, Allocator, Origin, Stats};
use crate::base::sync::VisitLock;
use crate::os::tools::{Roots, Tool};

/// Gaps between blocks take at most one part in this many of a buffer.
const SHARE: usize = 16;

pub struct PoisonedArena {
    pub(super) arena: Arena,
    tool: Tool,
    _roots: Option<Roots>,
}

impl PoisonedArena {
    pub fn new(mut arena: Arena, tool: Tool) -> Self {
        arena.tool = Some(tool);
        let buffer = arena.backing.buffer().inspect(|buffer| arena.poison(buffer, buffer.room));
        Self { _roots: buffer.map(|buffer| Roots::new(buffer.start().as_ptr(), buffer.room)), arena, tool }
    }

    /// Tries a size that leaves a poisoned gap before the next block, and then one that does not.
    fn with_gap(&self, size: usize, attempt: impl Fn(usize) -> Option<NonNull<u8>>) -> Option<NonNull<u8>> {
        let gaps = self.arena.sum(|lane| lane.blocks.get()) * GRANULE;
        let is_affordable = self.arena.backing.buffer().is_none_or(|buffer| gaps < buffer.room / SHARE);
        is_affordable.then(|| attempt(size.saturating_add(1))).flatten().or_else(|| attempt(size))
    }
}

// SAFETY: every block is the arena's.
unsafe impl Allocator for PoisonedArena {
    #[inline(never)]
    fn allocate(&self, size: usize, align: Align) -> Option<NonNull<u8>> {
        let block = self.with_gap(size, |size| self.arena.allocate(size, align))?;
        self.tool.unpoison_new(block.as_ptr(), size);
        Some(block)
    }

    #[inline(never)]
    unsafe fn reallocate(&self, block: NonNull<u8>, size: usize, align: Align) -> Option<NonNull<u8>> {
        // A refusal is reported once, so it is not tried twice.
        let old_size = self.size_of(block.as_ptr());
        let attempt = |size| {
            let allocate = |size| {
                self.arena.allocate(size, align).inspect(|new| self.tool.unpoison_new(new.as_ptr(), size))
            };
            // SAFETY: the contract is the same.
            unsafe { self.arena.reallocate_with(block, size, align, allocate) }
        };
        let new = if old_size == 0 { attempt(size) } else { self.with_gap(size, attempt) }?;
        if new != block {
            self.tool.poison(block.as_ptr(), old_size);
        }
        let usable = self.size_of(new.as_ptr());
        self.tool.poison(new.as_ptr().wrapping_add(size), usable - size);
        Some(new)
    }

    #[inline(never)]
    unsafe fn deallocate(&self, block: *mut u8) {
        self.tool.poison(block, self.arena.size_of(block));
    }

    /// Whoever asks may use every byte.
    #[inline(never)]
    fn size_of(&self, block: *const u8) -> usize {
        let size = self.arena.size_of(block);
        self.tool.unpoison(block, size);
        size
    }

    fn block_of(&self, address: *const u8) -> Option<NonNull<u8>> {
        self.arena.block_of(address)
    }

    fn in_territory(&self, address: *const u8) -> bool {
        self.arena.in_territory(address)
    }

    fn stats(&self) -> Stats {
        self.arena.stats()
    }

    fn origin(&self) -> Origin<'_> {
        self.arena.origin()
    }

    fn visit_locks(&self, visit: VisitLock) {
        self.arena.visit_locks(visit);
    }
}
