//! Call stacks, for the debug allocator and whatever else asks where a block came from.
//!
//! [`capture`] gives the caller's stack a number, and takes no lock for a stack that it has seen lately.
//! [`write`] and [`Profile`] turn numbers into text. One table serves the whole copy of the library.
//!
//! None of these may be called while a lock is held: the loader and the symboliser may call `malloc`, which
//! may be ours.

mod profile;
mod table;

mod entries;
mod frame;

use core::fmt::{self, Write};
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use crate::base::sync::VisitLock;
use crate::os::backtrace::{self, Module, Registers};
pub use entries::{is_entry, note_entries};
pub use frame::Escaped;
pub use profile::Profile;
pub use table::{DEEP, Naming, StackId, look_up, skip_frames};

/// Enough frames for a report, though not for a flame graph.
pub const SHALLOW: usize = 24;

/// Stacks seen lately: the upper bits of a stack's key, and its number in the rest.
static RECENT: [AtomicU64; 1 << 14] = [const { AtomicU64::new(0) }; _];

/// The innermost `depth` frames of the caller's stack, which is at most [`DEEP`].
#[inline(always)]
pub fn capture(depth: usize) -> StackId {
    // SAFETY: the registers are this function's.
    unsafe { capture_from(Registers::here(), depth) }
}

/// As [`capture`], from any frame outwards.
///
/// # Safety
/// The frame is on this thread's stack, and has not returned.
#[inline(always)]
pub unsafe fn capture_from(here: Registers, depth: usize) -> StackId {
    let mut key = 0u64;
    let mix = |address: usize, stamp: u64| {
        let product = u128::from(key ^ address as u64 ^ stamp << 40) * 0x9E37_79B9_7F4A_7C15;
        key = product as u64 ^ (product >> 64) as u64;
    };
    // SAFETY: the contract is the same.
    unsafe { backtrace::walk(here, depth, mix) };
    let recent = &RECENT[key as usize % RECENT.len()];
    let entry = recent.load(Relaxed);
    if (entry ^ key) >> StackId::BITS == 0 {
        return StackId::from_bits(entry as u32);
    }
    // SAFETY: as above.
    let stack = unsafe { table::intern(key, here, depth) };
    stack.inspect(|stack| {
        recent.store(key >> StackId::BITS << StackId::BITS | u64::from(stack.bits()), Relaxed)
    });
    stack.unwrap_or_default()
}

/// Writes the first frames of a stack that are the user's, each on a new, indented line.
pub fn write(out: &mut dyn Write, stack: StackId, naming: Naming) -> fmt::Result {
    table::look_up(&[stack], naming);
    table::write(out, stack, naming, frame::write_indented)
}

/// Writes each stack that there is under a heading, such as "allocated in:".
pub fn write_history(
    out: &mut dyn Write,
    stacks: [(&str, Option<StackId>); 3],
    naming: Naming,
) -> fmt::Result {
    look_up(&stacks.map(|(_, stack)| stack.unwrap_or_default()), naming);
    stacks.into_iter().filter_map(|(heading, stack)| Some((heading, stack?))).try_for_each(
        |(heading, stack)| {
            write!(out, "\n    {heading} in:")?;
            write(out, stack, naming)
        },
    )
}

/// The return address of the call by which this thread entered the library, if that is near.
pub fn caller() -> Option<usize> {
    let (mut is_inside, mut caller) = (false, None);
    let visit = |address: usize, _| {
        if caller.is_none() {
            // SAFETY: a module with a frame on this thread's stack stays loaded.
            let is_entry =
                unsafe { Module::at(address - 1) }.is_some_and(|module| entries::holds(&module, address - 1));
            caller = (is_inside && !is_entry).then_some(address);
            is_inside |= is_entry;
        }
    };
    // SAFETY: the registers are this function's.
    unsafe { backtrace::walk(Registers::here(), 12, visit) };
    caller
}

pub fn visit_locks(visit: VisitLock) {
    table::visit_locks(visit);
}

/// Forgets every stack, and returns the table's memory. No number may be used afterwards.
pub fn unload() {
    if table::clear() {
        RECENT.iter().for_each(|entry| entry.store(0, Relaxed));
    }
}
