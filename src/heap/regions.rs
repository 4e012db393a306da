//! Where regions lie, for a wrapper that must not touch a block while a heap lives in it.

use core::iter;

use super::class;
use super::page_map;

/// How many regions hold an address.
pub fn regions_around(address: *const u8) -> usize {
    iter::successors(page_map::get(address.addr()), |span| span.host.get())
        .filter(|span| span.in_region.get())
        .count()
}

/// Whether a region lies in a block that itself lies in `nesting` regions.
pub fn has_region_in(start: *const u8, size: usize, nesting: usize) -> bool {
    // The whole pages of any region are longer than one step.
    let mut offsets = (class::LARGEST..size).step_by(class::LARGEST);
    offsets.any(|offset| regions_around(start.wrapping_add(offset)) > nesting)
}
