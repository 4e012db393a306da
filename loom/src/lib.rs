//! The whole of `src/heap/`, the arena, the adapter's index and the locks, unchanged,
//! over atomics that loom schedules.
//!
//! Atomics, fences, the futex, records, time and thread identity are stand-ins. The page map keeps real atomics.
//! loom cannot see plain memory, so [`Block`] shadows each block's contents with a cell that it can.

#![allow(dead_code, unused_imports, unused_macros, reason = "the models use a part of the sources")]

// The records are larger here, so their sizes are not asserted.
extern crate self as static_assertions;
#[macro_export]
macro_rules! const_assert_eq {
    ($($anything:tt)*) => {};
}

mod model;
pub use model::{Block, Model, check, race, spawn};

#[path = "../../src/arena/mod.rs"]
pub mod arena;
mod handle;

#[path = "../../src/heap/mod.rs"]
mod heap;
pub use heap::retire_thread;

#[path = "../../src/allocator/mod.rs"]
mod allocator;
pub use allocator::{Align, Allocator};

mod base;
pub use base::{index, per_thread, sync};

#[path = "../../src/abi"]
mod abi {
    pub mod status;
}
mod os;
