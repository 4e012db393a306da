//! What an allocator carries for the C++ header: records that last as long as it does, and its fate
//! once its owner has gone. An allocator that C++ never sees pays a few words for it.

use core::any::Any;
use core::iter;
use core::ptr::NonNull;

use crate::base::records;
use crate::base::sync::Field;
use crate::base::sync::atomic::AtomicPtr;
use crate::base::sync::atomic::Ordering::{Acquire, Release};

/// An empty container keeps its allocator's address, and nothing counts those. So an empty heap whose owner
/// has gone stays usable until at least this many more have ended.
pub const LINGER_FOR: u64 = 64;

/// They are destroyed in batches, since each search for one may walk the whole list of allocators.
pub const MOST_LINGERING: usize = 2 * LINGER_FOR as usize;

#[derive(Default)]
pub struct Attachments {
    /// A list that only grows, and so needs no lock.
    newest: AtomicPtr<Link>,
    /// Set when a pointer to the allocator has gone where no owner can follow it.
    pub kept: Field<bool>,
    /// Set when its owner has gone, but another allocator still uses it.
    pub waiting: Field<bool>,
    /// Unless 0, its owner has gone, and it is the nth heap that has been left to linger.
    pub lingering: Field<u64>,
}

struct Link {
    older: *mut Link,
    record: NonNull<Record<dyn Any>>,
}

#[repr(C)]
struct Record<T: ?Sized> {
    link: Link,
    value: T,
}

/// # Safety
/// `newest` is null or in a list that outlives the iterator's use.
unsafe fn records(newest: *mut Link) -> impl Iterator<Item = NonNull<Record<dyn Any>>> {
    // SAFETY: a link is written before it is published, and never again.
    let read = |link: *mut Link| NonNull::new(link).map(|link| unsafe { link.read() });
    iter::successors(read(newest), move |link| read(link.older)).map(|link| link.record)
}

impl Attachments {
    /// Its records of one type, newest first.
    pub fn all<T: Any>(&self) -> impl Iterator<Item = &T> {
        // SAFETY: records last until the annex is dropped. The load pairs with the exchange in `intern`.
        unsafe {
            records(self.newest.load(Acquire)).filter_map(|record| record.as_ref().value.downcast_ref())
        }
    }

    /// The record that `matches`, or else a new one, which `fill` completes at its final address.
    pub fn intern<T: Any + Default + Sync>(
        &self,
        matches: impl Fn(&T) -> bool,
        fill: impl Fn(NonNull<T>) -> Option<()>,
    ) -> Option<&T> {
        loop {
            let older = self.newest.load(Acquire);
            if let Some(found) = self.all().find(|record| matches(record)) {
                return Some(found);
            }
            let link = Link { older, record: NonNull::<Record<T>>::dangling() };
            let record = records::new(|| Record { link, value: T::default() })?;
            // SAFETY: the record is this thread's alone until the exchange succeeds.
            unsafe {
                (*record.as_ptr()).link.record = record;
                let filled = fill(NonNull::new_unchecked(&raw mut (*record.as_ptr()).value));
                let link = record.as_ptr().cast();
                if filled.is_none() || self.newest.compare_exchange(older, link, Release, Acquire).is_err() {
                    records::free(record);
                }
                filled?;
            }
        }
    }
}

impl Drop for Attachments {
    fn drop(&mut self) {
        // SAFETY: the records came from `records`, and the iterator has read a link before it yields its record.
        unsafe { records(self.newest.load(Acquire)).for_each(|record| records::free(record)) }
    }
}
