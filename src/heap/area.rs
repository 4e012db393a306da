//! Address space that can grow where it is, without being reserved ahead.
//!
//! An area starts at a random address far from where the system puts anything, so what follows it is very
//! likely free. Reserving that instead would count against `RLIMIT_AS`, `mlockall` and strict overcommit.

use core::cell::Cell;
use core::ops::Range;
use core::ptr::{self, NonNull};
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use crate::os::{self, RESERVATION_UNIT};

pub const HUGE_PAGE: usize = 2 << 20;
const ALIGNMENT: usize = if RESERVATION_UNIT > HUGE_PAGE { RESERVATION_UNIT } else { HUGE_PAGE };
/// Above programs and their own heaps, and below the system's other mappings.
const QUIET: Range<usize> = 2 << 40..42 << 40;
const ATTEMPTS: usize = 3;

/// Its pages are usable once they are committed, and do not get huge pages unasked.
pub struct Area {
    start: NonNull<u8>,
    /// The whole units that are reserved for it.
    reserved: Cell<usize>,
}

// SAFETY: it owns its mapping.
unsafe impl Send for Area {}

fn far_address() -> Option<usize> {
    static SERIAL: AtomicUsize = AtomicUsize::new(0);
    let serial = SERIAL.fetch_add(1, Relaxed);
    // The static's own address differs between copies of the library, and between runs.
    let random = super::mix(super::mix((&raw const SERIAL).addr()) ^ serial);
    // Lines whose addresses agree in the low 28 bits can evict each other from AMD's first-level cache.
    Some(((QUIET.start + random % QUIET.len()) >> 30 << 30) + ((serial % 16) << 24))
}

/// For a process whose addresses are restricted, as under a sanitizer. Such an area can seldom grow.
fn suggested_address(size: usize) -> Option<usize> {
    let probe = os::reserve(size + 2 * ALIGNMENT)?;
    // SAFETY: nothing knows of it.
    unsafe { os::release(probe, size + 2 * ALIGNMENT) };
    Some(probe.addr().get().next_multiple_of(ALIGNMENT))
}

impl Area {
    /// An area that starts `offset` bytes into a huge page.
    pub fn new(offset: usize, size: usize) -> Option<Self> {
        (0..2 * ATTEMPTS).find_map(|attempt| {
            let address = if attempt < ATTEMPTS { far_address() } else { suggested_address(size) }?;
            let start = NonNull::new(ptr::with_exposed_provenance_mut(address + offset))?;
            let area = Self { start, reserved: Cell::new(0) };
            area.grow_to(size).then_some(area)
        })
    }

    pub fn start(&self) -> NonNull<u8> {
        self.start
    }

    /// The address of its reserved byte at this offset.
    fn unit_at(&self, offset: usize) -> NonNull<u8> {
        let first = self.start.addr().get() / RESERVATION_UNIT * RESERVATION_UNIT;
        self.start.with_addr((first + offset).try_into().expect("no area starts at null"))
    }

    fn reservation_for(&self, size: usize) -> usize {
        let lead = if size == 0 { 0 } else { self.start.addr().get() % RESERVATION_UNIT };
        (lead + size).next_multiple_of(RESERVATION_UNIT)
    }

    pub fn grow_to(&self, size: usize) -> bool {
        let (end, more) = (
            self.unit_at(self.reserved.get()),
            self.reservation_for(size).saturating_sub(self.reserved.get()),
        );
        if more > 0 {
            if !os::reserve_at(end, more) {
                return false;
            }
            os::advise_huge_pages(end, more, false);
            self.reserved.update(|reserved| reserved + more);
        }
        true
    }

    /// # Safety
    /// Nothing uses what lies past `size`.
    pub unsafe fn shrink_to(&self, size: usize) {
        let kept = self.reservation_for(size);
        if kept < self.reserved.get() {
            // SAFETY: these are whole units, which the caller gives up.
            unsafe { os::release_units(self.unit_at(kept), self.reserved.replace(kept) - kept) };
        }
    }
}

impl Drop for Area {
    fn drop(&mut self) {
        // SAFETY: its owner is done with it.
        unsafe { self.shrink_to(0) };
    }
}
