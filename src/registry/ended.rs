//! Heaps whose owner has gone out of scope. An empty container keeps its allocator's address, and nothing
//! counts those, so such a heap is never destroyed before the library unloads.
//!
//! It holds no memory but its record. So that those do not pile up where heaps come and go, one that ended
//! long ago is handed out again as a new heap with the same options. It works for a late caller all the same.

use intrusive_collections::{Bound, KeyAdapter, RBTree, RBTreeAtomicLink, UnsafeRef, intrusive_adapter};

use super::{REGISTRY, member};
use crate::abi::VTH_DEFAULT_HEAP_FLAGS;
use crate::handle::{Handle, Header};
use crate::wrapper::debug::Debug;

/// How many heaps end after one before it is reused. Until then a late block is counted in no other heap.
const REUSE_DISTANCE: u64 = 128;

intrusive_adapter!(ByOptions = UnsafeRef<Header>: Header { ended => RBTreeAtomicLink });

impl KeyAdapter<'_> for ByOptions {
    type Key = (u64, u64);

    fn get_key(&self, header: &Header) -> Self::Key {
        (header.fate.options.get(), header.fate.ended_at.get())
    }
}

pub struct EndedHeaps {
    heaps: RBTree<ByOptions>,
    listed: usize,
    /// How many have ended so far.
    total: u64,
}

/// A debug allocator's own heap is listed too.
fn listings(handle: Handle) -> usize {
    if handle.downcast::<Debug>().is_some() { 2 } else { 1 }
}

impl EndedHeaps {
    pub const fn new() -> Self {
        Self { heaps: RBTree::new(ByOptions::NEW), listed: 0, total: 0 }
    }

    /// How many of the registry's allocators they account for.
    pub fn listed(&self) -> usize {
        self.listed
    }

    pub fn add(&mut self, heap: Handle) {
        self.remove(heap);
        self.total += 1;
        self.listed += listings(heap);
        heap.header().fate.ended_at.set(self.total);
        self.heaps.insert(member(heap));
    }

    /// Does nothing for an allocator that is not among them.
    pub fn remove(&mut self, handle: Handle) {
        if handle.header().ended.is_linked() {
            self.listed -= listings(handle);
            // SAFETY: the link is this tree's alone.
            unsafe { self.heaps.cursor_mut_from_ptr(handle.as_ptr()).remove() };
        }
    }

    /// Takes out the first that `find` offers and that is still unused. One that is in use again stays for good.
    fn take_unused(&mut self, find: impl Fn(&Self) -> Option<&Header>) -> Option<Handle> {
        loop {
            let heap = find(self)?.handle();
            self.remove(heap);
            if heap.stats().live_blocks == 0 && !heap.header().fate.kept.get() && !heap.in_use() {
                return Some(heap);
            }
        }
    }

    pub fn take_any(&mut self) -> Option<Handle> {
        self.take_unused(|ended| ended.heaps.front().get())
    }
}

/// An ended heap that can stand for a new one with this digest of options.
pub fn reuse_heap(options: u64) -> Option<Handle> {
    let mut registry = REGISTRY.lock();
    let heap = registry.ended.take_unused(|ended| {
        let oldest = ended.heaps.lower_bound(Bound::Included(&(options, 0))).get()?;
        let (its_options, ended_at) = ByOptions::NEW.get_key(oldest);
        (its_options == options && ended.total - ended_at >= REUSE_DISTANCE).then_some(oldest)
    })?;
    heap.header().fate.reused.set(true);
    heap.header().heap_flags.set(VTH_DEFAULT_HEAP_FLAGS);
    heap.header().attachments.forget_firsts();
    registry.give_id(heap);
    drop(registry);
    super::hold_module();
    Some(heap)
}
