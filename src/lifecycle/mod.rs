//! Making an allocator, and letting go of one.

pub mod compose;
pub mod create;
