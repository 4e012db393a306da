//! Memory for the library's own records, which can come from neither `malloc` nor Rust's global
//! allocator, since vtheap may be either. Freed records are reused, and stay mapped until [`unload`].

use core::ptr::{self, NonNull};

use crate::base::sync::{Lock, VisitLock};
use crate::os;

/// Records fill whole cache lines, so that two never share one.
const LINE: usize = 64;
const LARGEST: usize = 8 << 10;
const SLAB: usize = 64 << 10;

/// The first word of a free record or of a slab, linking it to the next.
struct Link(*mut Link);

struct Store {
    free: [*mut Link; LARGEST / LINE + 1],
    /// The newest slab, of which `used` bytes are taken.
    slabs: *mut Link,
    used: usize,
}

// SAFETY: the pointers lead to memory that the store alone owns.
unsafe impl Send for Store {}

const EMPTY: Store = Store { free: [ptr::null_mut(); _], slabs: ptr::null_mut(), used: 0 };
static STORE: Lock<Store> = Lock::new(EMPTY);

/// Builds a value in place, at an address that stays fixed until [`free`].
#[inline]
pub fn new<T>(build: impl FnOnce() -> T) -> Option<NonNull<T>> {
    const { assert!(size_of::<T>() > 0 && size_of::<T>() <= LARGEST && align_of::<T>() <= LINE) };
    let record = allocate(size_of::<T>().div_ceil(LINE))?.cast();
    // SAFETY: the record is unused, and large and aligned enough by the assertion.
    unsafe { record.write(build()) };
    Some(record)
}

#[inline(never)]
fn allocate(lines: usize) -> Option<NonNull<Link>> {
    let mut store = STORE.lock();
    if let Some(record) = NonNull::new(store.free[lines]) {
        // SAFETY: `free` wrote this link.
        store.free[lines] = unsafe { record.read().0 };
        return Some(record);
    }
    if store.slabs.is_null() || store.used + lines * LINE > SLAB {
        let slab = os::map(SLAB)?.cast();
        // SAFETY: the slab is new, and its first line is kept for the link.
        unsafe { slab.write(Link(store.slabs)) };
        // A record may hold the only pointer to an arena's chunk, or to the object that an adapter wraps.
        os::tools::set_roots(slab.addr().get(), SLAB, true);
        (store.slabs, store.used) = (slab.as_ptr(), LINE);
    }
    let record = store.slabs.wrapping_byte_add(store.used);
    store.used += lines * LINE;
    NonNull::new(record)
}

/// Drops a value and keeps its memory for reuse.
///
/// # Safety
/// `record` came from [`new`] with a type of the same size, and nothing uses it any more.
pub unsafe fn free<T: ?Sized>(record: NonNull<T>) {
    // SAFETY: the caller hands over the value and its memory.
    unsafe {
        let lines = size_of_val(record.as_ref()).div_ceil(LINE);
        record.drop_in_place();
        keep(record.cast(), lines);
    }
}

/// # Safety
/// The record has so many lines, and nothing uses it any more.
#[inline(never)]
unsafe fn keep(record: NonNull<Link>, lines: usize) {
    let mut store = STORE.lock();
    // SAFETY: the caller hands over the memory.
    unsafe { record.write(Link(store.free[lines])) };
    store.free[lines] = record.as_ptr();
}

/// Returns every slab to the system.
///
/// # Safety
/// No record is in use.
pub unsafe fn unload() {
    let mut next = core::mem::replace(&mut *STORE.lock(), EMPTY).slabs;
    while let Some(slab) = NonNull::new(next) {
        // SAFETY: `allocate` mapped and linked the slab, and nothing uses it.
        unsafe {
            next = slab.read().0;
            os::tools::set_roots(slab.addr().get(), SLAB, false);
            os::release(slab.cast(), SLAB);
        }
    }
}

pub fn visit_locks(visit: VisitLock) {
    visit(STORE.raw());
}
