//! Faults on pages that the library has closed. Each is explained, and then goes on to the host's handlers.

use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use core::{mem, ptr};

use super::backtrace::Registers;
use super::{ModulePin, system};

#[derive(Clone, Copy)]
pub enum Access {
    None,
    Read,
    ReadWrite,
}

pub struct FaultHooks {
    /// Whether a fault at this address is to be explained. It may have little stack.
    pub is_ours: fn(address: usize) -> bool,
    /// Is given the frame of this thread that faulted.
    pub explain: unsafe fn(address: usize, is_write: bool, frame: Registers),
}

static HOOKS: AtomicPtr<FaultHooks> = AtomicPtr::new(ptr::null_mut());

/// Starts to deliver faults, unless that is done. The module then stays loaded for good, since the host may
/// install a handler that calls ours. This calls the loader, so no lock may be held.
pub fn catch_faults(hooks: &'static FaultHooks) -> Option<()> {
    if HOOKS.swap(ptr::from_ref(hooks).cast_mut(), AcqRel).is_null() {
        // SAFETY: only one thread gets here, and the pin is never dropped.
        let pin = ModulePin::new().filter(|_| unsafe { system::install_fault_handler() });
        if pin.map(mem::forget).is_none() {
            HOOKS.store(ptr::null_mut(), Release);
            return None;
        }
    }
    Some(())
}

fn hooks() -> Option<&'static FaultHooks> {
    // SAFETY: `catch_faults` stored a `&'static FaultHooks` or null.
    unsafe { HOOKS.load(Acquire).as_ref() }
}

pub(super) fn is_ours(address: usize) -> bool {
    hooks().is_some_and(|hooks| (hooks.is_ours)(address))
}

/// # Safety
/// The frame is the one of this thread that faulted.
pub(super) unsafe fn explain(address: usize, is_write: bool, frame: Registers) {
    // SAFETY: the contract is the same.
    hooks().inspect(|hooks| unsafe { (hooks.explain)(address, is_write, frame) });
}
