//! Where an arena's memory comes from.

use core::ptr::NonNull;

use super::chunk::Chunk;
use super::marks::{ADDRESS_LIMIT, GRANULE, Marks};
use crate::abi::status::{Error, VTH_BAD_REGION, VTH_REGION_TOO_SMALL};
use crate::allocator::Stats;
use crate::handle::{Handle, Lease};

const SMALLEST_BUFFER: usize = 256;

pub enum Backing {
    Parent(Lease),
    Buffer(Chunk),
}

impl Backing {
    /// # Safety
    /// Unless it is null, the buffer is readable and writable, and the arena's alone while that lives.
    pub unsafe fn inside(buffer: *mut [u8]) -> Result<Self, Error> {
        let in_range = buffer.addr().checked_add(buffer.len()).is_some_and(|end| end < ADDRESS_LIMIT);
        let start = NonNull::new(buffer.cast::<u8>()).filter(|_| in_range).ok_or(Error(VTH_BAD_REGION))?;
        if buffer.len() < SMALLEST_BUFFER {
            return Err(Error(VTH_REGION_TOO_SMALL));
        }
        let gap = start.addr().get().wrapping_neg() % GRANULE;
        // SAFETY: the footprint is what follows the gap in the buffer.
        Ok(Self::Buffer(unsafe { Chunk::marked(start.add(gap), Marks::room_in(buffer.len() - gap)) }))
    }

    pub fn parent(&self) -> Option<&Handle> {
        if let Self::Parent(parent) = self { Some(parent) } else { None }
    }

    pub fn buffer(&self) -> Option<&Chunk> {
        if let Self::Buffer(buffer) = self { Some(buffer) } else { None }
    }

    /// The arena's capacity, and what new chunks could give.
    pub fn limits(&self) -> Stats {
        match self {
            Self::Buffer(buffer) => Stats { capacity: buffer.room, ..Stats::default() },
            Self::Parent(parent) => {
                let limits = parent.stats();
                Stats { largest_request: limits.largest_request / GRANULE * GRANULE, ..limits }
            }
        }
    }
}
