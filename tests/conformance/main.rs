//! What every allocator promises, checked for every source through every face.
//!
//! `catalog` lists the sources. A new kind needs a recipe in `kit/source.rs` and `kit/subject.rs`, and a line
//! there. `VTHEAP_SOURCE=Pair,Arena` runs only the sources whose names start so.

mod catalog;
mod kit;
#[path = "../native/mod.rs"]
mod native;
mod untouched;

mod capacity;
mod lifetime;
mod misuse;
mod rules;
mod slots;

mod adapters;
mod heaps;
mod processes;
mod routing;
mod stacks;

mod property;
mod stress;
