//! What every allocator needs and none may get from `malloc`: memory for records, reports and locks.

pub mod records;
pub mod report;
pub mod sync;
