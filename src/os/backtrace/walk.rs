//! Walks this thread's stack. Unwind tables are slow to read, so each return address's rule is cached, and a
//! frame then costs a few loads. Nothing here allocates or takes a lock of ours.
//!
//! A plugin may be unloaded, and other code loaded at its address. So a rule carries its module's stamp, which
//! each walk holds against the module that is there now.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use super::rule::{Registers, Rule};
use super::system::Module;

/// The stamp of a module that stays loaded as long as this code does, and so needs no check.
const PERMANENT: u64 = 0;

/// A rule with a stamp in the bits above it, and that word XOR its return address. Two threads may write an
/// entry at once: a mix of their words then matches no address.
#[repr(align(16))]
struct Entry([AtomicU64; 2]);

static CACHE: [Entry; 1 << 14] = [const { Entry([const { AtomicU64::new(0) }; 2]) }; _];

impl Entry {
    /// The two that may hold an address.
    #[inline(always)]
    fn pair(ip: usize) -> [&'static Self; 2] {
        [&CACHE[ip % CACHE.len()], &CACHE[(ip ^ 1) % CACHE.len()]]
    }

    #[inline(always)]
    fn get(&self, ip: usize) -> Option<u64> {
        let word = self.0[0].load(Relaxed);
        (self.0[1].load(Relaxed) ^ word == ip as u64).then_some(word)
    }

    fn set(&self, ip: usize, word: u64) {
        self.0[0].store(word, Relaxed);
        self.0[1].store(word ^ ip as u64, Relaxed);
    }
}

/// Calls `visit` for up to `depth` frames, innermost first, with the return address and a stamp that changes
/// when the code there is replaced. The walk ends at code that is in no module or has no unwind table.
///
/// # Safety
/// `frame` came from [`Registers::here`] on this thread, in a function that has not yet returned.
#[inline(always)]
pub unsafe fn walk(mut frame: Registers, depth: usize, mut visit: impl FnMut(usize, u64)) {
    let mut checked = PERMANENT;
    for _ in 0..depth {
        let word = match Entry::pair(frame.ip)[0].get(frame.ip) {
            Some(word) if [PERMANENT, checked].contains(&(word >> Rule::BITS)) => word,
            _ => {
                // SAFETY: the frame is on this thread's stack.
                let word = unsafe { look_up(frame.ip, frame.sp, frame.bp, checked) };
                checked = if word >> Rule::BITS == PERMANENT { checked } else { word >> Rule::BITS };
                word
            }
        };
        visit(frame.ip, word >> Rule::BITS);
        // SAFETY: the rule was made for this address, in the module that is there now.
        match unsafe { Rule(word).apply(frame) } {
            Some(caller) if caller.ip != 0 => frame = caller,
            _ => return,
        }
    }
}

/// A frame's rule and stamp, where the first entry does not give them at once.
///
/// # Safety
/// The frame is on this thread's stack.
#[cold]
#[inline(never)]
unsafe fn look_up(ip: usize, sp: usize, bp: usize, checked: u64) -> u64 {
    let [first, second] = Entry::pair(ip);
    let cached = |stamps: &[u64]| {
        [first, second]
            .iter()
            .find_map(|entry| entry.get(ip).filter(|word| stamps.contains(&(word >> Rule::BITS))))
    };
    if let Some(word) = cached(&[PERMANENT, checked]) {
        return word;
    }
    // SAFETY: a module with a frame on this thread's stack stays loaded.
    let Some(module) = (unsafe { Module::at(ip - 1) }) else { return Rule::END.0 };
    let identity = (!module.is_permanent()).then(|| module.identity());
    let stamp = identity.map_or(PERMANENT, |identity| (identity.fingerprint >> Rule::BITS).max(1));
    cached(&[stamp]).unwrap_or_else(|| {
        // SAFETY: the frame is on this thread's stack.
        let word =
            unsafe { module.rule(Registers { ip, sp, bp }) }.unwrap_or(Rule::END).0 | stamp << Rule::BITS;
        if identity.is_none_or(|identity| identity.is_exact) {
            // The address that had the first entry keeps the second, so that two do not evict each other in turn.
            let [evicted, check] = first.0.each_ref().map(|word| word.load(Relaxed));
            if evicted ^ check != 0 {
                second.set((evicted ^ check) as usize, evicted);
            }
            first.set(ip, word);
        }
        word
    })
}
