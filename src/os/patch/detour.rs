//! Sends every call of a function to a hook, however the caller came by its address, while other threads run.
//!
//! A jump replaces the function's first five bytes. The instructions that were there move to a *trampoline*,
//! which ends with a jump back, so that calling the trampoline calls the function as it was.
//!
//! No thread may be between two of those instructions when they change. So the first one becomes a jump to
//! itself, which holds newcomers at the entry until the threads that were already past it have moved on.

use core::ops::Range;
use core::ptr;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Release;

use super::code::{Code, JUMP, JUMP_LENGTH, distance};
use super::prologue::{Reach, decode};
use super::{Address, system};

const JUMP_TO_SELF: [u8; 2] = [0xEB, 0xFE];

/// A function, and the hook that is to get its calls.
pub struct Detour {
    pub function: Address,
    pub hook: Address,
    /// Receives the trampoline's address before the hook's first call.
    pub trampoline: &'static AtomicUsize,
}

/// A detour whose code is built.
struct Prepared {
    code: Code,
    /// Where the jump goes.
    site: Address,
    /// The two bytes that are there now.
    old: [u8; 2],
    jump: [u8; JUMP_LENGTH],
    /// Where a thread must not be when the jump is written. It is empty if the jump covers one instruction.
    interior: Range<Address>,
    /// The word through which the jump reaches the hook.
    target: Address,
    trampoline: Address,
}

/// Installs all the detours, or none. They last as long as this module does.
///
/// # Safety
/// The caller is inside [`exclusively`](super::exclusively), and holds off `fork`. Each hook has its
/// function's type, and does what the function would or calls the trampoline.
pub unsafe fn detour<const N: usize>(detours: [Detour; N]) -> Option<()> {
    // SAFETY: each is the address of a function.
    let prepared = detours.each_ref().map(|detour| unsafe { prepare(detour) });
    if prepared.iter().any(Option::is_none) {
        return None;
    }
    let all = || prepared.iter().flatten();
    for (detour, prepared) in detours.iter().zip(all()) {
        detour.trampoline.store(prepared.trampoline, Release);
    }
    // SAFETY: each write leaves valid code, and none changes an instruction that a thread may be about to
    // run, except the first, which changes in one step. Nothing here calls a function that is held.
    unsafe {
        let held = all().take_while(|it| system::write_code(it.site, &JUMP_TO_SELF).is_some()).count();
        let is_inside = |address| all().any(|it| it.interior.contains(&address));
        if held < N || all().any(|it| !it.interior.is_empty()) && !system::let_threads_leave(&is_inside) {
            all().take(held).for_each(|it| finish_writing(it.site, &it.old));
            return None;
        }
        for it in all() {
            finish_writing(it.site + 2, &it.jump[2..]);
            finish_writing(it.site, &it.jump[..2]);
            system::write_at_unload(it.target, it.trampoline);
        }
    }
    prepared.into_iter().flatten().for_each(|it| it.code.keep());
    Some(())
}

/// # Safety
/// As for `write_code`, which has just worked on this page.
unsafe fn finish_writing(address: Address, bytes: &[u8]) {
    // SAFETY: the contract is the same.
    if unsafe { system::write_code(address, bytes) }.is_none() {
        crate::os::foreign::abort(c"vtheap: aborting, because the system stopped a patch half-way");
    }
}

/// # Safety
/// There is code at the address.
unsafe fn read<const N: usize>(address: Address) -> [u8; N] {
    // SAFETY: code is readable, and a module has more after its last function.
    unsafe { ptr::with_exposed_provenance::<[u8; N]>(address).read() }
}

/// # Safety
/// The detour has the address of a function.
unsafe fn prepare(detour: &Detour) -> Option<Prepared> {
    const END_BRANCH: [u8; 4] = [0xF3, 0x0F, 0x1E, 0xFA];
    const PUSH_TO_POP: u8 = 8;

    // SAFETY: the contract is the same.
    let entry: [u8; 16] = unsafe { read(detour.function) };
    // The mark for indirect calls stays, and so do one-byte pushes, which have no room for a jump to self.
    let mark = if entry.starts_with(&END_BRANCH) { END_BRANCH.len() } else { 0 };
    let pushes = entry[mark..].split(|byte| !matches!(byte, 0x50..=0x57)).next()?;
    let site = detour.function + mark + pushes.len();
    // A processor fetches aligned groups of 16 bytes, and must see both new bytes or neither.
    if site % 16 == 15 {
        return None;
    }

    let mut code = Code::near(site, 4096)?;
    let target = code.place(detour.hook)?.addr().get();
    code.align(64)?;
    let [a, b, c, d] = distance(site + JUMP_LENGTH, code.here())?;
    pushes.iter().rev().try_for_each(|push| code.emit(&[push + PUSH_TO_POP]))?;
    code.emit_reaching(&[0xFF, 0x25], target)?;

    code.align(64)?;
    let trampoline = code.here();
    code.emit(pushes)?;
    // SAFETY: the site is the start of an instruction.
    let (second, old) = unsafe { (move_instruction(site, &mut code)?, read(site)) };
    let mut next = second;
    while next < site + JUMP_LENGTH {
        // SAFETY: as above.
        next = unsafe { move_instruction(next, &mut code)? };
    }
    code.emit_reaching(&[JUMP], next)?;
    code.seal()?;

    let (jump, interior) = ([JUMP, a, b, c, d], second..site + JUMP_LENGTH);
    (second >= site + JUMP_TO_SELF.len()).then_some(Prepared {
        code,
        site,
        old,
        jump,
        interior,
        target,
        trampoline,
    })
}

/// Emits an instruction that does what the one at `address` does, and returns the address of the next.
///
/// # Safety
/// An instruction starts at the address.
unsafe fn move_instruction(address: Address, code: &mut Code) -> Option<Address> {
    // SAFETY: the contract is the same.
    let mut bytes = unsafe { read(address) };
    let (length, reach) = decode(&bytes)?;
    let end = address + length;
    match reach {
        Reach::Nothing => code.emit(&bytes[..length])?,
        Reach::Distance(at) => {
            let operand = bytes[at..].first_chunk_mut()?;
            let target = end.wrapping_add_signed(i32::from_le_bytes(*operand) as isize);
            *operand = distance(code.here() + length, target)?;
            code.emit(&bytes[..length])?;
        }
        // A branch over fewer bytes, or a backward one, might land inside the jump.
        Reach::ShortBranch(_) if (bytes[length - 1] as i8) < JUMP_LENGTH as i8 => return None,
        Reach::ShortBranch(condition) => {
            code.emit_reaching(&[0x0F, 0x80 | condition], end + usize::from(bytes[length - 1]))?;
        }
    }
    Some(end)
}
