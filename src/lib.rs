//! A fast, checked heap for native plugins, behind `DLKR::DLAllocator` and mtcore-style tables.
//!
#![doc = include_str!("../docs/rust.md")]
#![cfg_attr(feature = "standalone", no_std)]

#[cfg(not(all(target_arch = "x86_64", any(target_os = "linux", target_os = "windows"))))]
compile_error!("vtheap supports x86-64 Linux and Windows");

// Each module imports only from the groups below it.

mod api;
pub mod capi;

mod lifecycle;

mod face;

mod registry;

mod adapter;
mod arena;
mod wrapper;

mod handle;

mod heap;

mod allocator;

mod base;

pub mod abi;
mod os;

pub use abi::status::Error;
pub use allocator::Stats;
pub use api::*;
