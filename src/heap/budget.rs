//! A heap's capacity, and how it behaves when memory is short. The fast paths know nothing of either.

use core::num::NonZero;

use crate::base::sync::Field;
use crate::base::sync::atomic::AtomicUsize;
use crate::base::sync::atomic::Ordering::Relaxed;

/// After a shortage, this many calls go by before any bin is filled again. So a heap that runs full does not
/// empty its bins at every request.
const FRUGAL_CALLS: u32 = 1024;
/// One bin may hold this share of a heap's limit.
const BIN_SHARE: usize = 64;

/// Why a request failed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shortage {
    Capacity,
    Memory,
    /// The system would refuse it even if it had all the pool's memory back.
    Hopeless,
}

pub struct Budget {
    capacity: Option<NonZero<usize>>,
    /// The lesser of the capacity and the region.
    pub limit: usize,
    /// With a capacity: the bytes that are live or in a bin.
    charged: AtomicUsize,
    /// Threads may lose each other's updates, which only changes when frugality ends.
    frugal_calls: Field<u32>,
}

impl Budget {
    pub fn new(capacity: Option<NonZero<usize>>, region_size: Option<usize>) -> Self {
        let limit = capacity.map_or(usize::MAX, NonZero::get).min(region_size.unwrap_or(usize::MAX));
        Self { capacity, limit, charged: AtomicUsize::new(0), frugal_calls: Field::default() }
    }

    #[inline(always)]
    pub fn is_unlimited(&self) -> bool {
        self.limit == usize::MAX
    }

    /// The most bytes that one bin may hold.
    #[inline]
    pub fn bin_bytes(&self) -> usize {
        self.limit / BIN_SHARE
    }

    /// Charges for one block, and for up to `wanted` while that leaves plenty for others. Returns how many.
    #[inline]
    pub fn charge(&self, size: usize, wanted: usize) -> Result<usize, Shortage> {
        let Some(capacity) = self.capacity else { return Ok(wanted) };
        let mut charged = self.charged.load(Relaxed);
        loop {
            let affordable = capacity.get().saturating_sub(charged) / size;
            let count = wanted.min(affordable.div_ceil(8));
            if count == 0 {
                return Err(Shortage::Capacity);
            }
            match self.charged.compare_exchange(charged, charged + count * size, Relaxed, Relaxed) {
                Ok(_) => return Ok(count),
                Err(now) => charged = now,
            }
        }
    }

    #[inline]
    pub fn refund(&self, bytes: usize) {
        if self.capacity.is_some() && bytes > 0 {
            self.charged.fetch_add(bytes.wrapping_neg(), Relaxed);
        }
    }

    pub fn note_shortage(&self) {
        self.frugal_calls.set(FRUGAL_CALLS);
    }

    /// Counts a slow call, and returns whether it should leave no block in a bin.
    #[inline]
    pub fn is_frugal(&self) -> bool {
        self.frugal_calls.get().checked_sub(1).map(|left| self.frugal_calls.set(left)).is_some()
    }
}
