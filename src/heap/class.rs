//! Size classes: steps of 16 bytes up to 128, then four to each doubling.
//!
//! A size that is a multiple of a power of two falls in a class that is one too, so an aligned request
//! only has to be rounded up.

use core::ops::{Index, IndexMut};

use super::page_map::PAGE;
use crate::base::sync::Word;
use crate::base::sync::atomic::Ordering;

pub const LARGEST: usize = 256 << 10;
pub const CLASSES: usize = index_of(LARGEST - 1) + 1;
/// Sizes up to here find their class in a table. Such a size implies an alignment of at most a page.
pub const TABULATED: usize = PAGE;

/// Larger classes start their spans at varied multiples of this. Their sizes are multiples of 4 KiB, so the
/// same field of every block would otherwise compete for the same few sets of each processor cache.
const STAGGER: usize = 256;
const STAGGER_RANGE: usize = 4 << 10;

/// An index below [`CLASSES`].
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct Class(u8);

const fn index_of(last_byte: usize) -> usize {
    if last_byte < 128 {
        return last_byte / 16;
    }
    let doubling = last_byte.ilog2() as usize;
    4 * (doubling - 6) + (last_byte >> (doubling - 2))
}

const fn size_of_index(index: usize) -> usize {
    if index < 8 { 16 * (index + 1) } else { (index % 4 + 5) << (index / 4 + 3) }
}

static BY_SIZE: [Class; TABULATED / 16] = {
    let mut table = [Class(0); _];
    let mut step = 0;
    while step < table.len() {
        table[step] = Class(index_of(16 * step) as u8);
        step += 1;
    }
    table
};

pub struct Shape {
    pub size: usize,
    /// `2^64 / size + 1`, with which one multiplication stands in for a division.
    pub reciprocal: u64,
    /// A span's pages while the class is little used, and once it is busy.
    pub first_pages: usize,
    pub busy_pages: usize,
}

impl Shape {
    /// How many blocks fit in this many bytes. It may be a few too many for more than 64 TiB.
    #[inline]
    pub fn blocks_in(&self, bytes: usize) -> usize {
        ((bytes as u128 * u128::from(self.reciprocal)) >> 64) as usize
    }
}

/// The fewest pages, from 64 KiB up, that leave room to stagger and no more than a fifteenth unused.
const fn busy_pages(size: usize) -> usize {
    let least_unused = if size > TABULATED { STAGGER_RANGE - STAGGER } else { 0 };
    let mut pages = (64 << 10) / PAGE;
    while pages * PAGE % size > pages * PAGE / 15 || pages * PAGE % size < least_unused {
        pages += 1;
    }
    pages
}

static SHAPES: PerClass<Shape> = {
    let mut shapes = [const { Shape { size: 0, reciprocal: 0, first_pages: 0, busy_pages: 0 } }; _];
    let mut index = 0;
    while index < CLASSES {
        let size = size_of_index(index);
        shapes[index] = Shape {
            size,
            reciprocal: ((1 << 64) / size as u128) as u64 + 1,
            first_pages: size.div_ceil(PAGE),
            busy_pages: busy_pages(size),
        };
        index += 1;
    }
    PerClass(shapes)
};

impl Class {
    /// The class of a block whose last byte is at this offset, if the table has it.
    #[inline(always)]
    pub fn tabulated(last_byte: usize) -> Option<Self> {
        (last_byte < TABULATED).then(|| BY_SIZE[last_byte / 16])
    }

    /// As [`Class::tabulated`], for any class whose blocks have this alignment.
    #[inline]
    pub fn of(last_byte: usize, align: usize) -> Option<Self> {
        let computed = || (last_byte < LARGEST && align <= STAGGER).then(|| Self(index_of(last_byte) as u8));
        Self::tabulated(last_byte).or_else(computed)
    }

    /// How far into a span at this address, and of this many bytes, the first block lies.
    #[inline]
    pub fn stagger(self, address: usize, bytes: usize) -> usize {
        if self.size() <= TABULATED {
            return 0;
        }
        let scattered = address.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 52;
        (scattered % STAGGER_RANGE / STAGGER * STAGGER).min(bytes % self.size())
    }

    pub fn all() -> impl DoubleEndedIterator<Item = Self> {
        (0..CLASSES as u8).map(Self)
    }

    #[inline(always)]
    pub fn shape(self) -> &'static Shape {
        &SHAPES[self]
    }

    #[inline(always)]
    pub fn size(self) -> usize {
        self.shape().size
    }
}

macro_rules! words {
    ($($name:ident($inner:ty)),*) => {$(
        impl Word for $name {
            type Atomic = <$inner as Word>::Atomic;

            #[inline(always)]
            fn load(atomic: &Self::Atomic, order: Ordering) -> Self {
                Self(atomic.load(order))
            }

            #[inline(always)]
            fn store(self, atomic: &Self::Atomic, order: Ordering) {
                atomic.store(self.0, order);
            }
        }
    )*};
}

words!(Class(u8), Classes(u64));

pub struct PerClass<T>([T; CLASSES]);

/// A set of classes.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Classes(u64);

const _: () = assert!(CLASSES <= u64::BITS as usize);

impl Classes {
    #[inline]
    pub fn contains(self, class: Class) -> bool {
        self.0 >> class.0 & 1 == 1
    }

    #[inline]
    pub fn with(self, class: Class, member: bool) -> Self {
        Self(self.0 & !(1 << class.0) | u64::from(member) << class.0)
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }
}

impl Iterator for Classes {
    type Item = Class;

    #[inline]
    fn next(&mut self) -> Option<Class> {
        let class = (!self.is_empty()).then(|| Class(self.0.trailing_zeros() as u8))?;
        self.0 &= self.0 - 1;
        Some(class)
    }
}

impl<T: Default> Default for PerClass<T> {
    #[inline(always)]
    fn default() -> Self {
        Self(core::array::from_fn(|_| T::default()))
    }
}

impl<T> Index<Class> for PerClass<T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, class: Class) -> &T {
        // SAFETY: a class is below `CLASSES`.
        unsafe { self.0.get_unchecked(usize::from(class.0)) }
    }
}

impl<T> IndexMut<Class> for PerClass<T> {
    #[inline(always)]
    fn index_mut(&mut self, class: Class) -> &mut T {
        // SAFETY: a class is below `CLASSES`.
        unsafe { self.0.get_unchecked_mut(usize::from(class.0)) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_size_gets_the_smallest_class_that_holds_it_and_keeps_its_alignment() {
        for size in 1..=LARGEST {
            let class = Class::of(size - 1, 16).unwrap();
            assert_eq!(Some(class), Class::all().find(|class| class.size() >= size));
            assert!(class.size().trailing_zeros() >= size.trailing_zeros());
        }
        assert_eq!(Class::of(LARGEST, 16), None);
    }
}
