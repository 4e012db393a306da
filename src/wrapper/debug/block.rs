//! What is known of one block, and the patterns that are kept around and in it.

use core::ptr::NonNull;
use core::slice;

use crate::allocator::Align;
use crate::base::report::{
    VTH_REPORT_OVERRUN, VTH_REPORT_UNDERRUN, VTH_REPORT_WRITE_AFTER_FREE, vth_report_kind,
};
use crate::base::stacks::StackId;
use crate::os::backtrace::fingerprint;

const GUARD: usize = 32;
/// Alignment may leave far more room in front of a block than is worth touching.
const LONGEST_GUARD: usize = 4096;
/// The most that guards add to a block of the usual alignment.
pub const USUAL_GUARDS: usize = 2 * GUARD + Align::MIN.bytes();
const GUARD_BYTE: u8 = 0xFD;
const FREED_BYTE: u8 = 0xDD;

/// The room in front of a block: a power of two, or none for a block without guards.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Guards(u8);

impl Guards {
    pub const NONE: Self = Self(0);

    pub fn keeping(align: Align) -> Self {
        Self(align.bytes().max(GUARD).ilog2() as u8)
    }

    pub fn keep(self, align: Align) -> bool {
        self.front().is_multiple_of(align.bytes())
    }

    fn front(self) -> usize {
        (1 << self.0) & !1
    }

    /// What to ask of the inner allocator.
    pub fn around(self, size: usize) -> Option<usize> {
        if self == Self::NONE {
            return Some(size);
        }
        size.checked_next_multiple_of(Align::MIN.bytes())?.checked_add(self.front() + GUARD)
    }

    /// The most that they take from the inner allocator, which may round up by a quarter, or to whole pages.
    pub fn cost(self, size: usize) -> usize {
        let rounded = |total: usize| total.saturating_add((total / 4).min(64 << 10));
        self.around(size).filter(|_| self != Self::NONE).map_or(0, |total| rounded(total) - size)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    Live,
    /// Freed, and filled with a pattern.
    Filled,
    /// Freed, and left as it was for a host that still reads it.
    Summed,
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

impl Block {
    pub fn start(&self) -> NonNull<u8> {
        // SAFETY: the inner block is at least this long.
        unsafe { self.base.add(self.guards.front()) }
    }

    pub fn holds(&self, address: *const u8) -> bool {
        address.addr().wrapping_sub(self.start().addr().get()) < self.size
    }

    /// Its length with its guards.
    pub fn extent(&self) -> usize {
        self.guards.around(self.size).unwrap_or(self.size)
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

    /// # Safety
    /// The inner block is live, and no other thread is looking at its guards.
    pub unsafe fn guard(&self) {
        // SAFETY: the guards are no part of what the user has.
        self.guard_parts()
            .into_iter()
            .for_each(|(at, length)| unsafe { self.part(at, length) }.fill(GUARD_BYTE));
    }

    /// Makes any later write to it show.
    ///
    /// # Safety
    /// As for [`Block::guard`], and the user has given it up.
    pub unsafe fn seal(&mut self, state: State) {
        // SAFETY: the user has given it up.
        let contents = unsafe { self.part(0, self.size) };
        self.state = state;
        match state {
            State::Live => {}
            State::Filled => contents.fill(FREED_BYTE),
            State::Summed => self.checksum = fingerprint(&*contents) as u32,
        }
    }

    /// Finds damage and repairs it, so that it is found once.
    ///
    /// # Safety
    /// As for [`Block::guard`].
    pub unsafe fn inspect(&mut self) -> Option<Damage> {
        let [behind, in_front] = self.guard_parts();
        // SAFETY: the guards are ours, and so are the contents of a block that is not live.
        unsafe {
            let changed = |(at, length), byte| Some(at + first_other(self.part(at, length), byte)? as isize);
            let damage = |kind, offset| Damage { kind, offset: Some(offset) };
            let inside = match self.state {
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
            if self.state != State::Live {
                self.seal(self.state);
            }
            Some(found)
        }
    }
}

fn first_other(bytes: &[u8], expected: u8) -> Option<usize> {
    // Comparing the bytes with themselves, one further on, is a fast way to see that all are the same.
    let uniform =
        bytes.split_first().is_none_or(|(&first, rest)| first == expected && *rest == bytes[..rest.len()]);
    if uniform { None } else { bytes.iter().position(|&byte| byte != expected) }
}
