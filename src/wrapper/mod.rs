//! Allocators that pass their calls on to others.

pub mod debug;
mod router;

pub use router::{Join, Router};
