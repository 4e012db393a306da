//! Address space and pages.

use core::ffi::c_void;
use core::iter;
use core::ptr::{self, NonNull};

use windows_sys::Win32::System::Memory::{
    MEM_COMMIT, MEM_DECOMMIT, MEM_RELEASE, MEM_RESERVE, MEM_RESET, PAGE_READWRITE, VirtualAlloc, VirtualFree,
    VirtualUnlock,
};

use super::quietly;

/// No call may span two reservations, and one can only be released whole. So adjacent ones all have this
/// size and alignment, and each call is split where they meet.
pub const RESERVATION_UNIT: usize = 16 << 20;
pub const COMMITS_EAGERLY: bool = true;

pub(super) fn pieces(start: NonNull<u8>, size: usize) -> impl Iterator<Item = (*mut c_void, usize)> {
    let (mut at, end) = (start.as_ptr(), start.addr().get() + size);
    iter::from_fn(move || {
        let piece = (at.cast(), end.min((at.addr() | (RESERVATION_UNIT - 1)) + 1) - at.addr());
        at = at.wrapping_add(piece.1);
        (piece.1 > 0).then_some(piece)
    })
}

pub fn reserve(size: usize) -> Option<NonNull<u8>> {
    // SAFETY: a new reservation at an address of the system's choice disturbs nothing.
    NonNull::new(quietly(|| unsafe { VirtualAlloc(ptr::null(), size, MEM_RESERVE, PAGE_READWRITE) }).cast())
}

pub fn reserve_at(start: NonNull<u8>, size: usize) -> bool {
    // SAFETY: reserving fails where anything is mapped already.
    let succeeds = |&(at, size): &(*mut c_void, usize)| unsafe {
        !quietly(|| VirtualAlloc(at, size, MEM_RESERVE, PAGE_READWRITE)).is_null()
    };
    let reserved = pieces(start, size).take_while(succeeds).count() * RESERVATION_UNIT;
    if reserved < size {
        // SAFETY: nothing knows of these yet.
        unsafe { release_units(start, reserved) };
    }
    reserved == size
}

pub unsafe fn commit(start: NonNull<u8>, size: usize) -> bool {
    // SAFETY: the range is reserved, and pages that are already committed keep their contents.
    quietly(|| unsafe {
        pieces(start, size).all(|(at, size)| !VirtualAlloc(at, size, MEM_COMMIT, PAGE_READWRITE).is_null())
    })
}

pub unsafe fn decommit(start: NonNull<u8>, size: usize) -> bool {
    // SAFETY: the caller gives up the contents.
    quietly(|| unsafe { pieces(start, size).all(|(at, size)| VirtualFree(at, size, MEM_DECOMMIT) != 0) })
}

pub unsafe fn discard(start: NonNull<u8>, size: usize) {
    for (at, size) in pieces(start, size) {
        // SAFETY: the caller gives up the contents, and neither call changes what can be accessed.
        quietly(|| unsafe {
            VirtualAlloc(at, size, MEM_RESET, PAGE_READWRITE);
            // On pages that are not locked, this removes them from the working set.
            VirtualUnlock(at, size);
        });
    }
}

/// Committed pages are paid for whether or not they are touched, so there is nothing to gain.
pub unsafe fn zero_lazily(_start: NonNull<u8>, _size: usize) -> bool {
    false
}

pub unsafe fn release(start: NonNull<u8>, _size: usize) {
    // SAFETY: nothing uses the reservation.
    quietly(|| unsafe { VirtualFree(start.as_ptr().cast(), 0, MEM_RELEASE) });
}

pub unsafe fn release_units(start: NonNull<u8>, size: usize) {
    // SAFETY: each piece is one reservation, which nothing uses.
    pieces(start, size).for_each(|(at, _)| _ = quietly(|| unsafe { VirtualFree(at, 0, MEM_RELEASE) }));
}

/// Large pages need a privilege, and can never be given back in part.
pub fn advise_huge_pages(_start: NonNull<u8>, _size: usize, _wanted: bool) {}

pub fn collapse_huge_page(_start: NonNull<u8>, _size: usize) {}

/// What is paid for is what is committed.
pub fn is_mostly_resident(_start: NonNull<u8>, _size: usize) -> bool {
    true
}
