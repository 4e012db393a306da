//! What is known of one block, and the patterns that are kept around and in it.

use core::ptr::NonNull;
use core::slice;

use crate::allocator::Align;
use crate::base::report::{
    VTH_REPORT_OVERRUN, VTH_REPORT_UNDERRUN, VTH_REPORT_WRITE_AFTER_FREE, vth_report_kind,
};
use crate::base::stacks::StackId;
use crate::os::backtrace::fingerprint;
use crate::os::tools::Tool;

pub const GUARD: usize = 32;
/// Alignment may leave far more room in front of a block than is worth touching.
const LONGEST_GUARD: usize = 4096;
/// The most that guards add to a block of the usual alignment.
pub const USUAL_GUARDS: usize = 2 * GUARD + Align::MIN.bytes();
/// No two inner blocks start closer than this.
pub const SPACING: usize = 2 * GUARD;
const GUARD_BYTE: u8 = 0xFD;
const FREED_BYTE: u8 = 0xDD;

/// The room in front of a block, as a power of two. 0 is a block without guards.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Guards(pub u8);

impl Guards {
    pub const NONE: Self = Self(0);

    pub fn keeping(align: Align) -> Self {
        Self(align.bytes().max(GUARD).ilog2() as u8)
    }

    pub fn keep(self, align: Align) -> bool {
        self.front().is_multiple_of(align.bytes())
    }

    pub fn front(self) -> usize {
        (1 << self.0) & !1
    }

    /// What to ask of the inner allocator for a size that the table can hold.
    pub fn around(self, size: usize) -> usize {
        if self == Self::NONE {
            size
        } else {
            self.front() + size.next_multiple_of(Align::MIN.bytes()) + GUARD
        }
    }

    /// The most that they take from the inner allocator, which may round up by a quarter, or to whole pages.
    pub fn cost(self, size: usize) -> usize {
        let total = self.around(size);
        if self == Self::NONE { 0 } else { total + (total / 4).min(64 << 10) - size }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    Live,
    /// Freed, and filled with a pattern.
    Filled,
    /// Freed, and left as it was for a host that still reads it.
    Summed,
    /// Freed, and given back to the inner allocator without a stay in the quarantine.
    Released,
}

/// Kept apart from the block, where no overrun can reach it.
#[derive(Clone, Copy)]
pub struct Block {
    /// What the inner allocator gave.
    pub base: NonNull<u8>,
    pub size: usize,
    pub guards: Guards,
    pub state: State,
    /// Whether it came through the second slots.
    pub second: bool,
    /// How many regions lay around it when it was made.
    pub nesting: u8,
    pub checksum: u32,
    pub allocated: StackId,
    pub freed: StackId,
}

// SAFETY: it is only a description. Its methods that touch memory are unsafe.
unsafe impl Send for Block {}

#[derive(Clone, Copy)]
pub struct Damage {
    pub kind: vth_report_kind,
    /// Of a changed byte, from the block's start. A checksum cannot tell.
    pub offset: Option<isize>,
}

/// The unit in which patterns are written and compared.
type Lane = u128;
const LANE: usize = size_of::<Lane>();
const GUARD_LANE: Lane = Lane::from_ne_bytes([GUARD_BYTE; _]);
const FREED_LANE: Lane = Lane::from_ne_bytes([FREED_BYTE; _]);

impl Block {
    /// What the user was given.
    pub fn start(&self) -> NonNull<u8> {
        // SAFETY: the inner block is at least this long.
        unsafe { self.base.add(self.guards.front()) }
    }

    /// Its length with its guards.
    pub fn extent(&self) -> usize {
        self.guards.around(self.size)
    }

    /// # Safety
    /// The inner block is live, and nothing else uses this part of it.
    unsafe fn part<'a>(&self, offset: isize, length: usize) -> &'a mut [u8] {
        // SAFETY: each caller stays within the inner block.
        unsafe { slice::from_raw_parts_mut(self.start().offset(offset).as_ptr(), length) }
    }

    /// The offset and length of the guard behind it and of the one in front.
    fn guard_parts(&self) -> [(isize, usize); 2] {
        let (front, guarded) = (self.guards.front(), self.guards.front().min(LONGEST_GUARD));
        [(self.size as isize, self.extent() - front - self.size), (-(guarded as isize), guarded)]
    }

    /// Has a tool report any access but to the first `open` bytes, or to none once it is freed.
    #[cold]
    #[inline(never)]
    pub fn poison(&self, tool: Tool, open: usize) {
        let open = if self.state == State::Live { open } else { 0 };
        tool.poison(self.base.as_ptr(), self.guards.front());
        tool.poison(self.start().as_ptr().wrapping_add(open), self.extent() - self.guards.front() - open);
    }

    /// Undoes that, so that the patterns can be used. The bytes of a live block with guards are left alone.
    #[cold]
    #[inline(never)]
    pub fn unpoison(&self, tool: Tool) {
        let skipped = if self.state == State::Live && self.guards != Guards::NONE { self.size } else { 0 };
        tool.unpoison(self.base.as_ptr(), self.guards.front());
        tool.unpoison(
            self.start().as_ptr().wrapping_add(skipped),
            self.extent() - self.guards.front() - skipped,
        );
    }

    /// Five lanes that cover the usual guards, whose lengths then need no loop and no branch.
    #[inline(always)]
    fn guard_lanes(&self) -> Option<[*mut Lane; 5]> {
        let (base, end) = (self.base.as_ptr(), self.start().as_ptr().wrapping_add(self.size));
        let last = base.wrapping_add(self.extent() - LANE);
        let lanes = [base, base.wrapping_add(LANE), end, end.wrapping_add(LANE), last];
        (self.guards.front() == GUARD).then(|| lanes.map(<*mut u8>::cast))
    }

    /// # Safety
    /// The inner block is live, and no other thread is looking at its guards.
    #[inline(always)]
    pub unsafe fn guard(&self) {
        // SAFETY: the guards are no part of what the user has.
        unsafe {
            match self.guard_lanes() {
                Some(lanes) => lanes.into_iter().for_each(|lane| lane.write_unaligned(GUARD_LANE)),
                None => {
                    self.guard_parts().into_iter().for_each(|(at, size)| self.part(at, size).fill(GUARD_BYTE))
                }
            }
        }
    }

    /// Makes any later write to it show.
    ///
    /// # Safety
    /// As for [`Block::guard`], and the user has given it up.
    #[inline(always)]
    pub unsafe fn seal(&mut self) {
        // SAFETY: the user has given it up.
        let contents = || unsafe { self.part(0, self.size) };
        match self.state {
            State::Live | State::Released => {}
            State::Filled => contents().fill(FREED_BYTE),
            State::Summed => self.checksum = fingerprint(&*contents()) as u32,
        }
    }

    /// A quick test that writes nothing. If it fails, [`Block::inspect`] has the last word.
    ///
    /// # Safety
    /// The inner block is live.
    #[inline(always)]
    pub unsafe fn is_surely_intact(&self) -> bool {
        let Some(lanes) = self.guard_lanes() else { return false };
        // SAFETY: the guards are ours, and so are the contents of a block that is not live.
        unsafe {
            lanes.into_iter().fold(0, |changed, lane| changed | lane.read_unaligned() ^ GUARD_LANE) == 0
                && (self.state == State::Live || self.state == State::Filled && self.is_filled())
        }
    }

    /// # Safety
    /// The inner block is live, and has guards.
    #[inline(always)]
    unsafe fn is_filled(&self) -> bool {
        // SAFETY: the block's first lane lies within it and its guard.
        unsafe {
            let counted = Lane::MAX >> (8 * LANE.saturating_sub(self.size));
            let repeated = self.size.saturating_sub(LANE);
            // Comparing the bytes with themselves, a lane further on, is a fast way to see that all are the same.
            (self.start().cast::<Lane>().read() ^ FREED_LANE) & counted == 0
                && slice::from_raw_parts(self.start().as_ptr(), repeated)
                    == slice::from_raw_parts(self.start().as_ptr().add(LANE), repeated)
        }
    }

    /// Finds damage and repairs it, so that it is found once.
    ///
    /// # Safety
    /// As for [`Block::guard`].
    #[inline(never)]
    pub unsafe fn inspect(&mut self) -> Option<Damage> {
        let [behind, in_front] = self.guard_parts();
        // SAFETY: the guards are ours, and so are the contents of a block that is not live.
        unsafe {
            let changed = |(at, length), byte| Some(at + first_other(self.part(at, length), byte)? as isize);
            let damage = |kind, offset| Damage { kind, offset: Some(offset) };
            let inside = match self.state {
                State::Released => return None,
                State::Live => None,
                State::Filled => changed((0, self.size), FREED_BYTE).map(Some),
                State::Summed => {
                    (fingerprint(&*self.part(0, self.size)) as u32 != self.checksum).then_some(None)
                }
            };
            let found = inside
                .map(|offset| Damage { kind: VTH_REPORT_WRITE_AFTER_FREE, offset })
                .or_else(|| changed(behind, GUARD_BYTE).map(|offset| damage(VTH_REPORT_OVERRUN, offset)))
                .or_else(|| {
                    changed(in_front, GUARD_BYTE).map(|offset| damage(VTH_REPORT_UNDERRUN, offset))
                })?;
            self.guard();
            self.seal();
            Some(found)
        }
    }
}

fn first_other(bytes: &[u8], expected: u8) -> Option<usize> {
    let uniform =
        bytes.split_first().is_none_or(|(&first, rest)| first == expected && *rest == bytes[..rest.len()]);
    if uniform { None } else { bytes.iter().position(|&byte| byte != expected) }
}
