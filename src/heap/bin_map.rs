//! For each page of small blocks, all that a free needs: one entry, found by a subtraction and a shift.
//!
//! It covers one stretch of addresses, which is a region or the shared pool's first chunk. Blocks elsewhere
//! are found through the page map, a little more slowly.

use core::ops::Range;
use core::ptr;

use super::area::Area;
use super::bin::Bin;
use super::page_map::PAGE;
use super::span::{Grid, Span};
use crate::base::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::base::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64, AtomicUsize};
use crate::os;

/// The table is extended by this much at a time.
const TABLE_STEP: usize = 16 << 10;

/// All zeros match no thread.
#[repr(C, align(32))]
struct Entry {
    /// Where the owning thread frees to.
    bin: AtomicPtr<Bin>,
    /// Stands for the heap and the owning thread at once.
    key: AtomicUsize,
    reciprocal: AtomicU64,
    minus_start: AtomicU32,
    bound: AtomicU32,
}

/// A view of a pool's table. Each heap has its own, to spare the fast path a load.
#[repr(C)]
pub struct BinMap {
    first_page: usize,
    /// How many entries are usable. It may lag behind the table.
    pages: AtomicUsize,
    /// Where the entry of page 0 would lie.
    origin: *const Entry,
}

// SAFETY: entries are atomics, and the table outlasts its views.
unsafe impl Send for BinMap {}
// SAFETY: as above.
unsafe impl Sync for BinMap {}

impl BinMap {
    /// A map that covers nothing yet, and the memory for its table, which must outlast every view.
    pub fn new(start: usize) -> Option<(Self, Area)> {
        let table = Area::new(0, TABLE_STEP)?;
        let origin = table.start().as_ptr().cast::<Entry>().wrapping_sub(start / PAGE);
        Some((Self { first_page: start / PAGE, pages: AtomicUsize::new(0), origin }, table))
    }

    /// Covers this many pages, if the system allows.
    pub fn extend(&self, table: &Area, pages: usize) {
        let (used, size) = (table_size(self.pages.load(Relaxed)), table_size(pages));
        // SAFETY: the range is what `grow_to` has reserved.
        if size > used && table.grow_to(size) && unsafe { os::commit(table.start().add(used), size - used) } {
            self.pages.store(size / size_of::<Entry>(), Release); // pairs with `catch_up` and `entry`
        }
    }

    pub fn view(&self) -> Self {
        Self { pages: AtomicUsize::new(self.pages.load(Acquire)), ..*self }
    }

    /// Lets a view see all of the table.
    #[inline]
    pub fn catch_up(&self, original: &Self) {
        let pages = original.pages.load(Acquire);
        if self.pages.load(Relaxed) < pages {
            self.pages.fetch_max(pages, Release);
        }
    }

    #[inline(always)]
    fn entry(&self, page: usize) -> Option<&Entry> {
        if page.wrapping_sub(self.first_page) >= self.pages.load(Acquire) {
            return None;
        }
        // SAFETY: so many entries are committed, and the table is not at null.
        unsafe {
            let entry = self.origin.wrapping_add(page);
            core::hint::assert_unchecked(!entry.is_null());
            Some(&*entry)
        }
    }

    /// Runs `then` on the bin for a block that starts at this address, if its span's owner has this key.
    #[inline(always)]
    pub fn with_bin<T>(
        &self,
        address: usize,
        key: impl FnOnce() -> usize,
        then: impl FnOnce(&Bin) -> Option<T>,
    ) -> Option<T> {
        let entry = self.entry(address / PAGE)?;
        // A key is cleared before another thread's bin is entered, so the bin is read first.
        let bin = entry.bin.load(Acquire);
        let grid = || Grid {
            reciprocal: entry.reciprocal.load(Relaxed),
            minus_start: entry.minus_start.load(Relaxed),
            bound: entry.bound.load(Relaxed),
        };
        if key() != entry.key.load(Relaxed) || !grid().has_block_at(address) {
            return None;
        }
        // SAFETY: the key vouches that it is one of the caller's bins, which last as long as its cache.
        then(unsafe { &*bin })
    }

    pub fn covers(&self, span: &Span) -> bool {
        self.entry(span.end() / PAGE - 1).is_some()
    }

    #[inline]
    fn entries(&self, addresses: Range<usize>) -> impl Iterator<Item = &Entry> {
        (addresses.start / PAGE..addresses.end.div_ceil(PAGE)).filter_map(|page| self.entry(page))
    }

    /// Sends frees of these carved blocks of a span to a bin of the thread that has this key.
    #[inline]
    pub fn enter(&self, span: &Span, blocks: Range<usize>, bin: &Bin, key: usize) {
        let grid = span.grid();
        for entry in self.entries(blocks) {
            entry.reciprocal.store(grid.reciprocal, Relaxed);
            entry.minus_start.store(grid.minus_start, Relaxed);
            entry.bound.store(grid.bound, Relaxed);
            entry.bin.store(ptr::from_ref(bin).cast_mut(), Release); // pairs with `with_bin`
            entry.key.store(key, Relaxed);
        }
    }

    /// Sends them to another bin of the same thread.
    #[inline]
    pub fn redirect(&self, span: &Span, bin: &Bin) {
        self.entries(span.carved()).for_each(|entry| entry.bin.store(ptr::from_ref(bin).cast_mut(), Release));
    }

    /// Keeps their bin, for a new heap and thread that have taken over its cache.
    #[inline]
    pub fn rekey(&self, span: &Span, key: usize) {
        self.entries(span.carved()).for_each(|entry| entry.key.store(key, Relaxed));
    }

    /// Sends them to the slow path.
    #[inline]
    pub fn erase(&self, span: &Span) {
        self.rekey(span, 0);
    }
}

fn table_size(pages: usize) -> usize {
    (pages * size_of::<Entry>()).next_multiple_of(TABLE_STEP)
}
