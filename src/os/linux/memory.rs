//! Address space and pages.

use core::ptr::{self, NonNull};
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::quietly;

const SYSTEM_PAGE: usize = 4 << 10;

/// What [`reserve_at`] and [`release_units`] deal in.
pub const RESERVATION_UNIT: usize = SYSTEM_PAGE;
/// Whether [`commit`] is a system call, which is charged for at once.
pub const COMMITS_EAGERLY: bool = false;

#[inline(never)]
fn reserve_near(hint: *mut u8, size: usize) -> Option<NonNull<u8>> {
    // Without MAP_NORESERVE, so that the kernel refuses a size that it could never back.
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // SAFETY: without MAP_FIXED, a new mapping disturbs no other.
    let start = quietly(|| unsafe {
        libc::mmap(hint.cast(), size, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0)
    });
    NonNull::new(start.cast()).filter(|_| start != libc::MAP_FAILED)
}

/// Address space that reads as zero once committed.
pub fn reserve(size: usize) -> Option<NonNull<u8>> {
    reserve_near(ptr::null_mut(), size)
}

/// As [`reserve`], for whole units at this address, if nothing is there. Adjacent ones act as one reservation.
pub fn reserve_at(start: NonNull<u8>, size: usize) -> bool {
    let reserved = reserve_near(start.as_ptr(), size);
    if let Some(elsewhere) = reserved.filter(|&reserved| reserved != start) {
        // SAFETY: nothing knows of it.
        unsafe { release(elsewhere, size) };
    }
    reserved == Some(start)
}

/// Makes reserved pages usable.
///
/// # Safety
/// The range lies in one reservation.
pub unsafe fn commit(_start: NonNull<u8>, _size: usize) -> bool {
    true
}

/// Gives pages back. On success they are as if just reserved.
///
/// # Safety
/// The range is whole pages of one reservation, and its contents are not needed.
pub unsafe fn decommit(start: NonNull<u8>, size: usize) -> bool {
    // SAFETY: the caller gives up the contents.
    quietly(|| unsafe { libc::madvise(start.as_ptr().cast(), size, libc::MADV_DONTNEED) == 0 })
}

/// Gives pages back as far as they can be while they stay usable. Their contents become unknown.
///
/// # Safety
/// The range is whole, usable pages whose contents are not needed.
pub unsafe fn discard(start: NonNull<u8>, size: usize) {
    // SAFETY: the caller gives up the contents, and MADV_DONTNEED leaves any mapping in place.
    unsafe { decommit(start, size) };
}

/// Makes pages read as zero without touching them, if it can. They stay usable throughout.
///
/// # Safety
/// As for [`decommit`].
pub unsafe fn zero_lazily(start: NonNull<u8>, size: usize) -> bool {
    // SAFETY: the contract is the same.
    unsafe { decommit(start, size) }
}

/// # Safety
/// The range is whole units from [`reserve_at`], and nothing uses it any more.
pub unsafe fn release_units(start: NonNull<u8>, size: usize) {
    // SAFETY: any pages can be unmapped by themselves.
    unsafe { release(start, size) }
}

/// # Safety
/// The range is one whole reservation, and nothing uses it any more.
#[inline(never)]
pub unsafe fn release(start: NonNull<u8>, size: usize) {
    // SAFETY: nothing uses the range, nor any that was refused earlier.
    unsafe {
        release_or_remember(start, size);
        let mut next = REFUSED.swap(ptr::null_mut(), Acquire); // pairs with `release_or_remember`
        while let Some(range) = NonNull::new(next) {
            let Refused { size, older } = range.read();
            release_or_remember(range.cast(), size);
            next = older;
        }
    }
}

/// Opens a range that is yet to be unmapped. The kernel merges neighbouring mappings, and refuses to split
/// them again while the process has as many as it may.
struct Refused {
    size: usize,
    older: *mut Refused,
}

static REFUSED: AtomicPtr<Refused> = AtomicPtr::new(ptr::null_mut());

/// # Safety
/// As for [`release`].
unsafe fn release_or_remember(start: NonNull<u8>, size: usize) {
    // SAFETY: nothing else uses the range, and until it is unmapped it is writable.
    unsafe {
        if quietly(|| libc::munmap(start.as_ptr().cast(), size)) != 0 {
            discard(start, size);
            REFUSED.update(Release, Relaxed, |older| {
                start.cast().write(Refused { size, older });
                start.cast().as_ptr()
            });
        }
    }
}

pub fn advise_huge_pages(start: NonNull<u8>, size: usize, wanted: bool) {
    let advice = if wanted { libc::MADV_HUGEPAGE } else { libc::MADV_NOHUGEPAGE };
    // SAFETY: this advice changes no contents.
    quietly(|| unsafe { libc::madvise(start.as_ptr().cast(), size, advice) });
}

/// Turns small pages that are in use into huge ones now, on a kernel that can.
pub fn collapse_huge_page(start: NonNull<u8>, size: usize) {
    const MADV_COLLAPSE: core::ffi::c_int = 25;
    // SAFETY: this advice changes no contents.
    quietly(|| unsafe { libc::madvise(start.as_ptr().cast(), size, MADV_COLLAPSE) });
}

/// Whether well over half of a range is in physical memory. It need not be mapped.
pub fn is_mostly_resident(start: NonNull<u8>, size: usize) -> bool {
    const STEP: usize = 512 * SYSTEM_PAGE;
    let resident_pages = |offset| {
        let (at, mut pages) = (start.as_ptr().wrapping_add(offset), [0u8; STEP / SYSTEM_PAGE]);
        // SAFETY: the output has a byte for each page, and stays zero if the call fails.
        quietly(|| unsafe { libc::mincore(at.cast(), STEP.min(size - offset), pages.as_mut_ptr()) });
        pages.iter().filter(|&page| page & 1 == 1).count()
    };
    (0..size).step_by(STEP).map(resident_pages).sum::<usize>() * SYSTEM_PAGE >= size / 8 * 5
}
