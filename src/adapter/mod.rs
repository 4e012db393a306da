//! Other people's allocators, seen as the trait.

mod dl;
mod global;
pub mod malloc;
mod table;
mod table_lock;
mod tracked;

pub use dl::DlAdapter;
pub use global::GlobalSupplier;
pub use malloc::MALLOC_TABLE;
pub use table::{MtTable, TableSupplier};
pub use table_lock::TableLock;
pub use tracked::Tracked;

use core::ptr::{self, NonNull};

/// A pointer that a foreign function returned.
#[inline(always)]
fn returned(word: usize) -> Option<NonNull<u8>> {
    NonNull::new(ptr::with_exposed_provenance_mut(word))
}
