//! Reads and changes loaded modules: their imports, and the entries of their functions.

mod code;
mod detour;
mod prologue;
#[cfg_attr(target_os = "linux", path = "linux/mod.rs")]
#[cfg_attr(windows, path = "windows/mod.rs")]
mod system;
mod thunk;

use core::ffi::CStr;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Relaxed, Release};

pub use detour::{Detour, detour};
pub use system::{C_RUNTIME, Image, Module, exclusively, keep_own_module, map_at, process_heap, set_errno};
use thunk::is_thunk;
pub use thunk::{Arity, Thunks};

/// The address of a function of any type.
pub type Address = usize;

/// Whose rules this system's `malloc` follows.
#[derive(Clone, Copy, PartialEq, Eq)]
#[allow(dead_code, reason = "each system has one")]
pub enum CRuntime {
    Glibc,
    Microsoft,
}

/// A word in a module that the loader has filled with a function's address.
pub struct Import<'a> {
    pub name: &'a CStr,
    /// The library that it is asked of, where the format names one.
    pub library: Option<&'a CStr>,
    pub kind: ImportKind,
    /// Whether it is bound to a function of the module's own.
    pub is_own: bool,
    slot: &'a AtomicUsize,
}

/// What a module may do with an import.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ImportKind {
    /// It calls through it. On Windows every import counts as this, since a function's address differs from
    /// module to module there anyway.
    Call,
    /// It may also read the address, and compare it with another module's.
    Address,
    /// It is a variable of the module's, which may have been given any value since.
    Variable,
}

impl Import<'_> {
    fn value(&self) -> Address {
        self.slot.load(Relaxed)
    }

    /// The word must be writable.
    fn update(&self, new: impl Fn(Address) -> Address) {
        self.slot.update(Release, Relaxed, new);
    }
}

/// Where a module's calls to a function end up.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Provider {
    /// In the system's C or C++ runtime, at this address.
    Runtime(Address),
    /// In the module itself.
    Private,
    /// Nowhere, as far as the name tells.
    Absent,
    /// In somebody else's replacement or hook.
    Foreign,
}
