//! The C entry points: each checks its arguments and calls down. `include/vtheap.h` is generated from here.
//! A crate that depends on this one can call them, but exports them only with the `export` feature.
//!
//! # Safety
//! One contract serves them all. A `vth_allocator*` is null or a handle that has not been destroyed.
//! Any other pointer is null or valid for what its type and the function's comment say.
#![allow(non_camel_case_types, clippy::missing_safety_doc)]

mod adapters;
mod allocators;
mod arenas;
mod blocks;
mod boundary;
mod cpp;
mod debugging;
mod heaps;
mod library;
mod profiling;
mod redirects;
#[cfg(feature = "standalone")]
mod standalone;
mod tables;
mod usage;

pub use adapters::*;
pub use allocators::*;
pub use arenas::*;
pub use blocks::*;
pub use boundary::vth_allocator;
pub use cpp::*;
pub use debugging::*;
pub use heaps::*;
pub use library::*;
pub use profiling::*;
pub use redirects::*;
pub use tables::*;
pub use usage::*;

pub use crate::abi::status::*;
pub use crate::abi::*;
pub use crate::base::report::*;
