//! A fast, checked heap for native plugins, behind `DLKR::DLAllocator` and mtcore-style tables.
//!
#![doc = include_str!("../docs/rust.md")]
#![cfg_attr(feature = "standalone", no_std)]

#[cfg(not(all(target_arch = "x86_64", target_pointer_width = "64")))]
compile_error!("vtheap supports only x86-64");
#[cfg(not(any(windows, all(target_os = "linux", target_env = "gnu"))))]
compile_error!("vtheap supports only Windows, and Linux with glibc. It does not support musl");

// Each module imports only from the groups below it.

mod api;
pub mod capi;

mod redirect;

mod lifecycle;

mod face;

mod registry;

mod inspect;

mod adapter;
mod arena;
mod wrapper;

mod handle;

mod sanitized;

mod heap;

mod allocator;

mod base;

pub mod abi;
mod os;

pub use abi::status::Error;
pub use allocator::Stats;
pub use api::*;

/// For this crate's own tests.
#[cfg(feature = "harness")]
#[doc(hidden)]
pub mod harness {
    pub use crate::heap::check_heaps;
}
