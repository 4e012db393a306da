//! How to get from a frame to its caller's, in few enough bits to cache.

use core::arch::asm;
use core::ptr;

const WORD: usize = size_of::<usize>();
/// A frame pointer that leads further than this is taken to be damaged.
const LARGEST_FRAME: usize = 1 << 30;

/// All that unwinding needs to know of a frame.
#[derive(Clone, Copy)]
pub struct Registers {
    /// Just past the instruction that the frame is running, as a return address is.
    pub ip: usize,
    pub sp: usize,
    pub bp: usize,
}

impl Registers {
    /// Those of the calling function.
    #[inline(always)]
    pub fn here() -> Self {
        let (ip, sp, bp);
        // SAFETY: it only copies registers, and no output is `rbp`. Without `nostack`, the frame is complete.
        unsafe {
            asm!(
                "mov rdx, rbp",
                "mov rcx, rsp",
                "lea rax, [rip]",
                "nop",
                out("rax") ip,
                out("rcx") sp,
                out("rdx") bp,
                options(preserves_flags),
            );
        }
        Self { ip, sp, bp }
    }
}

/// How the caller's stack pointer is found. The return address is the word below it.
#[derive(Clone, Copy)]
pub enum Base {
    /// At an offset from `rsp`.
    Sp = 1,
    /// At an offset from `rbp`.
    Bp = 2,
    /// It is stored at an offset below `rbp`, and the caller's `rbp` at `rbp`: GCC has realigned the stack.
    Stored = 3,
}

/// From the lowest bit: an offset in bytes, a [`Base`], and where the caller's `rbp` is saved, in signed words
/// from the caller's stack pointer less one word. That would be the return address, so 0 means "not saved".
#[derive(Clone, Copy)]
pub struct Rule(pub u64);

const OFFSET_BITS: u32 = 24;
const SAVED_BITS: u32 = 14;
const SAVED_SHIFT: u32 = OFFSET_BITS + 2;

impl Rule {
    pub const BITS: u32 = SAVED_SHIFT + SAVED_BITS;
    /// For the outermost frame, and for one whose caller cannot be found.
    pub const END: Self = Self(0);

    /// `saved_bp` is in bytes from the caller's stack pointer.
    pub fn new(base: Base, offset: i64, saved_bp: Option<i64>) -> Option<Self> {
        let saved = saved_bp.map_or(0, |at| at / WORD as i64 + 1);
        let fits = offset >> OFFSET_BITS == 0 && saved.abs() < 1 << (SAVED_BITS - 1);
        let saved = saved as u64 & ((1 << SAVED_BITS) - 1);
        fits.then_some(Self(offset as u64 | (base as u64) << OFFSET_BITS | saved << SAVED_SHIFT))
    }

    /// The caller's registers. Bits from [`Rule::BITS`] up are ignored.
    ///
    /// # Safety
    /// The frame is on this thread's stack, and this is the rule for its `ip`.
    #[inline(always)]
    pub unsafe fn apply(self, Registers { sp, mut bp, .. }: Registers) -> Option<Registers> {
        // SAFETY: the rule leads only to words that the frame's own code has stored.
        let read = |address| unsafe { ptr::with_exposed_provenance::<usize>(address).read_volatile() };
        let offset = self.0 as usize & ((1 << OFFSET_BITS) - 1);
        let base = self.0 >> OFFSET_BITS & 3;
        let above = |address: usize| (address.wrapping_sub(sp + 1) < LARGEST_FRAME).then_some(address);
        let sp = if base == Base::Sp as u64 {
            sp + offset
        } else if base == Base::Bp as u64 {
            above(bp.wrapping_add(offset))?
        } else if base == Base::Stored as u64 {
            let stored = read(above(bp)? - offset);
            bp = read(bp);
            above(stored)?
        } else {
            return None;
        };
        let saved = (self.0 << (64 - Self::BITS)) as isize >> (64 - SAVED_BITS);
        if saved != 0 {
            bp = read(sp.wrapping_add_signed((saved - 1) * WORD as isize));
        }
        Some(Registers { ip: read(sp - WORD), sp, bp })
    }
}
