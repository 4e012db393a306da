//! The heap. `docs/design.md` explains the whole.
//!
//! Locks nest in this order: the registry, a heap's ledger, its orphans, one thread's shelf, a pool,
//! span records, `records`.
//!
//! The slow paths are `extern "C"` so that they cannot unwind, which lets a fast path jump to them and
//! need no stack frame.
#![expect(improper_ctypes_definitions)]

mod ending;
mod free;
mod large;
mod ledger;
mod lookup;
mod nesting;
mod parking;
mod refill;
mod resize;
mod returns;
mod source;

mod allowance;
mod cache;
mod outbox;
mod shelf;
mod threads;

mod pool;

mod block;
mod class;
mod hints;
mod page_map;
mod span;

use core::hint::cold_path;
use core::num::NonZero;
use core::ptr::{self, NonNull};
use core::{fmt, iter};

use crate::abi::status::Error;
use crate::allocator::{Align, Allocator, Origin, Stats};
use crate::base::sync::{Field, Lock, VisitLock};
use crate::os;
use allowance::Allowance;
use cache::Cache;
use class::Class;
pub use ending::{retire_thread, unload};
use ledger::Ledger;
pub use lookup::owner_of;
pub use nesting::{has_region_in, regions_around};
use shelf::Shelf;
pub use source::{Options, Region, Source};
use span::Span;
use threads::{Caches, Registry};

static REGISTRY: Registry = Registry::new();

/// It must not move once it has been used, since its spans know it by its address.
#[repr(C)]
pub struct Heap {
    /// An odd, well-mixed number that no other heap has.
    salt: usize,
    caches: Caches,
    source: Source,
    capacity: Option<NonZero<usize>>,
    /// The lesser of its capacity and its region.
    limit: usize,
    readable: Field<bool>,
    owner: Field<*mut ()>,
    name: [u8; 64],
    allowance: Allowance,
    ledger: Lock<Ledger>,
    orphans: Shelf,
}

fn new_salt() -> usize {
    static SERIAL: core::sync::atomic::AtomicUsize = core::sync::atomic::AtomicUsize::new(1);
    let mix = |bits: usize| (bits ^ bits >> 31).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    mix(mix(SERIAL.fetch_add(1, core::sync::atomic::Ordering::Relaxed))) | 1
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
    #[inline]
    pub fn new(source: Source, options: &Options) -> Self {
        let limits = [options.capacity.map(NonZero::get), source.region.as_ref().map(ExactSizeIterator::len)];
        let limit = limits.into_iter().flatten().min().unwrap_or(usize::MAX);
        let mut heap = Self {
            caches: Caches::default(),
            salt: new_salt(),
            limit,
            allowance: Allowance::new(limit, source.region.is_some()),
            source,
            capacity: options.capacity,
            readable: Field::default(),
            owner: Field::default(),
            name: [0; _],
            ledger: Lock::default(),
            orphans: Shelf::default(),
        };
        iter::zip(&mut heap.name, options.name).for_each(|(to, &from)| *to = from);
        heap.source.pool().attach();
        if options.keep_readable {
            heap.keep_readable();
        }
        heap
    }

    /// Sets what [`owner_of`] answers for its blocks.
    pub fn set_owner(&self, owner: *mut ()) {
        self.owner.set(owner);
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

    /// The key of the spans that the calling thread owns in this heap, and that feed this bin.
    #[inline(always)]
    fn key(&self, bin: *mut ()) -> usize {
        os::thread_id().wrapping_mul(self.salt).wrapping_add(bin.addr())
    }

    #[inline(never)]
    extern "C" fn allocate_slow(&self, size: usize, align: Align) -> Option<NonNull<u8>> {
        match class_for(size, align) {
            Some(class) => self.allocate_small(class),
            None => self.allocate_large(size, align, 0).map(|(block, _)| block),
        }
    }

    fn release(&self, spans: impl IntoIterator<Item = &'static Span>) {
        if self.source.pool().give_back(spans, self.readable.get()) {
            self.caches.divert();
        }
    }
}

// SAFETY: a block leaves a bin or the pool once, and comes back only after the checks in `live_small` or
// `live_large`. A class's size is a multiple of any alignment that chooses it, and so is its spans' start.
unsafe impl Allocator for Heap {
    #[inline(always)]
    fn allocate(&self, size: usize, align: Align) -> Option<NonNull<u8>> {
        if let Some(class) = Class::tabulated(last_byte(size, align))
            && let Some(cache) = self.caches.first_of(os::thread_id())
            && cache.may_skip_tick()
            && let Some(block) = cache.bins[class].pop()
        {
            return Some(block.hand_out());
        }
        cold_path();
        self.allocate_slow(size, align)
    }

    fn allocate_zeroed(&self, size: usize, align: Align) -> Option<NonNull<u8>> {
        let (block, unzeroed) = match class_for(size, align) {
            Some(_) => (self.allocate(size, align)?, size),
            None => self.allocate_large(size, align, 0)?,
        };
        // SAFETY: the block is new, and at least `size` long.
        unsafe { block.write_bytes(0, size.min(unzeroed)) };
        Some(block)
    }

    #[inline(always)]
    unsafe fn reallocate(&self, start: NonNull<u8>, size: usize, align: Align) -> Option<NonNull<u8>> {
        // SAFETY: the caller gives the block up.
        unsafe {
            match self.live_small(hints::at(start.addr().get()).span(), start.as_ptr()) {
                Some((span, block)) => self.reallocate_small(block, size, align, span),
                None => self.reallocate_slow(start, size, align),
            }
        }
    }

    #[inline(always)]
    unsafe fn deallocate(&self, start: *mut u8) {
        // SAFETY: the contract is the same.
        unsafe { self.deallocate_or(start, |start| self.deallocate_slow(start)) }
    }

    #[inline(always)]
    fn size_of(&self, start: *const u8) -> usize {
        match hints::at(start.addr()).span() {
            Some(span) if self.has_small(span, start) => span.block_size.get() as usize,
            _ => self.size_of_slow(start),
        }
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
        self.make_room();
        self.source.pool().trim();
    }

    fn keep_readable(&self) {
        self.source.pool().keep_readable(&self.readable);
    }

    fn visit_locks(&self, visit: VisitLock) {
        visit(self.ledger.raw());
        self.shelves().for_each(|shelf| visit(shelf.raw_lock()));
        if self.source.region.is_some() {
            self.source.pool().visit_locks(visit);
        }
    }

    fn in_use(&self) -> bool {
        self.ledger.lock().guests > 0
    }

    unsafe fn dispose(&self) -> Result<(), Error> {
        // SAFETY: the contract is the same.
        unsafe { self.end() }
    }
}

impl fmt::Display for Heap {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.name.split(|&byte| byte == 0).next().unwrap_or_default();
        match name.utf8_chunks().next() {
            Some(text) => write!(formatter, "heap \"{}\"", text.valid()),
            None => write!(formatter, "heap {:p}", self.owner.get()),
        }
    }
}

/// The locks that come before every heap's own.
pub fn visit_outer_locks(visit: VisitLock) {
    visit(REGISTRY.raw_lock());
}

/// The locks that come after every heap's own.
pub fn visit_inner_locks(visit: VisitLock) {
    parking::visit_locks(visit);
    source::visit_locks(visit);
    span::visit_locks(visit);
}
