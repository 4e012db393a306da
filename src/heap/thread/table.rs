//! How a thread finds its cache in a heap: a hash table of thread ids that is read without a lock.
//!
//! That is as fast as initial-exec thread-local storage, of which a plugin cannot count on getting any, and
//! costs the same for any number of heaps. A cache is known by that id alone, so if a thread ends unnoticed,
//! the next to get its id takes its place.

use core::hint::cold_path;
use core::ptr::{self, NonNull};
use core::{iter, slice};

use super::cache::Cache;
use crate::base::sync::{Field, Guard, Lock, RawLock};
use crate::os;

type Bucket = Field<Option<&'static Cache>>;

const FIRST_BUCKETS: usize = 64;
/// The buckets multiply by `GROWTH` when there are fewer than `SPARSENESS` for each thread.
const GROWTH: usize = 8;
const SPARSENESS: usize = 4;

/// Threads' ids lie a stack apart on Linux, and a few pages on Windows. The factor was found by a search, and
/// gives such a series a bucket each.
#[inline(always)]
pub fn hash(thread: usize) -> usize {
    thread.wrapping_mul(0x5418_4B7D) >> 32
}

/// A cache never leaves its heap, so a reader that races with a change can at worst miss its own, and must
/// then ask again under the lock.
#[repr(C)]
pub struct Table {
    /// One thread, or 0, and its cache, which it finds without hashing. Most heaps have one main user.
    favourite_thread: Field<usize>,
    favourite: Field<*mut Cache>,
    /// One less than the number of buckets. It is raised only after `buckets` has changed.
    mask: Field<usize>,
    /// At first `first_buckets`.
    buckets: Field<*mut Bucket>,
    /// All caches, with a thread or without. They are only ever added.
    pub(in crate::heap) newest: Bucket,
    members: Lock<Members>,
    first_buckets: [Bucket; FIRST_BUCKETS],
}

#[derive(Default)]
pub struct Members {
    threads: usize,
    /// Caches whose threads have ended.
    spare: Option<&'static Cache>,
    /// Outgrown buckets stay mapped, for readers that are still in them.
    mapped: [Option<NonNull<[Bucket]>>; 6],
}

// SAFETY: the mappings are the table's own.
unsafe impl Send for Members {}

impl Default for Table {
    #[inline(always)]
    fn default() -> Self {
        Self {
            favourite_thread: Field::default(),
            favourite: Field::default(),
            mask: Field::default(),
            buckets: Field::default(),
            newest: Field::default(),
            members: Lock::default(),
            first_buckets: core::array::from_fn(|_| Bucket::default()),
        }
    }
}

impl Table {
    /// Needed once it has its final address, before anything else.
    pub fn settle(&self) {
        self.buckets.set(self.first_buckets.as_ptr().cast_mut());
        self.mask.set(FIRST_BUCKETS - 1);
    }

    #[inline(always)]
    fn bucket(&self, thread: usize) -> &Bucket {
        let index = hash(thread) & self.mask.acquire(); // pairs with `grow`
        // SAFETY: there are more buckets than the mask, and they last as long as the table.
        unsafe { &*self.buckets.acquire().add(index) }
    }

    /// The calling thread's cache, if it is the favourite or the first in its bucket.
    #[inline(always)]
    pub fn quickly<T>(&self, thread: usize, then: impl Fn(&Cache) -> Option<T>) -> Option<T> {
        // The thread is cleared before another's cache is stored, so the cache is read first.
        let favourite = self.favourite.acquire();
        if self.favourite_thread.get() != thread {
            cold_path();
            return then(self.bucket(thread).acquire().filter(|cache| cache.links.thread.get() == thread)?);
        }
        // SAFETY: this thread stored its id itself, after its cache.
        then(unsafe { &*favourite })
    }

    pub fn favourite(&self) -> Option<&'static Cache> {
        // SAFETY: it is null or a cache, which never leaves its heap.
        unsafe { self.favourite.acquire().as_ref() }.filter(|_| self.favourite_thread.get() != 0)
    }

    /// Makes the calling thread the favourite, unless the table is busy.
    pub fn try_to_favour(&self, cache: &'static Cache) {
        self.members.try_lock().inspect(|members| self.favour(members, cache));
    }

    fn favour(&self, _locked: &Members, cache: &'static Cache) {
        self.favourite_thread.set(0);
        self.favourite.publish(ptr::from_ref(cache).cast_mut()); // pairs with `quickly`
        self.favourite_thread.set(cache.links.thread.get());
    }

    #[inline]
    fn chain(bucket: &Bucket) -> impl Iterator<Item = &'static Cache> + use<> {
        iter::successors(bucket.acquire(), |cache| cache.links.next_in_bucket.acquire())
    }

    #[inline(always)]
    pub fn of(&self, thread: usize) -> Option<&'static Cache> {
        let mut cache = self.bucket(thread).acquire()?;
        while cache.links.thread.get() != thread {
            cold_path();
            cache = cache.links.next_in_bucket.acquire()?;
        }
        Some(cache)
    }

    /// The caches that there are when it is first advanced, which may be under the lock.
    pub fn iter(&self) -> impl Iterator<Item = &'static Cache> + Clone {
        let mut next = None;
        iter::from_fn(move || {
            // A cache's link is read before it is yielded, since the caller may scrap it.
            let cache = next.unwrap_or_else(|| self.newest.acquire());
            next = Some(cache.and_then(|cache| cache.links.next_in_heap.get()));
            cache
        })
    }

    /// Keeps the set of caches as it is. A claim holds this too.
    pub fn lock(&self) -> Guard<'_, Members> {
        self.members.lock()
    }

    pub fn raw_lock(&self) -> &RawLock {
        self.members.raw()
    }

    /// Gives a thread that has no cache one that an ended thread left, or a new one.
    pub fn insert(
        &self,
        members: &mut Members,
        thread: usize,
        new: impl FnOnce() -> Option<&'static Cache>,
    ) -> Option<&'static Cache> {
        let spare = members.spare.inspect(|cache| members.spare = cache.links.next_spare.get());
        let cache = spare.or_else(|| {
            let cache = new()?;
            cache.links.next_in_heap.set(self.newest.get());
            self.newest.publish(Some(cache));
            Some(cache)
        })?;
        members.threads += 1;
        if members.threads * SPARSENESS > self.mask.get() + 1 {
            self.grow(members);
        }
        cache.links.thread.set(thread);
        self.link(cache);
        if self.favourite().is_none() && !cache.is_sampler() {
            self.favour(members, cache);
        }
        Some(cache)
    }

    /// At the end of its bucket, so that a new thread never slows an older one.
    fn link(&self, cache: &'static Cache) {
        let bucket = self.bucket(cache.links.thread.get());
        cache.links.next_in_bucket.set(None);
        Self::chain(bucket).last().map_or(bucket, |last| &last.links.next_in_bucket).publish(Some(cache));
    }

    pub fn remove(&self, members: &mut Members, cache: &'static Cache) {
        let bucket = self.bucket(cache.links.thread.get());
        let mut links =
            iter::once(bucket).chain(Self::chain(bucket).map(|cache| &cache.links.next_in_bucket));
        let link = links.find(|link| link.get().is_some_and(|next| ptr::eq(next, cache)));
        link.inspect(|link| link.publish(cache.links.next_in_bucket.get()));
        if self.favourite_thread.get() == cache.links.thread.get() {
            self.favourite_thread.set(0);
        }
        cache.links.thread.set(0);
        cache.links.next_spare.set(members.spare.replace(cache));
        members.threads -= 1;
    }

    /// If there is no memory for it, the chains only get longer.
    #[cold]
    fn grow(&self, members: &mut Members) -> Option<()> {
        let (place, count) = (members.mapped.iter_mut().find(|place| place.is_none())?, self.mask.get() + 1);
        let new = os::map(GROWTH * count * size_of::<Bucket>())?.cast::<Bucket>();
        *place = Some(NonNull::slice_from_raw_parts(new, GROWTH * count));
        // SAFETY: as in `bucket`.
        let old = unsafe { slice::from_raw_parts(self.buckets.get(), count) };
        self.buckets.publish(new.as_ptr());
        self.mask.publish(GROWTH * count - 1);
        // The iterator has read a cache's link before it yields the cache.
        old.iter().flat_map(Self::chain).for_each(|cache| self.link(cache));
        Some(())
    }
}

impl Drop for Members {
    fn drop(&mut self) {
        for buckets in self.mapped.into_iter().flatten() {
            // SAFETY: `grow` mapped it at this size, and the table is going.
            unsafe { os::release(buckets.cast(), buckets.len() * size_of::<Bucket>()) };
        }
    }
}

#[test]
fn threads_that_start_in_a_row_share_no_bucket() {
    let stacks = (16..=24).map(|bits| (1 << bits) + 4096);
    for stride in stacks.chain([8 << 10, 16 << 10, 64 << 10]) {
        for buckets in (0..3).map(|times| FIRST_BUCKETS * GROWTH.pow(times)) {
            let threads = (0..buckets / SPARSENESS).map(|index| 0x7F12_3456_76C0 - index * stride);
            let used: std::collections::HashSet<_> = threads.map(|thread| hash(thread) % buckets).collect();
            assert_eq!(used.len(), buckets / SPARSENESS, "{stride:#x} apart");
        }
    }
}
