//! The heap. `docs/design.md` explains the whole.
//!
//! Locks nest in this order: the registry; a heap's table of caches, its caches, its orphans, one thread's span
//! lists and its large blocks; the guarded blocks; the cache pool; a pool's system lock and state; span records; other records.
//!
//! The slow paths are `extern "C"` so that they cannot unwind, which lets a fast path jump to them and
//! need no stack frame.
#![expect(improper_ctypes_definitions)]

mod alloc;
mod cache_pool;
#[cfg(feature = "harness")]
mod check;
mod claim;
mod damage;
mod free;
mod large;
mod layout;
mod lifetime;
mod peak;
mod query;
mod realloc;
mod regions;
mod source;
mod stats;
mod upkeep;
mod usage;
mod watch;

mod budget;
mod tuning;

mod pool;
mod thread;

mod bin_map;
mod page_map;
mod span;

mod area;
mod bin;
mod block;
mod class;

use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicPtr, AtomicUsize};
use core::{fmt, iter};

use crate::abi::status::Error;
use crate::allocator::{Align, Allocator, Origin, Stats};
use crate::base::sync::{Field, Lock, VisitLock};
use bin_map::BinMap;
use budget::Budget;
#[cfg(feature = "harness")]
pub use check::check_heaps;
use class::Class;
use large::{LargeBlocks, Purpose};
pub use layout::Layout;
pub use lifetime::{forget_other_threads, retire_thread, unload};
use peak::Peak;
use pool::{Density, Request};
pub use query::{is_heap_memory, owner_of};
pub use regions::{has_region_in, regions_around};
pub use source::{Options, Region, Source};
use span::Span;
use thread::{Cache, Locked, Registry, SpanLists, Table};
pub use usage::{SizeClass, Usage};
use watch::Watch;
pub use watch::{Observer, ProfileOptions, finish_journal, start_journal};

/// Its lock keeps a heap from being destroyed while a thread that is not its caller is at work on it.
static REGISTRY: Lock<Registry> = Lock::new(Registry::new());

/// From this size, a zeroed block has pages of its own, which need not be touched to be cleared.
const LAZILY_ZEROED: usize = 64 << 10;

/// What the fast paths read comes first.
#[repr(C)]
pub struct Heap {
    /// A well-mixed number that no other heap has had.
    salt: usize,
    bin_map: BinMap,
    caches: Table,
    source: Source,
    budget: Budget,
    has_huge_pages: bool,
    readable: Field<bool>,
    handle: Field<*mut ()>,
    /// The pool's use, in pages, at which to look for threads that hoard.
    crowded_at: Field<usize>,
    last_summons: Field<u64>,
    /// Blocks that were found written to after being freed, and are yet to be reported.
    has_damage: Field<bool>,
    damaged: [AtomicPtr<u8>; 8],
    watch: Watch,
    peak: Peak,
    name: [u8; 64],
    large: Lock<LargeBlocks>,
    /// Spans that no thread owns.
    orphans: SpanLists,
}

/// A one-to-one scrambling of bits.
fn mix(bits: usize) -> usize {
    let round = |bits: usize| (bits ^ bits >> 31).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    round(round(bits))
}

/// The offset of a request's last byte, once its size is rounded up to its alignment. Size 0 wraps round.
#[inline(always)]
fn last_byte(size: usize, align: Align) -> usize {
    size.wrapping_sub(1) | (align.bytes() - 1)
}

#[inline]
fn class_for(size: usize, align: Align) -> Option<Class> {
    Class::of(last_byte(size.max(1), align), align.bytes())
}

impl Heap {
    /// [`Heap::settle`] must follow.
    #[inline]
    pub fn new(source: Source, options: &Options) -> Self {
        static SERIAL: AtomicUsize = AtomicUsize::new(0);
        let mut heap = Self {
            // The top bit keeps every key from being 0.
            salt: mix(SERIAL.fetch_add(1, Relaxed) + 1) | 1 << 63,
            bin_map: source.pool().bin_map.view(),
            caches: Table::default(),
            budget: Budget::new(options.capacity, source.region.as_ref().map(ExactSizeIterator::len)),
            source,
            has_huge_pages: !options.no_huge_pages,
            readable: Field::default(),
            handle: Field::default(),
            crowded_at: Field::default(),
            last_summons: Field::default(),
            has_damage: Field::default(),
            damaged: Default::default(),
            watch: Watch::default(),
            peak: Peak::default(),
            name: [0; _],
            large: Lock::default(),
            orphans: SpanLists::default(),
        };
        iter::zip(&mut heap.name, options.name).for_each(|(to, &from)| *to = from);
        heap.source.pool().attach();
        if options.keep_readable {
            heap.keep_readable();
        }
        heap
    }

    /// Readies it for use at its final address, and sets what [`owner_of`] answers for its blocks. That answer
    /// can be changed until the first allocation.
    pub fn settle(&self, handle: *mut ()) {
        self.caches.settle();
        self.handle.set(handle);
    }

    #[inline(always)]
    fn identity(&self) -> *mut () {
        ptr::from_ref(self).cast_mut().cast()
    }

    /// # Safety
    /// The cache's heap is not destroyed meanwhile.
    #[inline]
    unsafe fn of(cache: &Cache) -> &Self {
        // SAFETY: a cache names the heap that made it.
        unsafe { &*cache.links.heap.get().cast() }
    }

    /// Stands for a thread and this heap at once.
    #[inline(always)]
    fn key_of(&self, thread: usize) -> usize {
        thread ^ self.salt
    }

    #[inline(always)]
    fn lock<'a>(&'a self, lists: &'a SpanLists) -> Locked<'a> {
        lists.lock(&self.bin_map)
    }

    fn all_lists(&self) -> impl Iterator<Item = &SpanLists> {
        iter::once(&self.orphans).chain(self.caches.iter().map(|cache| &cache.spans))
    }

    /// What the pool may assume of a span, given the heap's options.
    #[inline]
    fn allowed(&self, density: Density) -> Density {
        if self.has_huge_pages { density } else { Density::Sparse }
    }

    /// A span that is not yet stamped, and how many of its bytes may not be zero.
    #[inline]
    fn take_span(&self, request: Request) -> Option<(&'static Span, usize)> {
        let taken =
            self.source.pool().take(&Request { density: self.allowed(request.density), ..request })?;
        if self.guard(taken.0) {
            return Some(taken);
        }
        self.source.pool().give_back([taken.0]);
        None
    }

    /// Keeps a span readable for good, if the heap promises that. Returns whether it could.
    #[inline]
    fn guard(&self, span: &Span) -> bool {
        !self.readable.get() || self.source.pool().keep_readable(span)
    }

    /// Makes a span this heap's.
    #[inline]
    fn stamp(&self, span: &Span) {
        span.handle.set(self.handle.get());
        span.heap.publish(self.identity()); // pairs with `owner_of`
    }
}

// SAFETY: a block leaves a bin or the pool once, and comes back only after the checks in `query`. A class's size
// is a multiple of any alignment that chooses it, and so is its spans' start.
unsafe impl Allocator for Heap {
    #[inline(always)]
    fn allocate(&self, size: usize, align: Align) -> Option<NonNull<u8>> {
        self.allocate_fast(size, align)
    }

    #[inline]
    fn allocate_zeroed(&self, size: usize, align: Align) -> Option<NonNull<u8>> {
        match class_for(size, align).filter(|_| size < LAZILY_ZEROED) {
            // SAFETY: the block is new, and at least `size` long.
            Some(_) => self.allocate(size, align).inspect(|block| unsafe { block.write_bytes(0, size) }),
            None => self.allocate_large_for(Purpose::Zeroed, size, align),
        }
    }

    #[inline(always)]
    unsafe fn reallocate(&self, start: NonNull<u8>, size: usize, align: Align) -> Option<NonNull<u8>> {
        // SAFETY: the contract is the same.
        unsafe { self.reallocate_fast(start, size, align) }
    }

    #[inline(always)]
    unsafe fn deallocate(&self, start: *mut u8) {
        // SAFETY: the contract is the same.
        unsafe { self.deallocate_or(start, |start| self.deallocate_slow(start)) }
    }

    #[inline(always)]
    fn size_of(&self, start: *const u8) -> usize {
        self.with_own_bin(start, |bin| Some(bin.block_size())).unwrap_or_else(|| self.size_of_slow(start))
    }

    fn block_of(&self, address: *const u8) -> Option<NonNull<u8>> {
        self.span_at(address.addr())?.block_of(address.addr())
    }

    /// Free pages of the shared pool count for every heap that draws on it.
    #[inline]
    fn in_territory(&self, address: *const u8) -> bool {
        let Some(span) = page_map::get(address.addr()) else { return false };
        span.heap.get() == self.identity()
            || match &self.source.region {
                Some(region) => region.contains(&address.addr()),
                None if span.in_region.get() => self.span_at(address.addr()).is_some(),
                None => span.heap.get().is_null(),
            }
    }

    fn origin(&self) -> Origin<'_> {
        let region = self.source.region.as_ref();
        region.map_or(Origin::System, |region| Origin::Buffer(ptr::without_provenance(region.start)))
    }

    fn stats(&self) -> Stats {
        self.statistics()
    }

    fn trim(&self) {
        self.reclaim();
        if self.source.region.is_none() {
            cache_pool::clear(self.source.pool());
        }
        self.source.pool().trim();
    }

    fn keep_readable(&self) {
        if self.source.pool().count_readable(&self.readable) {
            // With the caches stopped, no span is between two lists, or about to enter one unguarded.
            self.while_stopped(self.caches.iter(), claim::Patience::Skip, |_| {
                self.all_lists()
                    .for_each(|lists| self.lock(lists).spans().for_each(|span| _ = self.guard(span)));
            });
            self.large.lock().spans.iter().for_each(|span| _ = self.guard(span));
            watch::let_guards_be_read();
        }
    }

    fn visit_locks(&self, visit: VisitLock) {
        visit(self.caches.raw_lock());
        self.caches.iter().for_each(|cache| visit(cache.habits.raw()));
        self.all_lists().for_each(|lists| visit(lists.raw_lock()));
        visit(self.large.raw());
        if self.source.region.is_some() {
            self.source.pool().visit_locks(visit);
        }
    }

    fn in_use(&self) -> bool {
        self.large.lock().regions > 0
    }

    unsafe fn dispose(&self) -> Result<(), Error> {
        // SAFETY: the contract is the same.
        unsafe { self.end() }
    }
}

impl fmt::Display for Heap {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        crate::base::report::heap_name(&self.name, self.handle.get()).fmt(formatter)
    }
}

/// The locks that come before every heap's own.
pub fn visit_outer_locks(visit: VisitLock) {
    visit(REGISTRY.raw());
}

/// The locks that come after every heap's own.
pub fn visit_inner_locks(visit: VisitLock) {
    watch::visit_locks(visit);
    cache_pool::visit_locks(visit);
    source::visit_locks(visit);
    span::visit_locks(visit);
}
