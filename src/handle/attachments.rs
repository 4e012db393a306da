//! Records that last as long as an allocator does, which the C++ header attaches to it.

use core::any::Any;
use core::iter;
use core::ptr::{self, NonNull};

use crate::base::records;
use crate::base::sync::atomic::AtomicPtr;
use crate::base::sync::atomic::Ordering::{Acquire, Relaxed, Release};

#[derive(Default)]
pub struct Attachments {
    /// A list that only grows, and so needs no lock.
    newest: AtomicPtr<Link>,
    /// For each layout, the record whose type information the allocator's own object carries.
    first: [AtomicPtr<()>; 3],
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
    fn all<T: Any>(&self) -> impl Iterator<Item = &T> {
        // SAFETY: records last until `self` is dropped. The load pairs with the exchange in `intern`.
        unsafe {
            records(self.newest.load(Acquire)).filter_map(|record| record.as_ref().value.downcast_ref())
        }
    }

    /// Whether a record is the first to have asked this for the nth layout.
    pub fn is_first<T>(&self, layout: usize, record: &T) -> bool {
        let record = ptr::from_ref(record).cast_mut().cast();
        let earlier = self.first[layout].compare_exchange(ptr::null_mut(), record, Relaxed, Relaxed).err();
        earlier.is_none_or(|earlier| earlier == record)
    }

    /// For a heap that gets a new owner.
    pub fn forget_firsts(&self) {
        self.first.iter().for_each(|first| first.store(ptr::null_mut(), Relaxed));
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
