//! Makes a complete allocator of a supplier that can only allocate and free, by keeping records of its blocks.
//!
//! The records lie apart from the blocks, in mappings of their own, so no query reads the supplier's memory.
//! A block leaves the index before the supplier gets it back, as another thread may be given it at once.

mod tally;
#[cfg(test)]
mod tests;

use core::ptr::NonNull;

use crate::abi::status::{Error, VTH_LEAK, VTH_NO_MEMORY};
use crate::allocator::{Align, Allocator, Claim, Origin, Route, Routing, Stats};
pub use crate::base::index::Supplied;
use crate::base::index::{Index, Reserve};
use crate::base::report::{
    self, VTH_REPORT_DOUBLE_FREE, VTH_REPORT_FOREIGN_POINTER, VTH_REPORT_INTERIOR_POINTER, vth_report_kind,
};
use tally::Tallies;

/// Where a [`Tracked`] gets its memory. Sizes are from 1 to [`Supplied::LARGEST`].
///
/// # Safety
/// A block that is returned has the size and alignment asked for, and overlaps no other.
pub unsafe trait Supplier: Send + Sync + 'static {
    /// Names the adapter in reports.
    const NAME: &str;
    /// Whether memory from before the wrapping can be freed and resized as a block with tag 0 and any size.
    const INHERITS: bool = false;

    fn allocate(&self, size: usize, align: Align) -> Option<Supplied>;

    /// If it cannot, the old block is intact.
    ///
    /// # Safety
    /// The block is live, and on success the caller uses it no more.
    unsafe fn resize(&self, old: Supplied, size: usize, align: Align) -> Option<Supplied>;

    /// # Safety
    /// The block is live, and the caller uses it no more.
    unsafe fn free(&self, block: Supplied);

    /// The allocator of ours that it is a face of, if any.
    fn source(&self) -> Option<&dyn Allocator> {
        None
    }

    fn in_use(&self) -> bool {
        false
    }

    /// # Safety
    /// Its blocks are freed, no call is in flight, and none follows.
    unsafe fn close(&self) -> Result<(), Error> {
        Ok(())
    }
}

pub struct Tracked<S> {
    supplier: S,
    index: Index,
    tallies: Tallies,
}

impl<S: Supplier> Tracked<S> {
    pub fn new(supplier: S) -> Result<Self, Error> {
        Ok(Self { supplier, index: Index::new().ok_or(Error(VTH_NO_MEMORY))?, tallies: Tallies::default() })
    }

    #[inline(never)]
    fn record_slow(&self, start: NonNull<u8>, size: usize, tag: u8) -> Option<()> {
        let block = Supplied { start, size, tag };
        let recorded = self.index.insert(block, &Reserve::default());
        if recorded.is_none() {
            // SAFETY: nobody has seen the block.
            unsafe { self.supplier.free(block) };
        }
        recorded
    }

    /// # Safety
    /// The block has just left the index, and the caller uses it no more.
    #[inline(always)]
    unsafe fn release(&self, block: Supplied) {
        self.tallies.add(-1, -block.size.cast_signed());
        // SAFETY: the contract is the same.
        unsafe { self.supplier.free(block) }
    }

    /// # Safety
    /// As for [`Allocator::deallocate`].
    #[inline(never)]
    unsafe fn deallocate_slow(&self, start: *mut u8) {
        match self.index.remove(start.addr()) {
            // SAFETY: the caller gives the block up.
            Some(block) => unsafe { self.release(block) },
            None if start.is_null() => {}
            None => self.refuse(start),
        }
    }

    #[cold]
    fn refuse(&self, start: *const u8) {
        report::misuse(diagnose(&self.index, start.addr()), &S::NAME, start);
    }

    /// Has the supplier resize a block that is not in the index, and records the result. That must not fail,
    /// with the old block gone, so the memory that it may need is set aside first.
    ///
    /// # Safety
    /// As for [`Supplier::resize`].
    unsafe fn resize_and_record(&self, old: Supplied, size: usize, align: Align) -> Option<Supplied> {
        let reserve = Reserve::default();
        self.tallies.trade(&reserve);
        // SAFETY: the contract is the same.
        let new = reserve.fill().and_then(|()| unsafe { self.supplier.resize(old, size, align) });
        if new.is_some_and(|new| self.index.insert(new, &reserve).is_none()) {
            report::abort(&"a wrapped allocator returned an impossible address");
        }
        self.tallies.trade(&reserve);
        new
    }

    /// Whether a call passes an address straight to the supplier.
    fn is_inherited(&self, route: Route, start: *const u8) -> bool {
        S::INHERITS && route.inherited && self.claim_via(route, start) == Claim::Possible
    }

    /// Proves that nobody has been given a freed block's address, if the supplier offers it for the same size.
    #[cold]
    fn is_still_free(&self, address: *const u8, size: usize) -> bool {
        self.supplier.allocate(size.max(1), Align::MIN).is_some_and(|probe| {
            // SAFETY: nobody has seen the block.
            unsafe { self.supplier.free(probe) };
            address.addr().wrapping_sub(probe.start.addr().get()) < probe.size
        })
    }

    pub fn supplier(&self) -> &S {
        &self.supplier
    }
}

fn diagnose(index: &Index, address: usize) -> vth_report_kind {
    match index.holding(address) {
        Some(_) => VTH_REPORT_INTERIOR_POINTER,
        None if index.tombstone(address).is_some() => VTH_REPORT_DOUBLE_FREE,
        None => VTH_REPORT_FOREIGN_POINTER,
    }
}

// SAFETY: blocks are the supplier's, which gets one back only as it leaves the index.
unsafe impl<S: Supplier> Allocator for Tracked<S> {
    #[inline(never)]
    fn allocate(&self, size: usize, align: Align) -> Option<NonNull<u8>> {
        let block = self.supplier.allocate(Supplied::usable(size)?, align)?;
        self.index.insert_small(block).or_else(|| self.record_slow(block.start, block.size, block.tag))?;
        self.tallies.add(1, block.size.cast_signed());
        Some(block.start)
    }

    #[inline(never)]
    unsafe fn reallocate(&self, start: NonNull<u8>, size: usize, align: Align) -> Option<NonNull<u8>> {
        let Some(old) = self.index.starting_at(start.addr().get()) else {
            self.refuse(start.as_ptr());
            return None;
        };
        let size = Supplied::usable(size)?;
        let fits = size <= old.size && align.fits(start);
        if fits && size > old.size / 2 {
            return Some(start);
        }
        self.index.remove(start.addr().get());
        // SAFETY: the block is live, and the caller gives it up.
        unsafe {
            if let Some(new) = self.resize_and_record(old, size, align) {
                self.tallies.add(0, new.size.cast_signed() - old.size.cast_signed());
                return Some(new.start);
            }
            // Its entry exists, so this cannot fail.
            self.index.insert(old, &Reserve::default());
            // Shrinking must work when the supplier has nothing left.
            let Some(new) = self.allocate(size, align) else { return fits.then_some(start) };
            start.copy_to_nonoverlapping(new, old.size.min(size));
            self.deallocate_slow(start.as_ptr());
            Some(new)
        }
    }

    #[inline(never)]
    unsafe fn deallocate(&self, start: *mut u8) {
        // SAFETY: the caller gives the block up.
        unsafe {
            match self.index.remove_small(start.addr()) {
                Some(block) => self.release(block),
                None => self.deallocate_slow(start),
            }
        }
    }

    #[inline(always)]
    fn routing(&self) -> Option<&dyn Routing> {
        Some(self)
    }

    fn size_of(&self, start: *const u8) -> usize {
        self.index.starting_at(start.addr()).map_or(0, |block| block.size)
    }

    fn block_of(&self, address: *const u8) -> Option<NonNull<u8>> {
        self.index.holding(address.addr()).map(|block| block.start)
    }

    fn owns(&self, address: *const u8) -> bool {
        self.size_of(address) > 0 || self.block_of(address).is_some()
    }

    fn in_territory(&self, address: *const u8) -> bool {
        self.claim_via(Route::default(), address) != Claim::None
    }

    fn origin(&self) -> Origin<'_> {
        Origin::Supplier(self.supplier.source())
    }

    fn stats(&self) -> Stats {
        let (live_blocks, live_bytes) = self.tallies.totals();
        let capacity = usize::MAX;
        Stats {
            capacity,
            live_bytes,
            live_blocks,
            available_bytes: capacity - live_bytes,
            largest_request: Supplied::LARGEST,
        }
    }

    fn in_use(&self) -> bool {
        self.supplier.in_use()
    }

    unsafe fn dispose(&self) -> Result<(), Error> {
        let (blocks, bytes) = self.tallies.totals();
        if blocks > 0 {
            report::leak(&S::NAME, blocks, bytes);
            // SAFETY: the caller gives up every block.
            self.index.for_each(&mut |block| unsafe { self.supplier.free(block) });
        }
        // SAFETY: every block is freed, and the caller makes no more calls.
        unsafe { self.supplier.close() }?;
        if blocks > 0 { Err(Error(VTH_LEAK)) } else { Ok(()) }
    }
}

// SAFETY: as above, and the route promises that a block with no record is the supplier's.
unsafe impl<S: Supplier> Routing for Tracked<S> {
    #[inline(always)]
    fn allocate_via(&self, _: Route, size: usize, align: Align) -> Option<NonNull<u8>> {
        self.allocate(size, align)
    }

    /// An inherited block has a known size afterwards, and so becomes a block like any other.
    unsafe fn reallocate_via(
        &self,
        route: Route,
        start: NonNull<u8>,
        size: usize,
        align: Align,
    ) -> Option<NonNull<u8>> {
        // SAFETY: the caller gives the block up.
        unsafe {
            if !self.is_inherited(route, start.as_ptr()) {
                return self.reallocate(start, size, align);
            }
            let size = Supplied::usable(size)?;
            let new = self.resize_and_record(Supplied { start, size, tag: 0 }, size, align)?;
            self.tallies.add(1, size.cast_signed());
            Some(new.start)
        }
    }

    #[inline(always)]
    unsafe fn deallocate_via(&self, route: Route, start: *mut u8) {
        // SAFETY: the caller gives the block up.
        unsafe {
            match NonNull::new(start).filter(|_| self.is_inherited(route, start)) {
                Some(start) => self.supplier.free(Supplied { start, size: 1, tag: 0 }),
                None => self.deallocate(start),
            }
        }
    }

    fn claim_via(&self, route: Route, address: *const u8) -> Claim {
        if self.owns(address) {
            return Claim::Certain;
        }
        match self.index.tombstone(address.addr()) {
            // Somebody may call the supplier directly.
            Some(size) if route.inherited && !self.is_still_free(address, size) => Claim::Possible,
            Some(_) => Claim::Freed,
            None if S::INHERITS && route.inherited => Claim::Possible,
            None => Claim::None,
        }
    }
}
