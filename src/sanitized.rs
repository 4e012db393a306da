//! What stands in for a heap while a sanitizer or Memcheck watches: each block is one of the tool's `malloc`, of
//! exactly the size asked for. The tool then sees overruns, late uses and leaks as it does for any other block.
//!
//! One index of blocks serves all such heaps. It lies where the tools find no pointers, so it hides no leak.

use core::num::NonZero;
use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use core::sync::atomic::{AtomicPtr, AtomicUsize};
use core::{fmt, iter};

use crate::abi::status::{Error, VTH_LEAK, VTH_NO_MEMORY};
use crate::allocator::{Align, Allocator, Stats};
use crate::base::budget::Budget;
use crate::base::index::{Index, Radix, Reserve, Supplied};
use crate::base::report::{
    self, VTH_REPORT_DOUBLE_FREE, VTH_REPORT_FOREIGN_POINTER, VTH_REPORT_IN_USE, VTH_REPORT_INTERIOR_POINTER,
};
use crate::base::sync::Field;
use crate::base::{records, stacks};
use crate::heap;
use crate::os::tools::Tool;

struct Blocks {
    /// A block's tag is its alignment, as a power of two.
    index: Index,
    /// The heap of the block at each start. One array would cover only half of the address space.
    heaps: [Radix<AtomicPtr<SanitizedHeap>>; 2],
}

static BLOCKS: AtomicPtr<Blocks> = AtomicPtr::new(ptr::null_mut());

impl Blocks {
    #[inline(always)]
    fn get() -> Option<&'static Self> {
        // SAFETY: the record lasts until `unload`, when no call can follow. Pairs with `get_or_make`.
        unsafe { BLOCKS.load(Acquire).as_ref() }
    }

    fn get_or_make() -> Option<&'static Self> {
        Self::get().or_else(|| {
            // SAFETY: null is a pointer.
            let blocks = Self { index: Index::new()?, heaps: unsafe { [Radix::new()?, Radix::new()?] } };
            let record = records::new(|| blocks)?;
            if BLOCKS.compare_exchange(ptr::null_mut(), record.as_ptr(), AcqRel, Acquire).is_err() {
                // SAFETY: another thread won, and nobody has seen this record.
                unsafe { records::free(record) };
            }
            Self::get()
        })
    }

    /// The array and the key for a block's heap.
    fn place(&self, block: Supplied) -> (&Radix<AtomicPtr<SanitizedHeap>>, usize) {
        let granule = block.start.addr().get() / Align::MIN.bytes();
        (&self.heaps[granule % 2], granule / 2)
    }

    fn heap_of(&self, block: Supplied) -> *const SanitizedHeap {
        let (heaps, key) = self.place(block);
        heaps.get(key).map_or(ptr::null(), |heap| heap.load(Relaxed))
    }
}

/// It must not move once it has been used, since its blocks know it by its address.
pub struct SanitizedHeap {
    tool: Tool,
    blocks: &'static Blocks,
    capacity: Budget,
    live_blocks: AtomicUsize,
    live_bytes: AtomicUsize,
    owner: Field<*mut ()>,
    name: [u8; 64],
}

impl SanitizedHeap {
    pub fn new(tool: Tool, options: &heap::Options) -> Result<Self, Error> {
        let mut name = [0; _];
        iter::zip(&mut name, options.name).for_each(|(to, &from)| *to = from);
        Ok(Self {
            tool,
            blocks: Blocks::get_or_make().ok_or(Error(VTH_NO_MEMORY))?,
            capacity: Budget::new(options.capacity.map_or(usize::MAX, NonZero::get)),
            live_blocks: AtomicUsize::new(0),
            live_bytes: AtomicUsize::new(0),
            owner: Field::default(),
            name,
        })
    }

    /// Sets what [`owner_of`] answers for its blocks.
    pub fn settle(&self, owner: *mut ()) {
        self.owner.set(owner);
    }

    fn is_mine(&self, block: &Supplied) -> bool {
        ptr::eq(self.blocks.heap_of(*block), self)
    }

    fn holding(&self, address: *const u8) -> Option<Supplied> {
        self.blocks.index.holding(address.addr()).filter(|block| self.is_mine(block))
    }

    pub fn for_each_block(&self, mut visit: impl FnMut(Supplied)) {
        self.blocks.index.for_each(&mut |block| {
            if self.is_mine(&block) {
                visit(block);
            }
        });
    }

    /// A block, whatever the capacity. Calls are in line so that they take few frames of the tool's stacks.
    #[inline(always)]
    fn obtain(&self, size: usize, align: Align) -> Option<NonNull<u8>> {
        let start = self.tool.allocate(size, align.bytes(), stacks::caller)?;
        let (block, reserve) =
            (Supplied { start, size, tag: align.bytes().ilog2() as u8 }, Reserve::default());
        let (heaps, key) = self.blocks.place(block);
        let recorded = heaps.get_or_make(key, &reserve).and_then(|heap| {
            heap.store(ptr::from_ref(self).cast_mut(), Relaxed);
            self.blocks.index.insert(block, &reserve)
        });
        if recorded.is_none() {
            // SAFETY: nobody has seen the block.
            unsafe { self.tool.free(start, align.bytes(), stacks::caller) };
            return None;
        }
        self.live_blocks.fetch_add(1, Relaxed);
        self.live_bytes.fetch_add(size, Relaxed);
        Some(start)
    }

    /// # Safety
    /// The block is live, and used no more.
    #[inline(always)]
    unsafe fn release(&self, block: Supplied) {
        // It leaves the index first, since another thread may get its address at once.
        self.blocks.index.remove(block.start.addr().get());
        self.live_blocks.fetch_sub(1, Relaxed);
        self.live_bytes.fetch_sub(block.size, Relaxed);
        // SAFETY: the contract is the same.
        unsafe { self.tool.free(block.start, 1 << block.tag, stacks::caller) };
    }

    /// The block that starts here and may be freed, or else a report.
    fn checked_block(&self, start: *const u8) -> Option<Supplied> {
        let index = &self.blocks.index;
        let problem = match index.starting_at(start.addr()).or_else(|| index.holding(start.addr())) {
            Some(block) if !self.is_mine(&block) => VTH_REPORT_FOREIGN_POINTER,
            Some(block) if block.start.as_ptr().cast_const() != start => VTH_REPORT_INTERIOR_POINTER,
            Some(block) if hosts_a_region(block) => VTH_REPORT_IN_USE,
            Some(block) => return Some(block),
            None if index.tombstone(start.addr()).is_some() => VTH_REPORT_DOUBLE_FREE,
            None => VTH_REPORT_FOREIGN_POINTER,
        };
        report::misuse(problem, self, start);
        None
    }

    /// Whether a block was freed here, and `malloc` has given its address to nobody since.
    fn is_still_free(&self, address: *const u8) -> bool {
        let Some(size) = self.blocks.index.tombstone(address.addr()) else { return false };
        // A tool that poisons nothing offers the last block that was freed first.
        self.tool.is_poisoned(address).unwrap_or_else(|| {
            self.tool.allocate(size, Align::MIN.bytes(), || None).is_some_and(|probe| {
                // SAFETY: nobody has seen the block.
                unsafe { self.tool.free(probe, Align::MIN.bytes(), || None) };
                probe.as_ptr().cast_const() == address
            })
        })
    }
}

fn hosts_a_region(block: Supplied) -> bool {
    heap::has_region_in(block.start.as_ptr(), block.size, 0)
}

// SAFETY: blocks are the tool's, which gets one back only as it leaves the index.
unsafe impl Allocator for SanitizedHeap {
    #[inline(never)]
    fn allocate(&self, size: usize, align: Align) -> Option<NonNull<u8>> {
        let size = Supplied::usable(size)?;
        self.capacity.spend(size, || self.obtain(size, align))
    }

    /// Any change of size moves the block, so that the tool sees a stale pointer.
    #[inline(never)]
    unsafe fn reallocate(&self, start: NonNull<u8>, size: usize, align: Align) -> Option<NonNull<u8>> {
        let (old, size) = (self.checked_block(start.as_ptr())?, Supplied::usable(size)?);
        if size == old.size && align.fits(start) {
            return Some(start);
        }
        let new = self.capacity.spend(size.saturating_sub(old.size), || self.obtain(size, align))?;
        // SAFETY: they are two live blocks, each at least this long, and the caller gives the old one up.
        unsafe {
            start.copy_to_nonoverlapping(new, old.size.min(size));
            self.release(old);
        }
        self.capacity.refund(old.size.saturating_sub(size));
        Some(new)
    }

    #[inline(never)]
    unsafe fn deallocate(&self, start: *mut u8) {
        if let Some(block) = (!start.is_null()).then(|| self.checked_block(start)).flatten() {
            // SAFETY: the caller gives the block up.
            unsafe { self.release(block) };
            self.capacity.refund(block.size);
        }
    }

    #[inline(never)]
    fn size_of(&self, start: *const u8) -> usize {
        self.blocks
            .index
            .starting_at(start.addr())
            .filter(|block| self.is_mine(block))
            .map_or(0, |block| block.size)
    }

    #[inline(never)]
    fn block_of(&self, address: *const u8) -> Option<NonNull<u8>> {
        self.holding(address).map(|block| block.start)
    }

    fn in_territory(&self, address: *const u8) -> bool {
        match self.blocks.index.holding(address.addr()) {
            Some(block) => self.is_mine(&block),
            None => self.is_still_free(address),
        }
    }

    fn stats(&self) -> Stats {
        let capacity = self.capacity.limit().unwrap_or(usize::MAX);
        // A block that is being moved counts twice for a moment.
        let live_bytes = self.live_bytes.load(Relaxed).min(capacity);
        let available_bytes = capacity - live_bytes;
        let largest_request = available_bytes.min(Supplied::LARGEST);
        Stats {
            capacity,
            live_bytes,
            live_blocks: self.live_blocks.load(Relaxed),
            available_bytes,
            largest_request,
        }
    }

    fn in_use(&self) -> bool {
        let mut in_use = false;
        if self.live_blocks.load(Relaxed) > 0 {
            self.for_each_block(|block| in_use |= hosts_a_region(block));
        }
        in_use
    }

    unsafe fn dispose(&self) -> Result<(), Error> {
        let Stats { live_blocks, live_bytes, .. } = self.stats();
        if live_blocks == 0 {
            return Ok(());
        }
        report::leak(self, live_blocks, live_bytes);
        // SAFETY: the caller gives up every block.
        self.for_each_block(|block| unsafe { self.release(block) });
        Err(Error(VTH_LEAK))
    }
}

impl fmt::Display for SanitizedHeap {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        report::heap_name(&self.name, self.owner.get()).fmt(formatter)
    }
}

/// The owner of the heap that has a block at an address, or null.
#[inline]
pub fn owner_of(address: *const u8) -> *mut () {
    let heap = Blocks::get().and_then(|blocks| Some(blocks.heap_of(blocks.index.holding(address.addr())?)));
    // SAFETY: a live block names a live heap. One that is being destroyed is still mapped.
    heap.and_then(|heap| unsafe { heap.as_ref() }).map_or(ptr::null_mut(), |heap| heap.owner.get())
}

/// # Safety
/// No heap lives.
pub unsafe fn unload() {
    // SAFETY: the record came from `records`, and no heap is left to use it.
    NonNull::new(BLOCKS.swap(ptr::null_mut(), AcqRel)).inspect(|&blocks| unsafe { records::free(blocks) });
}
