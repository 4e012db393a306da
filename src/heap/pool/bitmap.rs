//! What is known of each page of a chunk, a bit to a fact.

use core::cell::Cell;
use core::ops::Range;
use core::ptr::NonNull;

use crate::os;

#[derive(Clone, Copy)]
pub enum Fact {
    /// It is free, but committed and likely resident.
    Dirty,
    /// It is never decommitted, so once purged it is neither dirty nor known to be zero.
    Kept,
    /// The system has been asked for a huge page there.
    Huge,
}

/// The words of each fact for 64 pages. They are interleaved so that growing is one copy.
type Words = [Cell<u64>; 3];

/// A mapping with the bitmaps of all facts.
pub struct Bitmaps(NonNull<[Words]>);

impl Bitmaps {
    /// All clear, with room for at least this many pages.
    pub fn new(pages: usize) -> Option<Self> {
        let words = pages.div_ceil(64).max(4096 / size_of::<Words>());
        Some(Self(NonNull::slice_from_raw_parts(os::map(words * size_of::<Words>())?.cast(), words)))
    }

    fn words(&self) -> &[Words] {
        // SAFETY: the mapping is its own, and began as zeros.
        unsafe { self.0.as_ref() }
    }

    pub fn copy_from(&self, smaller: &Self) {
        let pairs = self.words().as_flattened().iter().zip(smaller.words().as_flattened());
        pairs.for_each(|(to, from)| to.set(from.get()));
    }

    #[inline]
    pub fn of(&self, fact: Fact) -> Bitmap<'_> {
        Bitmap(self.words(), fact)
    }
}

impl Drop for Bitmaps {
    fn drop(&mut self) {
        // SAFETY: `new` mapped it at this size.
        unsafe { os::release(self.0.cast(), size_of_val(self.words())) };
    }
}

#[derive(Clone, Copy)]
pub struct Bitmap<'a>(&'a [Words], Fact);

impl<'a> Bitmap<'a> {
    /// Each word that a range touches: its index, itself, and the range's bits in it.
    #[inline]
    fn words(self, range: Range<usize>) -> impl DoubleEndedIterator<Item = (usize, &'a Cell<u64>, u64)> {
        let end = if range.is_empty() { 0 } else { range.end.div_ceil(64) };
        (range.start / 64..end).map(move |index| {
            let from_start = u64::MAX << range.start.saturating_sub(index * 64);
            let to_end = u64::MAX >> (index * 64 + 64).saturating_sub(range.end);
            (index, &self.0[index][self.1 as usize], from_start & to_end)
        })
    }

    #[inline]
    pub fn fill(self, range: Range<usize>, value: bool) {
        for (_, word, mask) in self.words(range) {
            word.update(|bits| if value { bits | mask } else { bits & !mask });
        }
    }

    #[inline(never)]
    pub fn count(self, range: Range<usize>) -> usize {
        self.words(range).map(|(_, word, mask)| (word.get() & mask).count_ones() as usize).sum()
    }

    /// The last run of set bits in a range, or the last `most` bits of it.
    pub fn last_run(self, range: Range<usize>, most: usize) -> Option<Range<usize>> {
        let end = self.end_of_last(range.clone(), true)?;
        let first = range.start.max(end.saturating_sub(most));
        Some(self.end_of_last(first..end, false).unwrap_or(first)..end)
    }

    /// One past the last bit of a range that has this value.
    #[inline]
    pub fn end_of_last(self, range: Range<usize>, value: bool) -> Option<usize> {
        self.words(range).rev().find_map(|(index, word, mask)| {
            let found = mask & if value { word.get() } else { !word.get() };
            Some(index * 64 + found.checked_ilog2()? as usize + 1)
        })
    }

    pub fn pages(self) -> usize {
        self.0.len() * 64
    }

    pub fn get(self, bit: usize) -> bool {
        self.0[bit / 64][self.1 as usize].get() >> (bit % 64) & 1 == 1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_across_words_change_only_their_own_bits() {
        for (start, end) in [(0, 0), (5, 5), (0, 64), (63, 65), (1, 191), (64, 128), (130, 192)] {
            let bitmaps = Bitmaps::new(192).unwrap();
            let bitmap = bitmaps.of(Fact::Kept);
            bitmap.fill(start..end, true);
            assert!((0..192).all(|bit| bitmap.get(bit) == (start..end).contains(&bit)));
            assert_eq!((bitmap.count(0..192), bitmaps.of(Fact::Dirty).count(0..192)), (end - start, 0));
            assert_eq!(bitmap.last_run(0..192, 192), (end > start).then_some(start..end));
            assert_eq!(bitmap.last_run(0..192, 1), (end > start).then(|| end - 1..end));
            bitmap.fill(0..192, false);
            assert_eq!(bitmap.end_of_last(0..192, true), None);
        }
    }
}
