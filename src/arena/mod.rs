//! An arena: allocating moves a pointer, freeing does nothing, and a reset releases everything.
//!
//! Memory comes in chunks, and each thread fills a run of the current chunk with no lock and no atomic
//! operation. Marks take 7% of a chunk. `size_of` reads one; `block_of` walks back to one.

mod poisoned;

mod backing;
mod chunk;
mod lane;
mod marks;

use core::any::Any;
use core::iter;
use core::ptr::NonNull;

use crate::abi::status::{Error, VTH_IN_USE, VTH_WRONG_KIND};
use crate::allocator::{Align, Allocator, Origin, Stats};
use crate::base::per_thread::PerThread;
use crate::base::records;
use crate::base::report::{self, VTH_REPORT_FOREIGN_POINTER, VTH_REPORT_INTERIOR_POINTER};
use crate::base::sync::{Field, Lock, VisitLock};
use crate::handle::Handle;
use crate::os::tools::Tool;
pub use backing::Backing;
use chunk::Chunk;
use lane::Lane;
use marks::{ADDRESS_LIMIT, GRANULE, LONGEST_SHORT, Marks};
pub use poisoned::PoisonedArena;

const LANES: usize = 32;
const SHORTEST_LONG: usize = LONGEST_SHORT + 1;
const FIRST_CHUNK: usize = 8 << 10;

#[derive(Default)]
struct Supply {
    /// The parent's chunk that runs are cut from.
    current: Option<&'static Chunk>,
    /// About how much it has taken from the parent.
    held: usize,
    /// About how much it needed before the last reset.
    expected: usize,
}

impl Supply {
    /// Chunks grow by half as a rule. They grow faster towards what the last round needed, since an arena that
    /// is reset for every frame would otherwise spend most of its time asking its parent.
    fn next_chunk(&self) -> usize {
        FIRST_CHUNK + (self.held / 2).max(self.expected.saturating_sub(self.held).min(16 * self.held))
    }
}

pub struct Arena {
    /// Threads keep their lanes until a reset, and claim them under the lock.
    lanes: PerThread<Lane, LANES, LANES>,
    /// For threads that found no lane vacant.
    shared: Lane,
    supply: Lock<Supply>,
    /// The parent's chunks. Written under the lock; queries walk the list without it.
    newest: Field<Option<&'static Chunk>>,
    backing: Backing,
    /// Set inside a [`PoisonedArena`].
    tool: Option<Tool>,
}

/// A request as whole granules.
fn rounded(size: usize) -> Option<usize> {
    (size < ADDRESS_LIMIT).then(|| size.max(1).next_multiple_of(GRANULE))
}

impl Arena {
    pub fn new(backing: Backing) -> Self {
        let (lanes, shared, supply, newest) = Default::default();
        Self { lanes, shared, supply, newest, backing, tool: None }
    }

    /// The arena that an allocator is, or that it poisons.
    pub fn within(allocator: &dyn Allocator) -> Option<&Self> {
        let allocator: &dyn Any = allocator;
        allocator
            .downcast_ref()
            .or_else(|| allocator.downcast_ref().map(|outer: &PoisonedArena| &outer.arena))
    }

    fn poison(&self, chunk: &Chunk, bytes: usize) {
        self.tool.inspect(|tool| tool.poison(chunk.start().as_ptr(), bytes));
    }

    fn unpoison(&self, chunk: &Chunk) {
        self.tool.inspect(|tool| tool.unpoison(chunk.start().as_ptr(), chunk.room));
    }

    /// Releases every block of the arena behind a handle. Whatever is built on it may hold some.
    ///
    /// # Safety
    /// No call on it is in flight, and unless this fails its blocks are used no more.
    pub unsafe fn reset(handle: Handle) -> Result<(), Error> {
        let arena = Self::within(&*handle).ok_or(Error(VTH_WRONG_KIND))?;
        if handle.in_use() {
            return Err(Error(VTH_IN_USE));
        }
        let mut supply = arena.supply.lock();
        let used = arena.sum(|lane| lane.bytes.get());
        arena.busy_lanes().for_each(Lane::clear);
        arena.lanes.vacate();
        if let Some(buffer) = arena.backing.buffer() {
            arena.poison(buffer, buffer.room - buffer.unused().len());
            buffer.empty();
        }
        *supply = Supply { expected: used + used / 16, ..Supply::default() };
        drop(supply);
        // SAFETY: the caller gives the blocks up, and no lane leads to a chunk.
        unsafe { arena.release_chunks() };
        Ok(())
    }

    /// # Safety
    /// Nothing uses the chunks any more.
    unsafe fn release_chunks(&self) {
        let chunks = self.grown();
        self.newest.set(None);
        for chunk in chunks {
            self.unpoison(chunk);
            // SAFETY: `adopt` took the record from `records`, and the iterator has already read its link.
            unsafe {
                self.backing.parent().inspect(|parent| parent.deallocate(chunk.start().as_ptr()));
                records::free(NonNull::from(chunk));
            }
        }
    }

    fn grown(&self) -> impl Iterator<Item = &Chunk> {
        iter::successors(self.newest.acquire(), |chunk| chunk.older.get())
    }

    fn chunk_of(&self, address: *const u8) -> Option<&Chunk> {
        let holds = |chunk: &&Chunk| chunk.addresses().contains(&address.addr());
        self.backing.buffer().filter(holds).or_else(|| self.grown().find(holds))
    }

    fn current(&self, supply: &Supply) -> Option<&Chunk> {
        self.backing.buffer().or(supply.current)
    }

    fn busy_lanes(&self) -> impl Iterator<Item = &Lane> {
        self.lanes.iter().chain([&self.shared])
    }

    fn sum(&self, share: fn(&Lane) -> usize) -> usize {
        self.busy_lanes().map(share).sum()
    }

    fn adopt(&self, supply: &mut Supply, chunk: Chunk) -> Option<()> {
        // SAFETY: the record lasts until `release_chunks`.
        let chunk = unsafe { records::new(|| chunk)?.as_ref() };
        self.poison(chunk, chunk.room);
        chunk.older.set(self.newest.get());
        self.newest.publish(Some(chunk));
        supply.current = chunk.marks().map_or(supply.current, |_| Some(chunk));
        Some(())
    }

    /// A buffer cannot grow, so its shares shrink quickly enough to leave room however many threads come.
    fn refill(&self, supply: &Supply, lane: &Lane, bytes: usize, align: Align) -> Option<()> {
        let shares = self.backing.buffer().map_or(1, |_| 2 * self.lanes.threads().pow(2));
        lane.refill(self.current(supply)?, shares, bytes, align)
    }

    /// A block from the current chunk, for a thread whose run has no room for it.
    fn cut(&self, supply: &Supply, bytes: usize, align: Align) -> Option<NonNull<u8>> {
        let lane = self.lanes.claim().unwrap_or(&self.shared);
        let take = || lane.admit_and_take(self.chunk_of(lane.place())?, bytes, align);
        lane.take(bytes, align).or_else(take).or_else(|| {
            self.refill(supply, lane, bytes, align)?;
            take()
        })
    }

    /// `extern "C"` cannot unwind, which lets the fast path jump here with no stack frame.
    #[inline(never)]
    #[expect(improper_ctypes_definitions)]
    extern "C" fn allocate_slow(&self, size: usize, align: Align) -> Option<NonNull<u8>> {
        let bytes = rounded(size)?;
        self.lanes.get().and_then(|lane| lane.take(bytes, align)).or_else(|| {
            let supply = self.supply.lock();
            let (block, wanted) = (self.cut(&supply, bytes, align), supply.next_chunk());
            drop(supply);
            block.or_else(|| self.grow(bytes, align, wanted))
        })
    }

    /// A block from a new chunk, of about `wanted` bytes if the parent has them. The parent may report,
    /// so it is called without the lock.
    fn grow(&self, bytes: usize, align: Align, wanted: usize) -> Option<NonNull<u8>> {
        let parent = self.backing.parent()?;
        // Room for a whole number of such blocks, so that a series of them wastes none.
        let stride = bytes.next_multiple_of(align.bytes());
        let counts = iter::successors(Some(wanted / stride), |count| Some(count / 2));
        let marked = counts.take_while(|&count| count > 1).find_map(|count| {
            let start = parent.allocate(Marks::footprint(count * stride), align)?;
            // SAFETY: the block is the arena's until it is given back.
            Some(unsafe { Chunk::marked(start, count * stride) })
        });
        let chunk = marked.or_else(|| Some(Chunk::single(parent.allocate(bytes, align)?, bytes)))?;
        let (start, room, is_single) = (chunk.start(), chunk.room, chunk.marks().is_none());

        let mut supply = self.supply.lock();
        // Another thread may have grown the arena meanwhile.
        let block = self.cut(&supply, bytes, align);
        if block.is_some() || self.adopt(&mut supply, chunk).is_none() {
            drop(supply);
            // SAFETY: nothing has seen the chunk.
            unsafe { parent.deallocate(start.as_ptr()) };
            return block;
        }
        supply.held += room.max(stride);
        if is_single {
            self.shared.count(bytes);
            return Some(start);
        }
        self.cut(&supply, bytes, align)
    }

    /// Lengthens the last block that this thread cut.
    ///
    /// # Safety
    /// As for [`Lane::extend`].
    unsafe fn extend(&self, block: NonNull<u8>, old: usize, new: usize) -> bool {
        let Some(lane) = self.lanes.get().filter(|lane| lane.follows(block, old)) else { return false };
        if lane.left() < new - old {
            self.refill(&self.supply.lock(), lane, new - old, Align::MIN);
        }
        // SAFETY: the contract is the same.
        unsafe { lane.extend(block, old, new) }
    }

    /// # Safety
    /// As for [`Allocator::reallocate`], and `allocate` gives a new block with this alignment.
    #[inline(always)]
    unsafe fn reallocate_with(
        &self,
        block: NonNull<u8>,
        size: usize,
        align: Align,
        allocate: impl FnOnce(usize) -> Option<NonNull<u8>>,
    ) -> Option<NonNull<u8>> {
        let found = self.chunk_of(block.as_ptr()).map(|chunk| (chunk, chunk.size_at(block.addr().get())));
        let Some((chunk, old)) = found.filter(|&(_, old)| old > 0) else {
            let inside = self.owns(block.as_ptr());
            let problem = if inside { VTH_REPORT_INTERIOR_POINTER } else { VTH_REPORT_FOREIGN_POINTER };
            report::misuse(problem, &"an arena", block.as_ptr());
            return None;
        };
        let new = rounded(size)?;
        // SAFETY: the block has `old` bytes, which the caller gives up, and a new one overlaps no other.
        unsafe {
            if align.fits(block) && (new <= old || chunk.marks().is_some() && self.extend(block, old, new)) {
                return Some(block);
            }
            allocate(new).inspect(|moved| moved.copy_from_nonoverlapping(block, old.min(new)))
        }
    }
}

impl Drop for Arena {
    fn drop(&mut self) {
        self.backing.buffer().inspect(|buffer| self.unpoison(buffer));
        // SAFETY: nothing else can reach the arena.
        unsafe { self.release_chunks() };
    }
}

// SAFETY: each part of a chunk goes to one run, under the lock, and a run hands each of its bytes out once.
unsafe impl Allocator for Arena {
    #[inline(always)]
    fn allocate(&self, size: usize, align: Align) -> Option<NonNull<u8>> {
        let take = || self.lanes.at_home()?.take((size + GRANULE - 1) & !(GRANULE - 1), align);
        // Each arm tells the compiler which kind of mark it makes.
        let block = match size {
            1..=LONGEST_SHORT => take(),
            SHORTEST_LONG..ADDRESS_LIMIT => take(),
            _ => None,
        };
        if block.is_some() {
            return block;
        }
        self.allocate_slow(size, align)
    }

    unsafe fn reallocate(&self, block: NonNull<u8>, size: usize, align: Align) -> Option<NonNull<u8>> {
        // SAFETY: the contract is the same.
        unsafe { self.reallocate_with(block, size, align, |size| self.allocate(size, align)) }
    }

    #[inline(always)]
    unsafe fn deallocate(&self, _: *mut u8) {}

    fn size_of(&self, block: *const u8) -> usize {
        self.chunk_of(block).map_or(0, |chunk| chunk.size_at(block.addr()))
    }

    fn block_of(&self, address: *const u8) -> Option<NonNull<u8>> {
        self.chunk_of(address)?.block_of(address.addr())
    }

    fn in_territory(&self, address: *const u8) -> bool {
        self.chunk_of(address).is_some()
    }

    /// Blocks count until a reset. What is left of other threads' runs is out of the caller's reach.
    fn stats(&self) -> Stats {
        let beyond = self.backing.limits();
        let supply = self.supply.lock();
        let vacant = Lane::default();
        let lane =
            self.lanes.get().unwrap_or(if self.lanes.threads() == LANES { &self.shared } else { &vacant });
        let at_hand = self.current(&supply).map_or(0, |chunk| lane.reach(chunk));
        let live_bytes = self.sum(|lane| lane.bytes.get());
        let capacity = beyond.capacity.max(live_bytes);
        let available_bytes = beyond.available_bytes.saturating_add(at_hand).min(capacity - live_bytes);
        Stats {
            capacity,
            live_bytes,
            live_blocks: self.sum(|lane| lane.blocks.get()),
            available_bytes,
            largest_request: beyond.largest_request.max(at_hand).min(available_bytes),
        }
    }

    fn origin(&self) -> Origin<'_> {
        match &self.backing {
            Backing::Parent(parent) => Origin::Parent(parent.allocator()),
            Backing::Buffer(buffer) => Origin::Buffer(buffer.start().as_ptr()),
        }
    }

    fn visit_locks(&self, visit: VisitLock) {
        visit(self.supply.raw());
    }
}
