//! The debug allocator: guards around each block, a quarantine for freed ones, and a call stack for each.
//!
//! Every call unwinds the stack and takes one lock. No lock is held while it calls the inner allocator,
//! the unwinder, the symboliser or a report handler, since any of them may call back in through `malloc`.

mod lending;
mod taking_back;
mod tell;

mod books;

mod block;

use core::num::NonZero;
use core::ops::Deref;
use core::ptr::NonNull;

use crate::abi::status::{Error, VTH_LEAK};
use crate::allocator::{
    Align, Allocator, Claim, Origin, Route, Routing, Stats, by_default_route, inherits, is_foreign,
};
use crate::base::sync::{Field, Lock, VisitLock};
use crate::base::{report, stacks};
use crate::handle::{Handle, Lease};
use crate::heap::Heap;
use crate::registry;
use block::{Block, State};
use books::Books;
use taking_back::Stranger;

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
}

pub enum Inner {
    Borrowed(Lease),
    /// A heap that the user knows only by the debug allocator's handle, and that is destroyed with it.
    /// The debug allocator keeps its capacity for it, if that is given, so that guards do not count.
    Own(Handle, Option<NonZero<usize>>),
}

impl Inner {
    fn own_heap(&self) -> Option<&Heap> {
        self.as_heap().filter(|_| matches!(self, Self::Own(..)))
    }
}

impl Deref for Inner {
    type Target = Handle;

    fn deref(&self) -> &Handle {
        match self {
            Self::Borrowed(lease) => lease,
            Self::Own(heap, _) => heap,
        }
    }
}

pub struct Debug {
    inner: Inner,
    options: Options,
    capacity: Option<NonZero<usize>>,
    /// The inner allocator's capacity, or `usize::MAX`.
    inner_limit: usize,
    /// What guards may take of that.
    guard_budget: Option<usize>,
    quarantine_limit: usize,
    /// Whether the inner allocator takes blocks that it never made.
    inherits: bool,
    /// Its own, for reports.
    handle: Field<*mut ()>,
    /// Whether the host reads freed blocks, which must then keep their contents.
    read_after_free: Field<bool>,
    /// The last thread to report a block that left the quarantine, until it has done so.
    reporter: Field<usize>,
    books: Lock<Books>,
}

impl Debug {
    pub fn new(inner: Inner, options: Options) -> Self {
        let inner_limit = if is_foreign(&**inner) { usize::MAX } else { inner.stats().capacity };
        let (capacity, always_guard) = match inner {
            Inner::Own(_, capacity) => (capacity, false),
            Inner::Borrowed(_) => (None, options.always_guard || inner_limit < SMALL_CAPACITY),
        };
        Self {
            options,
            capacity,
            inner_limit,
            guard_budget: (inner_limit < usize::MAX && !always_guard).then_some(inner_limit / SHARE),
            quarantine_limit: options
                .quarantine_bytes
                .map_or(DEFAULT_QUARANTINE.min(inner_limit / SHARE), NonZero::get),
            inherits: inherits(&**inner),
            handle: Field::default(),
            read_after_free: Field::default(),
            reporter: Field::default(),
            books: Lock::default(),
            inner,
        }
    }

    /// Tells it the handle that users know it by.
    pub fn set_handle(&self, handle: Handle) {
        stacks::note_entries(&[Self::lend as _, Self::relend as _, Self::take_back as _]);
        self.handle.set(handle.as_ptr());
        self.inner.own_heap().inspect(|heap| heap.set_owner(handle.as_ptr()));
    }

    /// A heap of its own has no block that it does not know.
    fn stranger(&self, route: Route) -> Stranger {
        Stranger { passed_on: self.inherits || route.inherited && self.inner.own_heap().is_none(), route }
    }

    /// Answers about a live block. An address in no block of ours may be the inner allocator's to answer for.
    fn ask<T>(
        &self,
        address: *const u8,
        ours: fn(Block) -> T,
        inners: impl FnOnce() -> Option<T>,
    ) -> Option<T> {
        let held = self.books.lock().around(address);
        match held {
            Some(block) => (block.state == State::Live && block.holds(address)).then(|| ours(block)),
            None => self.inherits.then(inners)?,
        }
    }
}

// SAFETY: each block lies within a block of the inner allocator, at a multiple of its alignment from the
// start, and that inner block is released only after the user has freed it.
unsafe impl Routing for Debug {
    fn allocate_via(&self, route: Route, size: usize, align: Align) -> Option<NonNull<u8>> {
        self.lend(size, align, route.second, false)
    }

    unsafe fn reallocate_via(
        &self,
        route: Route,
        block: NonNull<u8>,
        size: usize,
        align: Align,
    ) -> Option<NonNull<u8>> {
        // SAFETY: the contract is the same.
        unsafe { self.relend(block, size, align, self.stranger(route)) }
    }

    unsafe fn deallocate_via(&self, route: Route, block: *mut u8) {
        // SAFETY: the contract is the same.
        unsafe { self.take_back(block, self.stranger(route)) }
    }

    fn claim_via(&self, route: Route, address: *const u8) -> Claim {
        let is_held = self.books.lock().around(address).is_some();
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
        self.lend(size, align, false, true)
    }

    fn size_of(&self, start: *const u8) -> usize {
        let found = self.ask(
            start,
            |block| (block.start().addr().get(), block.size),
            || Some((start.addr(), self.inner.size_of(start))),
        );
        found.filter(|found| found.0 == start.addr()).map_or(0, |(_, size)| size)
    }

    fn block_of(&self, address: *const u8) -> Option<NonNull<u8>> {
        self.ask(address, |block| block.start(), || self.inner.block_of(address))
    }

    fn owns(&self, address: *const u8) -> bool {
        self.ask(address, |_| true, || Some(self.inner.owns(address))).unwrap_or(false)
    }

    fn in_territory(&self, address: *const u8) -> bool {
        self.inner.in_territory(address)
    }

    fn origin(&self) -> Origin<'_> {
        self.inner.own_heap().map_or(Origin::Inner(&**self.inner), Heap::origin)
    }

    fn stats(&self) -> Stats {
        let books = self.books.lock();
        let (live_blocks, live_bytes, quarantined) =
            (books.live_blocks, books.live_bytes, books.quarantined_bytes);
        drop(books);
        let capacity = self.capacity.map_or(self.inner_limit, NonZero::get);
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
                    stats.available_bytes.min(inner.available_bytes.saturating_add(quarantined));
            }
            let guards = if self.guard_budget.is_some() { 0 } else { block::USUAL_GUARDS };
            stats.largest_request = inner.largest_request.saturating_sub(guards);
        }
        stats.largest_request = stats.largest_request.min(stats.available_bytes);
        stats
    }

    fn trim(&self) {
        self.shrink_quarantine(0);
        self.inner.trim();
    }

    fn keep_readable(&self) {
        self.read_after_free.set(true);
        self.inner.keep_readable();
    }

    fn visit_locks(&self, visit: VisitLock) {
        visit(self.books.raw());
    }

    fn in_use(&self) -> bool {
        self.books.lock().live().any(|block| block.hosts_a_region())
    }

    unsafe fn dispose(&self) -> Result<(), Error> {
        let mut result = self.check();
        self.shrink_quarantine(0);
        let Stats { live_blocks, live_bytes, .. } = self.stats();
        if live_blocks > 0 {
            self.tell_leaks(&report::leakage(self, live_blocks, live_bytes));
            result = result.and(Err(Error(VTH_LEAK)));
        }
        let next = || {
            let mut books = self.books.lock();
            let base = books.from(0).next()?.get().base;
            books.remove(base)
        };
        // SAFETY: the caller gives up every block, and nobody else knows of a heap that is its own.
        unsafe {
            core::iter::from_fn(next).for_each(|(_, block)| self.release(&block));
            match self.inner {
                Inner::Own(heap, _) => result.and(registry::destroy(heap)),
                Inner::Borrowed(_) => result,
            }
        }
    }
}
