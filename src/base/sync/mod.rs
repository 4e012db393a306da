//! Locks and shared fields that never allocate, and that survive `fork` and the end of the process.

mod field;
mod lock;
mod recursive;

pub use core::sync::atomic;

use crate::os;

pub use field::{Field, Word};
pub use lock::{Guard, Lock, RawLock, VisitLock, is_damaged};
pub use recursive::RecursiveMutex;

/// Waits a little, and longer in later rounds. It ends in sleep so that a holder of lower priority can run.
fn back_off(round: u32) {
    match round {
        0..64 => core::hint::spin_loop(),
        64..96 => os::yield_now(),
        _ => os::sleep(round.min(1000)),
    }
}
