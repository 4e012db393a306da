//! A heap's options, and the pool that they choose.

use core::num::NonZero;
use core::ops::Range;
use core::ptr::{self, NonNull};

use super::page_map::{self, ADDRESS_LIMIT, PAGE};
use super::pool::Pool;
use super::span::Span;
use super::{Heap, cache_pool, class};
use crate::abi::status::{Error, VTH_BAD_REGION, VTH_NO_MEMORY, VTH_REGION_TOO_SMALL};
use crate::base::records;
use crate::base::sync::{Lock, VisitLock};

/// More than any small block, so that a region inside another heap lies in one of its large blocks.
const SMALLEST_REGION: usize = 2 * class::LARGEST;

#[derive(Default)]
pub struct Options<'a> {
    pub capacity: Option<NonZero<usize>>,
    pub region: Option<Region>,
    pub name: &'a [u8],
    pub keep_readable: bool,
    pub no_huge_pages: bool,
}

/// Memory that is lent to a heap.
#[derive(Clone, Copy)]
pub struct Region(*mut [u8]);

impl Region {
    /// # Safety
    /// Unless it is null, the memory is readable and writable, and the heap's alone for as long as that lives.
    pub unsafe fn new(memory: *mut [u8]) -> Self {
        Self(memory)
    }

    pub fn memory(self) -> *mut [u8] {
        self.0
    }

    /// Its first whole page, and how many there are.
    fn pages(self) -> Result<(NonNull<u8>, usize), Error> {
        let end =
            self.0.addr().checked_add(self.0.len()).filter(|&end| !self.0.is_null() && end <= ADDRESS_LIMIT);
        let end = end.ok_or(Error(VTH_BAD_REGION))?;
        if self.0.len() < SMALLEST_REGION {
            return Err(Error(VTH_REGION_TOO_SMALL));
        }
        let start = self.0.cast::<u8>().map_addr(|start| start.next_multiple_of(PAGE));
        let pages = u32::try_from((end - start.addr()) / PAGE).ok();
        NonNull::new(start).zip(pages.map(|pages| pages as usize)).ok_or(Error(VTH_BAD_REGION))
    }
}

static SHARED: Lock<Option<&'static Pool>> = Lock::new(None);

/// A heap's hold on its pool.
pub struct Source {
    pool: NonNull<Pool>,
    /// The addresses of a region's whole pages.
    pub region: Option<Range<usize>>,
    host: Option<&'static Span>,
}

// SAFETY: a pool is made to be shared.
unsafe impl Send for Source {}
// SAFETY: as above.
unsafe impl Sync for Source {}

impl Source {
    pub fn new(options: &Options) -> Result<Self, Error> {
        options.region.map_or_else(Self::shared, Self::region)
    }

    fn shared() -> Result<Self, Error> {
        let mut shared = SHARED.lock();
        // SAFETY: the record lasts until `unload`, when no heap is left.
        *shared = shared.or_else(|| Pool::shared().map(|pool| unsafe { pool.as_ref() }));
        Ok(Self { pool: shared.ok_or(Error(VTH_NO_MEMORY))?.into(), region: None, host: None })
    }

    fn region(region: Region) -> Result<Self, Error> {
        let (start, pages) = region.pages()?;
        // Either all of it is unknown to us, or all of it is one large block.
        let mut entries = (0..pages).map(|page| page_map::get(start.addr().get() + page * PAGE));
        let host = entries.next().flatten();
        let uniform = entries.all(|entry| entry.map(ptr::from_ref) == host.map(ptr::from_ref));
        if !uniform || host.is_some_and(|host| host.heap.get().is_null()) {
            return Err(Error(VTH_BAD_REGION));
        }
        let pool = Pool::in_region(start, pages, host);
        let region = Some(start.addr().get()..start.addr().get() + pages * PAGE);
        let source = Self { pool: pool.ok_or(Error(VTH_NO_MEMORY))?, region, host };
        source.count_in_host(1);
        Ok(source)
    }

    fn count_in_host(&self, regions: i32) {
        // SAFETY: the host is a live block, and its heap refuses to go while it has regions.
        self.host.inspect(|host| unsafe { &*host.heap.get().cast::<Heap>() }.count_regions(host, regions));
    }

    #[inline(always)]
    pub fn pool(&self) -> &Pool {
        // SAFETY: the shared pool outlasts every heap, and a region's is this source's own.
        unsafe { self.pool.as_ref() }
    }
}

impl Drop for Source {
    fn drop(&mut self) {
        if self.region.is_some() {
            // SAFETY: the pool came from `records`, and its one heap is gone.
            unsafe { records::free(self.pool) };
            self.count_in_host(-1);
        }
    }
}

pub fn visit_locks(visit: VisitLock) {
    // The pool is read under its lock, whether this is to freeze or to thaw.
    let frozen_pool = SHARED.raw().is_frozen_here().then(|| *SHARED.lock());
    visit(SHARED.raw());
    frozen_pool.unwrap_or_else(|| *SHARED.lock()).inspect(|pool| pool.visit_locks(visit));
}

/// # Safety
/// No heap lives.
pub unsafe fn unload() {
    // SAFETY: the pool came from `records`, and no heap is left to use it.
    SHARED
        .lock()
        .take()
        .inspect(|pool| cache_pool::clear(pool))
        .inspect(|&pool| unsafe { records::free(NonNull::from(pool)) });
}
