//! Memory for machine code, which is written once and then runs until the process ends.

use core::ptr::NonNull;

use super::{Address, system};
use crate::os;

pub const JUMP: u8 = 0xE9;
pub const JUMP_LENGTH: usize = 5;

/// Writable until it is sealed, and unmapped when dropped unless it has been kept.
pub struct Code {
    start: NonNull<u8>,
    size: usize,
    used: usize,
}

impl Code {
    /// Within 1 GiB of the anchor, so that a 32-bit distance reaches the anchor's whole module and back.
    pub fn near(anchor: Address, size: usize) -> Option<Self> {
        const STEP: usize = 64 << 10;
        let middle = anchor & !(STEP - 1);
        let places = (1..(1 << 30) / STEP)
            .flat_map(|steps| [middle.checked_sub(steps * STEP), Some(middle + steps * STEP)]);
        let start =
            places.flatten().filter(|&place| place != 0).find_map(|place| system::map_at(place, size))?;
        Some(Self { start, size, used: 0 })
    }

    /// Where the next byte goes.
    pub fn here(&self) -> Address {
        self.start.as_ptr().expose_provenance() + self.used
    }

    /// Writes a value at the next multiple of its alignment.
    pub fn place<T>(&mut self, value: T) -> Option<NonNull<T>> {
        let offset = self.used.next_multiple_of(align_of::<T>());
        self.used = Some(offset + size_of::<T>()).filter(|&end| end <= self.size)?;
        // SAFETY: the place is aligned, unused and inside the mapping.
        unsafe {
            let place = self.start.add(offset).cast();
            place.write(value);
            Some(place)
        }
    }

    #[inline(never)]
    pub fn emit(&mut self, bytes: &[u8]) -> Option<()> {
        bytes.iter().try_for_each(|&byte| self.place(byte).map(drop))
    }

    /// Emits an instruction whose last four bytes are its distance to the target.
    #[inline(never)]
    pub fn emit_reaching(&mut self, opcode: &[u8], target: Address) -> Option<()> {
        self.emit(opcode)?;
        self.emit(&distance(self.here() + 4, target)?)
    }

    /// Fills up to a multiple of `alignment` with breakpoints.
    pub fn align(&mut self, alignment: usize) -> Option<()> {
        (self.used..self.used.next_multiple_of(alignment)).try_for_each(|_| self.emit(&[0xCC]))
    }

    /// Makes it executable and read-only.
    pub fn seal(&mut self) -> Option<()> {
        let size = core::mem::replace(&mut self.used, self.size);
        // SAFETY: the mapping is ours, and no room is left for another write.
        unsafe { system::make_executable(self.start.as_ptr(), size) }
    }

    pub fn keep(self) {
        core::mem::forget(self);
    }
}

impl Drop for Code {
    fn drop(&mut self) {
        // SAFETY: code that anything may run is kept.
        unsafe { os::release(self.start, self.size) };
    }
}

/// The operand that leads from an instruction's end to the target, if 32 bits are enough.
pub fn distance(end: Address, target: Address) -> Option<[u8; 4]> {
    i32::try_from(target.wrapping_sub(end) as isize).ok().map(i32::to_le_bytes)
}

/// Writes over code that other threads may be running. Two bytes are written in one step.
///
/// # Safety
/// The bytes are writable.
pub unsafe fn store(address: Address, bytes: &[u8]) {
    let start = core::ptr::with_exposed_provenance_mut::<u8>(address);
    // SAFETY: the contract is the same.
    unsafe {
        match *bytes {
            [low, high] => core::arch::asm!(
                "mov word ptr [{}], {:x}", in(reg) start, in(reg) u16::from_le_bytes([low, high]),
                options(nostack, preserves_flags),
            ),
            _ => start.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()),
        }
    }
}
