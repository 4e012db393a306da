//! What every allocator needs and none may get from `malloc`: memory for records, collections, reports, locks and call stacks.

pub mod stacks;

pub mod budget;
pub mod collections;
pub mod index;
pub mod per_thread;
pub mod records;
pub mod report;
pub mod sync;
