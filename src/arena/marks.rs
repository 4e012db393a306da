//! Block boundaries, in tables that let a block be marked with one plain store, and threads that fill
//! neighbouring runs share no entry.
//!
//! A granule is 16 bytes, and a sector is 1 KiB.
//! A short block has a byte for the granule where it starts. A long block reaches past the sector where it
//! starts, so it has that sector's one word. A sector's bytes are cleared only once a short block may start in
//! it, which keeps the cost of a long block from growing with its length.
//!
//! Each table is shifted so that an address indexes it directly. Each method is `unsafe` for the same reason:
//! the addresses that it is given must be multiples of [`GRANULE`] in the used part of the tables' chunk.

use core::ops::Range;

use crate::allocator::Align;
use crate::base::sync::Field;

pub const GRANULE: usize = Align::MIN.bytes();
pub const SECTOR: usize = 1 << 10;
/// No address or size reaches this, so a word holds a long mark, and sums of a few cannot overflow.
pub const ADDRESS_LIMIT: usize = 1 << 48;
pub const LONGEST_SHORT: usize = SECTOR - GRANULE;
/// A sector's word, and whether its bytes are cleared.
const PER_SECTOR: usize = size_of::<Field<usize>>() + size_of::<Field<bool>>();
const PER_GRANULE: usize = size_of::<Field<u8>>();

/// A block's length in granules, or 0.
#[derive(Clone, Copy)]
pub struct ShortMarks(pub *mut Field<u8>);

impl ShortMarks {
    #[inline(always)]
    fn at(self, address: usize) -> *mut Field<u8> {
        self.0.wrapping_add(address / GRANULE)
    }

    /// The block's sector has been through [`Marks::admit_short`].
    #[inline(always)]
    pub unsafe fn set(self, start: usize, bytes: usize) {
        // SAFETY: the shift cancels out, which leaves a cleared byte of the table.
        unsafe { &*self.at(start) }.set((bytes / GRANULE) as u8);
    }
}

/// A block's length times [`SECTOR`] plus its offset in the sector, or 0.
#[derive(Clone, Copy)]
pub struct LongMarks(pub *mut Field<usize>);

impl LongMarks {
    #[inline(always)]
    fn at(self, address: usize) -> *mut Field<usize> {
        self.0.wrapping_add(address / SECTOR)
    }

    /// It overrides the short mark of a block that has grown.
    #[inline(always)]
    pub unsafe fn set(self, start: usize, bytes: usize) {
        // SAFETY: the shift cancels out, which leaves a cleared word of the table.
        unsafe { &*self.at(start) }.set(bytes * SECTOR + start % SECTOR);
    }
}

#[derive(Clone, Copy)]
pub struct Marks {
    pub short: ShortMarks,
    pub long: LongMarks,
    /// Whether a sector's short marks are cleared. Written under the arena's lock.
    admitted: *mut Field<bool>,
}

/// The most sectors that this much room can touch.
const fn sectors(room: usize) -> usize {
    room.div_ceil(SECTOR) + 1
}

impl Marks {
    /// The memory that some room takes with its tables.
    pub const fn footprint(room: usize) -> usize {
        room + room / GRANULE * PER_GRANULE + sectors(room) * PER_SECTOR
    }

    /// The most room that fits in a footprint.
    pub const fn room_in(footprint: usize) -> usize {
        let (spare, sector) = (footprint - Self::footprint(0), Self::footprint(SECTOR) - Self::footprint(0));
        spare / sector * SECTOR
            + (spare % sector).saturating_sub(PER_SECTOR) / (GRANULE + PER_GRANULE) * GRANULE
    }

    /// The tables that follow some room.
    pub fn after(start: *mut u8, room: usize) -> Self {
        let long = start.wrapping_add(room).cast::<Field<usize>>();
        let admitted = long.wrapping_add(sectors(room)).cast::<Field<bool>>();
        let short = admitted.wrapping_add(sectors(room)).cast::<Field<u8>>();
        Self {
            short: ShortMarks(short.wrapping_sub(start.addr() / GRANULE)),
            long: LongMarks(long.wrapping_sub(start.addr() / SECTOR)),
            admitted: admitted.wrapping_sub(start.addr() / SECTOR),
        }
    }

    /// This one takes the numbers of sectors that are not used yet, which no other thread looks at.
    pub unsafe fn clear(self, sectors: Range<usize>) {
        // SAFETY: these entries are in the tables, and the caller's alone.
        unsafe {
            self.long.0.wrapping_add(sectors.start).write_bytes(0, sectors.len());
            self.admitted.wrapping_add(sectors.start).write_bytes(0, sectors.len());
        }
    }

    /// Lets short blocks start at some addresses of a room, under the arena's lock.
    pub unsafe fn admit_short(self, addresses: Range<usize>, room: Range<usize>) {
        // SAFETY: the sectors are used. No thread reads or writes the short marks of one until it is admitted.
        unsafe {
            let admitted = |sector| &*self.admitted.wrapping_add(sector);
            let (mut sector, end) = (addresses.start / SECTOR, addresses.end.div_ceil(SECTOR));
            while let Some(first) = (sector..end).find(|&sector| !admitted(sector).get()) {
                sector = (first..end).find(|&sector| admitted(sector).get()).unwrap_or(end);
                let fresh = room.start.max(first * SECTOR)..room.end.min(sector * SECTOR);
                self.short.at(fresh.start).write_bytes(0, fresh.len() / GRANULE);
                (first..sector).for_each(|sector| admitted(sector).publish(true)); // pairs with `size_at`
            }
        }
    }

    /// The address and size of the long block that starts in an address's sector.
    pub unsafe fn long_in_sector_of(self, address: usize) -> Option<(usize, usize)> {
        // SAFETY: the sector is used, so its word is cleared.
        let mark = unsafe { &*self.long.at(address) }.get();
        (mark != 0).then_some((address / SECTOR * SECTOR + mark % SECTOR, mark / SECTOR))
    }

    /// The size of the block that starts here, or 0.
    pub unsafe fn size_at(self, start: usize) -> usize {
        // SAFETY: the sector is used, and its short marks are read only if they are cleared.
        unsafe {
            match self.long_in_sector_of(start) {
                Some((long, size)) if long == start => size,
                _ if (*self.admitted.wrapping_add(start / SECTOR)).acquire() => {
                    usize::from((*self.short.at(start)).get()) * GRANULE
                }
                _ => 0,
            }
        }
    }
}
