//! Records that are never reused within a run, so that their atomics can report a use after free.

use std::alloc::{self, Layout};
use std::cell::RefCell;
use std::ptr::NonNull;

thread_local! {
    static RECORDS: RefCell<Vec<(*mut u8, Layout)>> = const { RefCell::new(Vec::new()) };
}

pub fn new<T>(build: impl FnOnce() -> T) -> Option<NonNull<T>> {
    let record = NonNull::from(Box::leak(Box::new(build())));
    RECORDS.with_borrow_mut(|records| records.push((record.as_ptr().cast(), Layout::new::<T>())));
    Some(record)
}

/// # Safety
/// `record` came from [`new`], and is freed once.
pub unsafe fn free<T: ?Sized>(record: NonNull<T>) {
    // SAFETY: the caller hands over the value.
    unsafe { record.drop_in_place() };
}

/// # Safety
/// No record is in use.
pub unsafe fn unload() {
    // SAFETY: each was a box of this layout.
    RECORDS.take().into_iter().for_each(|(record, layout)| unsafe { alloc::dealloc(record, layout) });
}
