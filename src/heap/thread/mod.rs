//! What a heap keeps for each thread, and how a thread finds it.

mod cache;
mod registry;
mod span_lists;
mod table;

pub use cache::{Cache, Habit, Side};
pub use registry::Registry;
pub use span_lists::{Amount, Locked, Pending, SpanLists};
pub use table::Table;
