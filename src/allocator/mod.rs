//! The one trait between every source of memory and every face.

mod routing;

use core::any::Any;
use core::ptr::{self, NonNull};

use crate::abi::status::Error;
use crate::base::sync::VisitLock;
pub(crate) use routing::by_default_route;
pub use routing::{Claim, Route, Routing, inherits};

/// A power of two from [`Align::MIN`] to [`Align::MAX`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Align(usize);

impl Align {
    pub const MIN: Self = Self(16);
    pub const MAX: Self = Self(1 << 30);

    /// Anything up to 16 means 16. Branches only to refuse, since containers vary it from call to call.
    #[inline(always)]
    pub fn new(bytes: usize) -> Option<Self> {
        let bytes = bytes.max(Self::MIN.0);
        if bytes & ((bytes - 1) | !(2 * Self::MAX.0 - 1)) != 0 {
            core::hint::cold_path();
            return None;
        }
        Some(Self(bytes))
    }

    #[inline(always)]
    pub const fn bytes(self) -> usize {
        self.0
    }

    #[inline(always)]
    pub fn fits(self, block: NonNull<u8>) -> bool {
        block.addr().get() & (self.0 - 1) == 0
    }
}

/// An allocator's counters. They are exact whenever no call on it is in flight.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stats {
    /// The most that `live_bytes` can be, or `usize::MAX`.
    pub capacity: usize,
    /// The sum of the usable sizes of live blocks.
    pub live_bytes: usize,
    /// The number of live blocks.
    pub live_blocks: usize,
    /// Bytes that can still be had, as far as the allocator's own limits go.
    pub available_bytes: usize,
    /// The largest request that those limits allow.
    pub largest_request: usize,
}

/// Where an allocator's blocks come from, which decides whether they can be told from another's.
#[derive(Clone, Copy)]
pub enum Origin<'a> {
    /// Memory that it has from the system.
    System,
    /// A caller's memory, which holds this address of its territory and may be another allocator's block.
    Buffer(*const u8),
    /// A parent's blocks, which it divides. Its territory is those blocks alone.
    Parent(&'a dyn Allocator),
    /// The allocator that it wraps, whose territory it shares.
    Inner(&'a dyn Allocator),
    /// Either of two allocators, whose territories it shares.
    Either(&'a dyn Allocator, &'a dyn Allocator),
    /// A supplier that may give a freed address to somebody else. It is named if it is one of ours.
    Supplier(Option<&'a dyn Allocator>),
    /// An allocator whose answers cannot be trusted, so no territory is known. It is named likewise.
    Foreign(Option<&'a dyn Allocator>),
}

impl<'a> Origin<'a> {
    /// The allocators that it calls directly.
    pub fn sources(self) -> impl Iterator<Item = &'a dyn Allocator> {
        let sources = match self {
            Self::System | Self::Buffer(_) => [None, None],
            Self::Parent(source) | Self::Inner(source) => [Some(source), None],
            Self::Either(first, second) => [Some(first), Some(second)],
            Self::Supplier(source) | Self::Foreign(source) => [source, None],
        };
        sources.into_iter().flatten()
    }
}

/// A source of memory that any thread may use.
///
/// A new source implements the first six methods. The rest have defaults that suit one which maps its
/// own memory and takes no lock.
///
/// Freeing or reallocating anything but a live block is reported once and refused. The queries take
/// any address, and neither fault nor read foreign memory. A failed call changes nothing.
///
/// # Safety
/// A block that is returned has the alignment asked for, is writable for `size_of` bytes, which are at
/// least those asked for, and overlaps no other live block, even when 0 bytes were asked for.
pub unsafe trait Allocator: Any + Send + Sync {
    fn allocate(&self, size: usize, align: Align) -> Option<NonNull<u8>>;

    /// Size 0 gives a minimal block.
    ///
    /// # Safety
    /// If this succeeds, the caller uses the old address no more.
    unsafe fn reallocate(&self, block: NonNull<u8>, size: usize, align: Align) -> Option<NonNull<u8>>;

    /// Takes null too, so that a fast path need not test for it.
    ///
    /// # Safety
    /// The caller uses the block no more.
    unsafe fn deallocate(&self, block: *mut u8);

    /// The usable bytes of the block that starts here, or 0.
    fn size_of(&self, block: *const u8) -> usize;

    /// The start of the block that holds the address. A freed block may still be found.
    fn block_of(&self, address: *const u8) -> Option<NonNull<u8>>;

    fn stats(&self) -> Stats;

    fn allocate_zeroed(&self, size: usize, align: Align) -> Option<NonNull<u8>> {
        // SAFETY: a new block is writable for the size asked for.
        self.allocate(size, align).inspect(|block| unsafe { block.write_bytes(0, size) })
    }

    fn owns(&self, address: *const u8) -> bool {
        self.block_of(address).is_some()
    }

    /// Whether the address is in this allocator's memory, live or freed.
    fn in_territory(&self, address: *const u8) -> bool {
        self.owns(address)
    }

    fn origin(&self) -> Origin<'_> {
        Origin::System
    }

    /// Its calls by route, if the route makes a difference to it.
    #[inline(always)]
    fn routing(&self) -> Option<&dyn Routing> {
        None
    }

    /// Gives free memory back to the system now.
    fn trim(&self) {
        self.origin().sources().for_each(Allocator::trim);
    }

    /// From now on, freed memory stays readable.
    fn keep_readable(&self) {
        self.origin().sources().for_each(Allocator::keep_readable);
    }

    /// Shows each of its own locks, outermost first, so that `fork` can hold them. None may be held while it
    /// calls another allocator.
    fn visit_locks(&self, _visit: VisitLock) {}

    /// Whether something besides a lease forbids destroying it now.
    fn in_use(&self) -> bool {
        false
    }

    /// Releases all memory, live blocks included, and reports what was wrong. The error is never
    /// `VTH_IN_USE`, which means that nothing changed.
    ///
    /// # Safety
    /// No call is in flight, and the allocator is dropped next.
    unsafe fn dispose(&self) -> Result<(), Error> {
        Ok(())
    }
}

/// Whether a foreign allocator lies beneath it, whose answers and thread safety cannot be trusted.
pub fn is_foreign(allocator: &dyn Allocator) -> bool {
    matches!(allocator.origin(), Origin::Foreign(_)) || allocator.origin().sources().any(is_foreign)
}

/// What the C faces mean by reallocating: a null block is a new one.
///
/// # Safety
/// As for [`Allocator::reallocate`].
#[inline(always)]
pub unsafe fn resize(
    allocator: &(impl Allocator + ?Sized),
    block: *mut u8,
    size: usize,
    align: Align,
) -> Option<NonNull<u8>> {
    match NonNull::new(block) {
        // SAFETY: the contract is the same.
        Some(block) => unsafe { allocator.reallocate(block, size, align) },
        None => allocator.allocate(size, align),
    }
}

#[inline(always)]
pub fn or_null<T>(block: Option<NonNull<u8>>) -> *mut T {
    block.map_or(ptr::null_mut(), |block| block.as_ptr().cast())
}
