//! What the tests and the fuzz target share: ways to make allocators, to call them, and to judge them.

mod address;
mod client;
mod contents;
pub mod foreign;
pub mod model;
pub mod reports;
mod source;
pub mod stack;
mod subject;
mod tally;
mod worker;

pub use address::Address;
pub use client::{Client, Face};
pub(crate) use client::{call, slot};
pub use contents::Filled;
pub use source::{Misuse, Source};
pub use subject::{Subject, from_mt, made, new_heap};
pub use tally::Tally;
pub use vtheap::harness::check_heaps;
pub use worker::Worker;

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;

/// Runs `work` on a thread that has wholly ended, exit hooks included, when this returns.
pub fn on_another_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    let outcome = std::thread::scope(|scope| scope.spawn(work).join());
    outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
