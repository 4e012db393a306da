//! Locks and shared fields that never allocate, and that survive `fork` and the end of the process.

mod field;
mod lock;
mod recursive;

pub use core::sync::atomic;

pub use crate::os::yield_now as pause;
use crate::os::{self, wait, wake_one};

pub use field::{Field, Word};
pub use lock::{Guard, HotGuard, HotLock, Lock, RawLock, VisitLock, is_damaged};
pub use recursive::RecursiveMutex;

/// Tries for a held lock before sleeping. Most sections are shorter than a system call.
const SPINS: u32 = 100;

/// The cheap half of a full fence, for a fast path. It orders accesses only against a [`heavy_fence`].
#[inline(always)]
pub fn light_fence() {
    atomic::compiler_fence(atomic::Ordering::SeqCst);
}

/// A full fence on every thread that has passed a [`light_fence`]. It is a system call.
pub fn heavy_fence() {
    atomic::fence(atomic::Ordering::SeqCst);
    os::process_barrier();
}
