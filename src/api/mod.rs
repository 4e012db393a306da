//! The Rust API. An [`Owned`] allocator of any kind derefs to [`Allocator`], and whatever holds its blocks
//! borrows it, so safe code can neither destroy nor reset it too early.

mod debug;
mod global;
mod inspect;

mod collections;
mod kinds;
mod lookup;

mod owned;

mod allocator;

pub use allocator::{Allocator, DlLayout};
pub use debug::{DebugAllocator, DebugOptions, skip_frames};
pub use global::{DefaultHeap, Global};
pub use inspect::{AllocatorInfo, Observer, ProfileOptions, SizeClass, Usage, allocators, write_usage};
pub use kinds::*;
pub use lookup::{Owner, allocator_of};
pub use owned::Owned;
