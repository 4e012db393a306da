//! One stretch of an arena's memory: a caller's buffer, or a block of the parent.

use core::ops::Range;
use core::ptr::NonNull;

use super::marks::{GRANULE, LONGEST_SHORT, Marks, SECTOR};
use crate::base::sync::Field;

/// Room for blocks, followed by their marks. A chunk with no marks is one block from end to end.
pub struct Chunk {
    start: NonNull<u8>,
    /// The bytes that blocks can take.
    pub room: usize,
    marks: Option<Marks>,
    /// The bytes that runs have taken, whose sectors' marks are cleared. Written under the arena's lock.
    used: Field<usize>,
    /// Set before the chunk is published.
    pub older: Field<Option<&'static Chunk>>,
}

// SAFETY: the pointers never change, and the marks that they lead to are atomic once they are shared.
unsafe impl Sync for Chunk {}
// SAFETY: as above.
unsafe impl Send for Chunk {}

impl Chunk {
    /// # Safety
    /// `start` and `room` are multiples of [`GRANULE`], and its footprint is the chunk's while it lives.
    pub unsafe fn marked(start: NonNull<u8>, room: usize) -> Self {
        let marks = Some(Marks::after(start.as_ptr(), room));
        Self { start, room, marks, used: Field::default(), older: Field::default() }
    }

    pub fn single(start: NonNull<u8>, room: usize) -> Self {
        let chunk = Self { start, room, marks: None, used: Field::default(), older: Field::default() };
        chunk.used.set(room);
        chunk
    }

    pub fn start(&self) -> NonNull<u8> {
        self.start
    }

    pub fn marks(&self) -> Option<Marks> {
        self.marks
    }

    /// The addresses that no run has taken.
    pub fn unused(&self) -> Range<usize> {
        self.start.addr().get() + self.used.get()..self.start.addr().get() + self.room
    }

    /// Takes the unused addresses up to `end`, under the arena's lock.
    pub fn use_up_to(&self, end: usize) {
        let unused = self.unused();
        assert!(unused.start <= end && end <= unused.end);
        let first = if self.used.get() == 0 { unused.start / SECTOR } else { unused.start.div_ceil(SECTOR) };
        // SAFETY: no query looks past `used`.
        self.marks.inspect(|marks| unsafe { marks.clear(first..end.div_ceil(SECTOR)) });
        self.used.publish(end - self.start.addr().get()); // pairs with `offset_of`
    }

    /// Lets short blocks start at some used addresses, under the arena's lock.
    pub fn admit_short(&self, addresses: Range<usize>) {
        let (start, unused) = (self.start.addr().get(), self.unused());
        assert!(start <= addresses.start && addresses.end <= unused.start);
        // SAFETY: they are used.
        self.marks.inspect(|marks| unsafe { marks.admit_short(addresses, start..unused.end) });
    }

    /// Forgets its blocks.
    pub fn empty(&self) {
        self.used.set(0);
    }

    /// The memory that it takes up, marks included.
    pub fn addresses(&self) -> Range<usize> {
        let bytes = if self.marks.is_some() { Marks::footprint(self.room) } else { self.room };
        self.start.addr().get()..self.start.addr().get() + bytes
    }

    fn offset_of(&self, address: usize) -> Option<usize> {
        Some(address.wrapping_sub(self.start.addr().get())).filter(|&offset| offset < self.used.acquire())
    }

    /// The size of the block that starts at any address, or 0.
    pub fn size_at(&self, address: usize) -> usize {
        match (self.offset_of(address), self.marks) {
            // SAFETY: the address is a granule of the used part.
            (Some(offset), Some(marks)) if offset % GRANULE == 0 => unsafe { marks.size_at(address) },
            (Some(0), None) => self.room,
            _ => 0,
        }
    }

    /// The block that holds any address. In a marked chunk it walks back to the block's start.
    pub fn block_of(&self, address: usize) -> Option<NonNull<u8>> {
        let (offset, first) = (self.offset_of(address)?, self.start.addr().get());
        let Some(marks) = self.marks else { return Some(self.start) };
        let near = (offset.saturating_sub(LONGEST_SHORT) / GRANULE..=offset / GRANULE).rev();
        let near = near.map(|granule| first + granule * GRANULE).map(|start| (start, self.size_at(start)));
        // SAFETY: each of these sectors holds a used address.
        let far = (first / SECTOR..=address / SECTOR)
            .rev()
            .filter_map(|sector| unsafe { marks.long_in_sector_of(sector * SECTOR) });
        let (start, size) = near.chain(far).find(|&(start, size)| size > 0 && start <= address)?;
        NonNull::new(self.start.as_ptr().with_addr(start)).filter(|_| address - start < size)
    }
}
