//! Finding a thread's cache, and finding all of its caches when it ends.
//!
//! A heap hashes the thread's id into a table of its own. That is as fast as initial-exec thread-local
//! storage, of which a plugin cannot count on getting any, and costs the same for any number of heaps.
//!
//! A cache is known by that id alone. If a thread ends unnoticed, the next to get its id takes its place.

use core::array::from_fn;
use core::iter;

use super::cache::Cache;

use crate::base::sync::{Field, Lock, RawLock};

type Link = Field<Option<&'static Cache>>;

const HEAP_BUCKETS: usize = 128;
const REGISTRY_BUCKETS: usize = 1024;

#[inline(always)]
fn bucket<const BUCKETS: usize>(thread: usize) -> usize {
    ((thread as u32).wrapping_mul(0x9E37_79B9) >> (u32::BITS - BUCKETS.ilog2())) as usize
}

/// A heap's caches. They are only ever added, under the registry's lock, so reading needs none.
#[repr(C)]
pub struct Caches {
    /// A copy of each bucket's first cache's thread, which saves the fast path a load and a test. Anybody
    /// may clear one.
    threads: [Field<usize>; HEAP_BUCKETS],
    buckets: [Link; HEAP_BUCKETS],
    newest: Link,
}

impl Default for Caches {
    #[inline(always)]
    fn default() -> Self {
        Self {
            threads: from_fn(|_| Field::default()),
            buckets: from_fn(|_| Link::default()),
            newest: Link::default(),
        }
    }
}

impl Caches {
    /// The calling thread's cache, unless another's came first in its bucket.
    #[inline(always)]
    pub fn first_of(&self, thread: usize) -> Option<&'static Cache> {
        let bucket = bucket::<HEAP_BUCKETS>(thread);
        // SAFETY: this thread put its id there itself, after the bucket's first cache, which never changes.
        (self.threads[bucket].get() == thread)
            .then(|| unsafe { self.buckets[bucket].get().unwrap_unchecked() })
    }

    #[inline]
    pub fn of(&self, thread: usize) -> Option<&'static Cache> {
        self.first_of(thread).or_else(|| self.in_bucket(thread, thread))
    }

    #[inline]
    fn in_bucket(&self, hashed: usize, thread: usize) -> Option<&'static Cache> {
        let first = self.buckets[bucket::<HEAP_BUCKETS>(hashed)].acquire();
        iter::successors(first, |cache| cache.links.next_in_bucket.acquire())
            .find(|cache| cache.links.thread.get() == thread)
    }

    /// Sends each thread's next allocation down the slow path, where it looks at the clock.
    #[cold]
    pub fn divert(&self) {
        self.threads.iter().filter(|thread| thread.get() != 0).for_each(|thread| thread.set(0));
    }

    /// Undoes [`Caches::divert`] for the calling thread's cache, and returns whether that was needed.
    #[inline]
    pub fn undivert(cache: &Cache) -> bool {
        let diverted = copy_of_thread(cache).filter(|copy| copy.get() == 0);
        diverted.inspect(|copy| copy.set(cache.links.thread.get())).is_some()
    }

    pub fn iter(&self) -> impl Iterator<Item = &'static Cache> + use<> {
        iter::successors(self.newest.acquire(), |cache| cache.links.next_in_heap.get())
    }

    fn add(&self, cache: &'static Cache, thread: usize) {
        let bucket = bucket::<HEAP_BUCKETS>(thread);
        let (link, copy) = match self.buckets[bucket].get() {
            None => (&self.buckets[bucket], &raw const self.threads[bucket]),
            Some(first) => (&first.links.next_in_bucket, core::ptr::null()),
        };

        cache.links.copy_of_thread.set(copy.cast_mut());
        cache.links.next_in_bucket.set(link.get());
        cache.links.next_in_heap.set(self.newest.get());
        link.publish(Some(cache));
        self.newest.publish(Some(cache));
    }
}

#[inline]
fn copy_of_thread(cache: &Cache) -> Option<&Field<usize>> {
    // SAFETY: the copy is in the cache's heap, which outlasts its use of the cache.
    unsafe { cache.links.copy_of_thread.get().as_ref() }
}

fn set_thread(cache: &Cache, thread: usize) {
    cache.links.thread.set(thread);
    copy_of_thread(cache).inspect(|copy| copy.set(thread));
}

/// Every cache that has a thread, by thread. Its lock keeps a heap from being destroyed while an ending
/// thread is at work on it.
pub struct Registry(Lock<[Option<&'static Cache>; REGISTRY_BUCKETS]>);

impl Registry {
    pub const fn new() -> Self {
        Self(Lock::new([None; _]))
    }

    /// Gives a thread a cache in a heap: one that an ended thread left, or a new one.
    pub fn open(
        &self,
        caches: &Caches,
        thread: usize,
        new: impl FnOnce() -> Option<&'static Cache>,
    ) -> Option<&'static Cache> {
        let mut buckets = self.0.lock();
        let cache =
            caches.in_bucket(thread, 0).or_else(|| new().inspect(|cache| caches.add(cache, thread)))?;
        set_thread(cache, thread);
        let next = buckets[bucket::<REGISTRY_BUCKETS>(thread)].replace(cache);
        cache.links.previous_registered.set(None);
        cache.links.next_registered.set(next);
        next.inspect(|next| next.links.previous_registered.set(Some(cache)));
        Some(cache)
    }

    fn unlink(buckets: &mut [Option<&'static Cache>; REGISTRY_BUCKETS], cache: &Cache) {
        let (previous, next) = (cache.links.previous_registered.get(), cache.links.next_registered.get());
        next.inspect(|next| next.links.previous_registered.set(previous));
        match previous {
            Some(previous) => previous.links.next_registered.set(next),
            None => buckets[bucket::<REGISTRY_BUCKETS>(cache.links.thread.get())] = next,
        }
        set_thread(cache, 0);
    }

    /// Lets `empty` see each of a thread's caches, and then leaves them for other threads.
    pub fn retire(&self, thread: usize, empty: impl Fn(&Cache)) {
        let mut buckets = self.0.lock();
        let first = buckets[bucket::<REGISTRY_BUCKETS>(thread)];
        for cache in iter::successors(first, |cache| cache.links.next_registered.get()) {
            if cache.links.thread.get() == thread {
                empty(cache);
                Self::unlink(&mut buckets, cache);
            }
        }
    }

    /// Puts a heap's caches out of the reach of ending threads.
    pub fn close(&self, caches: &Caches) {
        let mut buckets = self.0.lock();
        let registered = caches.iter().filter(|cache| cache.links.thread.get() != 0);
        registered.for_each(|cache| Self::unlink(&mut buckets, cache));
    }

    pub fn raw_lock(&self) -> &RawLock {
        self.0.raw()
    }
}
