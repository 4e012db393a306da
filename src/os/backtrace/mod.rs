//! Call stacks, and the names of the code in them. Each function's contract is in `linux.rs`.

mod walk;

#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod system;

#[cfg_attr(target_os = "linux", path = "addr2line.rs")]
#[cfg_attr(windows, path = "dbghelp.rs")]
mod symbols;

#[cfg(target_os = "linux")]
mod dwarf;
#[cfg(target_os = "linux")]
mod file;

mod rule;

use core::hash::{BuildHasher, Hash};

pub use rule::Registers;
pub use symbols::{can_describe, describe, needs_busy_loader};
pub use system::*;
pub use walk::walk;

/// Room for a module's path.
pub type PathBuffer = [u8; 2048];

/// A function at one of the offsets given to [`describe`].
pub struct Symbol<'a> {
    /// Which of the offsets. It never falls, and an inlined function comes before its caller.
    pub index: usize,
    pub function: &'a [u8],
    /// The file and line, where there is debug information.
    pub source: Option<(&'a [u8], u32)>,
}

/// Tells a loaded module from any other that has been or will be at its address.
#[derive(Clone, Copy)]
pub struct Identity {
    pub fingerprint: u64,
    /// Depends on its file alone, if that can be rebuilt while it is known by the same path.
    pub build: Option<u64>,
    /// Whether a rebuild is sure to change the fingerprint.
    is_exact: bool,
}

/// Stands for a value where two that differ must in practice never be taken for the same.
pub fn fingerprint(value: impl Hash) -> u64 {
    foldhash::quality::FixedState::with_seed(0).hash_one(value)
}
