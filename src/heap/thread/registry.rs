//! Every cache that has a thread, in all heaps: by thread for when one ends, and in turn for the periodic sweep.

use core::{iter, ptr};

use super::cache::Cache;
use super::table::hash;

const BUCKETS: usize = 512;

pub struct Registry {
    buckets: [Option<&'static Cache>; BUCKETS],
    /// Where the sweep goes on: at this cache, and then at that bucket.
    next_cache: Option<&'static Cache>,
    next_bucket: usize,
}

fn chain(first: Option<&'static Cache>) -> impl Iterator<Item = &'static Cache> {
    iter::successors(first, |cache| cache.links.next_registered.get())
}

impl Registry {
    pub const fn new() -> Self {
        Self { buckets: [None; _], next_cache: None, next_bucket: 0 }
    }

    fn bucket(&mut self, thread: usize) -> &mut Option<&'static Cache> {
        &mut self.buckets[hash(thread) % BUCKETS]
    }

    pub fn insert(&mut self, cache: &'static Cache) {
        let next = self.bucket(cache.links.thread.get()).replace(cache);
        cache.links.previous_registered.set(None);
        cache.links.next_registered.set(next);
        next.inspect(|next| next.links.previous_registered.set(Some(cache)));
    }

    pub fn remove(&mut self, cache: &Cache) {
        let (previous, next) = (cache.links.previous_registered.get(), cache.links.next_registered.get());
        next.inspect(|next| next.links.previous_registered.set(previous));
        match previous {
            Some(previous) => previous.links.next_registered.set(next),
            None => *self.bucket(cache.links.thread.get()) = next,
        }
        if self.next_cache.is_some_and(|swept| ptr::eq(swept, cache)) {
            self.next_cache = next;
        }
    }

    /// The cache last given may be removed as it goes.
    pub fn of(&mut self, thread: usize) -> impl Iterator<Item = &'static Cache> + use<> {
        chain(*self.bucket(thread)).filter(move |cache| cache.links.thread.get() == thread)
    }

    pub fn iter(&self) -> impl Iterator<Item = &'static Cache> {
        self.buckets.iter().copied().flat_map(chain)
    }

    /// Each cache in turn, then `None` once, and so on again.
    pub fn next_to_sweep(&mut self) -> Option<&'static Cache> {
        while self.next_cache.is_none() {
            let Some(&first) = self.buckets.get(self.next_bucket) else {
                self.next_bucket = 0;
                return None;
            };
            (self.next_cache, self.next_bucket) = (first, self.next_bucket + 1);
        }
        self.next_cache.inspect(|cache| self.next_cache = cache.links.next_registered.get())
    }
}
