//! The sanitizers and Valgrind's Memcheck: noticing one, drawing on the `malloc` that it watches, and telling it
//! what it cannot see. Each function's contract is in `linux.rs`.

#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod system;

use core::sync::atomic::AtomicU8;
use core::sync::atomic::Ordering::Relaxed;

pub use system::*;

/// A tool that is watching this process.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tool {
    /// AddressSanitizer.
    Address,
    /// ThreadSanitizer.
    Thread,
    /// Any other sanitizer with a `malloc` of its own, such as LeakSanitizer alone.
    Other,
    Memcheck,
}

const ANSWERS: [Option<Tool>; 5] =
    [None, Some(Tool::Address), Some(Tool::Thread), Some(Tool::Other), Some(Tool::Memcheck)];

/// The answer never changes. `VTHEAP_TOOLS=0` hides any tool, so that it can be turned on the library itself.
#[inline(never)]
pub fn active() -> Option<Tool> {
    static INDEX: AtomicU8 = AtomicU8::new(u8::MAX);
    ANSWERS.get(usize::from(INDEX.load(Relaxed))).copied().unwrap_or_else(|| {
        let tool = detect().filter(|_| super::backtrace::variable(c"VTHEAP_TOOLS", &mut [0]) != Some(b"0"));
        INDEX.store(ANSWERS.iter().position(|&answer| answer == tool).unwrap_or(0) as u8, Relaxed);
        tool
    })
}

/// Whether the system would give so much. A sanitizer ends the process where it does not.
fn is_within_reach(size: usize) -> bool {
    // SAFETY: nothing has seen the mapping.
    size < 1 << 30 || super::map(size).map(|start| unsafe { super::release(start, size) }).is_some()
}

/// Memory that LeakSanitizer searches for pointers until this is dropped. It searches no mapping by itself.
pub struct Roots(usize, usize);

impl Roots {
    pub fn new(start: *const u8, size: usize) -> Self {
        set_roots(start.addr(), size, true);
        Self(start.addr(), size)
    }
}

impl Drop for Roots {
    fn drop(&mut self) {
        set_roots(self.0, self.1, false);
    }
}
