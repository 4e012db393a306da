#[path = "../../../src/base/collections.rs"]
pub mod collections;
pub mod records;
#[path = "../../../src/base/report.rs"]
pub mod report;
#[path = "../../../src/base/stacks/mod.rs"]
pub mod stacks;
pub mod sync;
