//! The debug allocator: guards around each block, a quarantine for freed ones, and a call stack for each.
//!
//! An allocation or a free takes the lock of its thread's shard, and none that all threads share. No lock is held
//! while it calls the inner allocator, the unwinder, the symboliser or a report handler, since any of them may call
//! back in through `malloc`.

mod alloc;
mod free;
mod report;

mod quarantine;
mod table;

mod block;

use core::num::NonZero;
use core::ops::Deref;
use core::ptr::NonNull;

use crate::abi::status::{Error, VTH_LEAK, VTH_NO_MEMORY};
use crate::allocator::{
    Align, Allocator, Claim, Origin, Route, Routing, Stats, by_default_route, inherits, is_foreign,
};
use crate::base::budget::Budget;
use crate::base::report::leakage;
use crate::base::stacks::{self, StackId};
use crate::base::sync::{Field, Lock, VisitLock};
use crate::handle::{Handle, Lease};
use crate::os::tools::{self, Roots, Tool};
use block::{Block, Guards};
use quarantine::Quarantine;
use table::{BlockTable, Room};

const DEFAULT_QUARANTINE: usize = 16 << 20;
/// Of an inner allocator with a limit, the guards and the quarantine each get one part in this many.
const SHARE: usize = 64;
/// An allocator can be filled to 90% from 16 MiB up. A region of that size has a little less.
const SMALL_CAPACITY: usize = 15 << 20;

#[derive(Clone, Copy, Default)]
pub struct Options {
    pub quarantine_bytes: Option<NonZero<usize>>,
    pub always_guard: bool,
    pub skip_symbols: bool,
    pub skip_stacks: bool,
}

pub enum Inner {
    Borrowed(Lease),
    /// A heap that the user knows only by the debug allocator's handle, and that the registry destroys with it.
    /// The debug allocator keeps its capacity for it, if that is given, so that guards do not count.
    Own {
        heap: Handle,
        capacity: Option<NonZero<usize>>,
        _region: Option<Roots>,
    },
}

impl Deref for Inner {
    type Target = Handle;

    fn deref(&self) -> &Handle {
        match self {
            Self::Borrowed(lease) => lease,
            Self::Own { heap, .. } => heap,
        }
    }
}

pub struct Debug {
    inner: Inner,
    options: Options,
    /// A sanitizer or Memcheck, for which guards and freed blocks are poisoned too.
    tool: Option<Tool>,
    capacity: Budget,
    /// The inner allocator's capacity, or `usize::MAX`.
    inner_limit: usize,
    /// What guards may take of that.
    guard_budget: Budget,
    /// Whether the inner allocator takes blocks that it never made.
    inherits: bool,
    /// Its own, for reports.
    handle: Field<*mut ()>,
    /// Whether the host reads freed blocks, which must then keep their contents.
    read_after_free: Field<bool>,
    /// The last thread to report a block that left the quarantine, until it has done so.
    reporter: Field<usize>,
    table: BlockTable,
    room: Lock<Room>,
    quarantine: Quarantine,
}

impl Debug {
    #[inline(never)]
    pub fn new(inner: Inner, options: Options) -> Result<Self, Error> {
        let inner_limit = if is_foreign(&**inner) { usize::MAX } else { inner.stats().capacity };
        let (capacity, always_guard) = match inner {
            Inner::Own { capacity, .. } => (capacity, false),
            Inner::Borrowed(_) => (None, options.always_guard || inner_limit < SMALL_CAPACITY),
        };
        let guards_are_free = inner_limit == usize::MAX || always_guard;
        // A tool sees a late use only while the block is held, and a small region would hold next to nothing.
        let tool = tools::active();
        let default_quarantine = DEFAULT_QUARANTINE.min(inner_limit / if tool.is_some() { 4 } else { SHARE });
        let quarantine_bytes = options.quarantine_bytes.map(NonZero::get);
        stacks::note_entries(&[Self::alloc as _, Self::realloc as _, Self::free as _]);
        Ok(Self {
            options,
            tool,
            capacity: Budget::new(capacity.map_or(usize::MAX, NonZero::get)),
            inner_limit,
            guard_budget: Budget::new(if guards_are_free { usize::MAX } else { inner_limit / SHARE }),
            inherits: inherits(&**inner),
            handle: Field::default(),
            read_after_free: Field::default(),
            reporter: Field::default(),
            table: BlockTable::new().ok_or(Error(VTH_NO_MEMORY))?,
            room: Lock::default(),
            quarantine: Quarantine::new(quarantine_bytes.unwrap_or(default_quarantine)),
            inner,
        })
    }

    /// Tells it the handle that users know it by.
    pub fn set_handle(&self, handle: Handle) {
        self.handle.set(handle.as_ptr());
        self.own_heap().inspect(|heap| heap.settle(handle));
    }

    pub fn own_heap(&self) -> Option<Handle> {
        if let Inner::Own { heap, .. } = self.inner { Some(heap) } else { None }
    }

    /// The caller's stack, if stacks are recorded.
    #[inline(always)]
    fn capture(&self, depth: usize) -> StackId {
        if self.options.skip_stacks { StackId::default() } else { stacks::capture(depth) }
    }

    /// Whether a pointer that it never made goes on to the inner allocator. A heap of its own has none.
    fn takes_strangers(&self, route: Route) -> bool {
        self.inherits || route.inherited && self.own_heap().is_none()
    }

    /// The number of live blocks, and their bytes. A call in flight can make a sum negative, which counts as 0.
    #[inline(never)]
    fn live(&self) -> (usize, usize) {
        let (blocks, bytes) = self.quarantine.shards().fold((0isize, 0isize), |(blocks, bytes), shard| {
            (blocks.wrapping_add_unsigned(shard.live_blocks), bytes.wrapping_add_unsigned(shard.live_bytes))
        });
        (blocks.max(0).cast_unsigned(), bytes.max(0).cast_unsigned())
    }

    /// Answers about a live block. An address in no block of ours may be the inner allocator's to answer for.
    fn ask<T>(
        &self,
        ours: Option<Block>,
        answer: fn(Block) -> T,
        inners: impl FnOnce() -> Option<T>,
    ) -> Option<T> {
        ours.map(answer).or_else(|| self.inherits.then(inners)?)
    }
}

// SAFETY: each block lies within a block of the inner allocator, at a multiple of its alignment from the
// start, and that inner block is released only after the user has freed it.
unsafe impl Routing for Debug {
    fn allocate_via(&self, route: Route, size: usize, align: Align) -> Option<NonNull<u8>> {
        self.alloc(size, align, route.second, false)
    }

    unsafe fn reallocate_via(
        &self,
        route: Route,
        block: NonNull<u8>,
        size: usize,
        align: Align,
    ) -> Option<NonNull<u8>> {
        // SAFETY: the contract is the same.
        unsafe { self.realloc(route, block, size, align) }
    }

    unsafe fn deallocate_via(&self, route: Route, block: *mut u8) {
        // SAFETY: the contract is the same.
        unsafe { self.free(route, block) }
    }

    fn claim_via(&self, route: Route, address: *const u8) -> Claim {
        let is_held = self.table.holding(address).is_some();
        if is_held { Claim::Certain } else { route.claim(&**self.inner, address) }
    }

    fn inherits(&self) -> bool {
        self.inherits
    }
}

// SAFETY: as above.
unsafe impl Allocator for Debug {
    by_default_route!();

    fn allocate_zeroed(&self, size: usize, align: Align) -> Option<NonNull<u8>> {
        self.alloc(size, align, false, true)
    }

    fn size_of(&self, start: *const u8) -> usize {
        let ours = self.table.starting_at(start);
        // Without guards a block may be larger than was asked for, and whoever asks may use every byte.
        if let (Some(tool), Some(block @ Block { guards: Guards::NONE, .. })) = (self.tool, ours) {
            block.unpoison(tool);
        }
        self.ask(ours, |block| block.size, || Some(self.inner.size_of(start))).unwrap_or(0)
    }

    fn block_of(&self, address: *const u8) -> Option<NonNull<u8>> {
        self.ask(self.table.holding(address), |block| block.start(), || self.inner.block_of(address))
    }

    fn owns(&self, address: *const u8) -> bool {
        self.ask(self.table.holding(address), |_| true, || Some(self.inner.owns(address))).unwrap_or(false)
    }

    fn in_territory(&self, address: *const u8) -> bool {
        self.inner.in_territory(address)
    }

    fn origin(&self) -> Origin<'_> {
        if self.own_heap().is_some() { self.inner.origin() } else { Origin::Inner(&**self.inner) }
    }

    fn stats(&self) -> Stats {
        let (live_blocks, live_bytes) = self.live();
        let capacity = self.capacity.limit().unwrap_or(self.inner_limit);
        // A block that is being moved counts twice for a moment.
        let live_bytes = live_bytes.min(capacity);
        let mut stats = Stats {
            capacity,
            live_bytes,
            live_blocks,
            available_bytes: capacity - live_bytes,
            largest_request: usize::MAX,
        };
        if !is_foreign(&**self.inner) {
            let inner = self.inner.stats();
            if self.inner_limit < usize::MAX {
                stats.available_bytes =
                    stats.available_bytes.min(inner.available_bytes.saturating_add(self.quarantine.bytes()));
            }
            let guards = if self.guard_budget.limit().is_some() { 0 } else { block::USUAL_GUARDS };
            stats.largest_request = inner.largest_request.saturating_sub(guards);
        }
        stats.largest_request = stats.largest_request.min(stats.available_bytes);
        stats
    }

    fn trim(&self) {
        self.empty_quarantine();
        self.inner.trim();
    }

    fn keep_readable(&self) {
        self.read_after_free.set(true);
        self.inner.keep_readable();
    }

    fn visit_locks(&self, visit: VisitLock) {
        self.quarantine.visit_locks(visit);
        visit(self.room.raw());
    }

    fn in_use(&self) -> bool {
        let mut hosts_a_region = false;
        if self.live().1 >= Block::SMALLEST_HOST {
            self.table.for_each(&mut |block| hosts_a_region |= block.hosts_a_region());
        }
        hosts_a_region
    }

    unsafe fn dispose(&self) -> Result<(), Error> {
        let result = self.check();
        self.empty_quarantine();
        let (blocks, bytes) = self.live();
        if blocks == 0 {
            return result;
        }
        self.report_leaks(&leakage(self, blocks, bytes));
        // SAFETY: the caller gives up every block.
        self.table.for_each(&mut |block| unsafe { self.release(&block) });
        result.and(Err(Error(VTH_LEAK)))
    }
}
