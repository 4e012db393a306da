//! Free extents, filed by length for a close fit in constant time.

use super::chunk::Chunk;
use crate::heap::page_map::PAGE;
use crate::heap::span::{Span, SpanList};

/// Each length up to here has a list to itself. Beyond, there are eight lists to each doubling.
const EXACT: usize = 64;
/// The last list is for those that end their chunk. They are not searched, but left for what fits nowhere else.
const TAILS: usize = list_of(u32::MAX as usize) + 1;
const LISTS: usize = TAILS + 1;
/// How much of a list is searched while there is an alternative.
pub const GLANCE: usize = 8;

const fn list_of(pages: usize) -> usize {
    if pages < EXACT {
        return pages;
    }
    let doubling = pages.ilog2() as usize;
    EXACT + 8 * (doubling - EXACT.ilog2() as usize) + (pages >> (doubling - 3)) % 8
}

#[inline]
fn list_holding(extent: &Span) -> usize {
    if extent.end() == Chunk::of(extent).end() { TAILS } else { list_of(extent.pages.get() as usize) }
}

#[inline]
pub fn fits(extent: &Span, pages: usize, align: usize) -> bool {
    (extent.base().wrapping_neg() & (align - 1)) + pages * PAGE <= extent.bytes()
}

pub struct Extents {
    lists: [SpanList; LISTS],
    occupied: [u64; LISTS.div_ceil(64)],
}

impl Default for Extents {
    fn default() -> Self {
        Self { lists: core::array::from_fn(|_| SpanList::default()), occupied: [0; _] }
    }
}

impl Extents {
    #[inline]
    pub fn insert(&mut self, extent: &'static Span) {
        let list = list_holding(extent);
        self.lists[list].push(extent);
        self.occupied[list / 64] |= 1 << (list % 64);
    }

    #[inline]
    pub fn remove(&mut self, extent: &Span) {
        let list = list_holding(extent);
        self.lists[list].remove(extent);
        self.occupied[list / 64] &= !(u64::from(self.lists[list].first().is_none()) << (list % 64));
    }

    /// One of the shortest that have room, among the first `depth` of each list.
    #[inline]
    pub fn find(&self, pages: usize, align: usize, depth: usize) -> Option<&'static Span> {
        let mut list = list_of(pages);
        loop {
            list = self.occupied_from(list).filter(|&list| list < TAILS)?;
            if let Some(extent) =
                self.lists[list].iter().take(depth).find(|extent| fits(extent, pages, align))
            {
                return Some(extent);
            }
            list += 1;
        }
    }

    #[inline]
    fn occupied_from(&self, list: usize) -> Option<usize> {
        (list / 64..self.occupied.len()).find_map(|word| {
            let lists =
                self.occupied[word] & if word == list / 64 { u64::MAX << (list % 64) } else { u64::MAX };
            (lists != 0).then(|| word * 64 + lists.trailing_zeros() as usize)
        })
    }

    /// Tails first, and then roughly from the longest to the shortest: the reverse of the order of reuse.
    pub fn iter(&self) -> impl Iterator<Item = &'static Span> {
        self.lists.iter().rev().flat_map(SpanList::iter)
    }
}
