//! What one thread keeps for one heap: its bins, the spans that it owns, and what it has learnt of its use.

use core::ptr;

use super::span_lists::{Owner, SpanLists};
use crate::base::sync::{Field, HotLock};
use crate::heap::bin::Bin;
use crate::heap::block::Chain;
use crate::heap::class::{Class, Classes, PerClass};
use crate::heap::watch::ThreadWatch;

type Link = Field<Option<&'static Cache>>;

/// A class has a bin on each side.
#[derive(Clone, Copy)]
pub enum Side {
    /// It serves allocations, and takes the frees of blocks in the thread's own spans.
    Local,
    /// It gathers the frees of other blocks.
    Remote,
}

/// How a thread has been using a class.
#[derive(Default)]
pub struct Habit {
    /// The most blocks that its local bin may hold for now.
    pub most: u16,
    /// How often its usual room has been doubled.
    pub doublings: u8,
    pub refills: u8,
    /// The low half of the time at which the bin last refused a push, and how many it was then allowed.
    pub last_visit: u32,
    pub pushes: u16,
    /// Whether the bin has overflowed since its last refill.
    pub is_spilling: bool,
    pub spilled_bytes: u32,
    /// Whether, since then, a remote batch has had blocks of many different spans.
    pub is_scattering: bool,
}

/// On a line of their own, since other threads read them on the way to their own caches.
#[derive(Default)]
#[repr(C, align(64))]
pub struct Links {
    /// Its thread, or 0 while it waits for another. Written under the registry's lock, as is `heap`.
    pub thread: Field<usize>,
    pub heap: Field<*mut ()>,
    /// Under the lock of its heap's table.
    pub(super) next_in_bucket: Link,
    pub(in crate::heap) next_in_heap: Link,
    pub(super) next_spare: Link,
    pub next_stopped: Link,
    /// Under the registry's lock.
    pub(super) previous_registered: Link,
    pub(super) next_registered: Link,
}

#[derive(Default)]
#[repr(C)]
pub struct Cache {
    pub(in crate::heap) bins: [PerClass<Bin>; 2],
    pub links: Links,
    /// Held by its thread in any slow path, and by whoever claims it. It also guards the next three fields.
    pub habits: HotLock<PerClass<Habit>>,
    /// The bins whose contents count. Any other is shut.
    pub(in crate::heap) in_use: [Field<Classes>; 2],
    /// Whether its thread has allocated.
    pub allocates: Field<bool>,
    /// Stands for its thread and its heap in the bin map.
    pub key: Field<usize>,
    /// When its thread was last in a slow path, and when it last emptied its bins.
    pub last_visit: Field<u64>,
    pub last_flush: Field<u64>,
    /// The bytes that it has had from spans since it last took a reading for the heap's peak.
    pub drawn: Field<usize>,
    pub spans: SpanLists,
    pub watch: ThreadWatch,
}

impl Cache {
    pub fn new() -> Self {
        let cache = Self::default();
        Class::all().for_each(|class| cache.bin(Side::Local, class).set_block_size(class.size()));
        cache
    }

    /// For the next thread.
    pub fn forget_habits(&self) {
        *self.habits.lock() = PerClass::default();
        self.allocates.set(false);
    }

    #[inline(always)]
    pub fn bin(&self, side: Side, class: Class) -> &Bin {
        &self.bins[side as usize][class]
    }

    #[inline(always)]
    pub fn owner(&self, class: Class) -> Owner<'_> {
        Owner { key: self.key.get(), bin: self.bin(Side::Local, class) }
    }

    #[inline(always)]
    pub fn has_spans_in(&self, lists: *mut ()) -> bool {
        ptr::addr_eq(&self.spans, lists)
    }

    /// Those whose contents count.
    pub fn bins(&self) -> impl Iterator<Item = (Side, Class, &Bin)> {
        let of = move |side: Side| {
            self.in_use[side as usize].get().map(move |class| (side, class, self.bin(side, class)))
        };
        of(Side::Local).chain(of(Side::Remote))
    }

    /// Whether a claim could find any block to give back.
    #[inline]
    pub fn has_bins(&self) -> bool {
        self.in_use.iter().any(|classes| !classes.get().is_empty()) || self.spans.span_bins.get() > 0
    }

    #[inline]
    pub fn len(&self, side: Side, class: Class) -> usize {
        if self.in_use[side as usize].get().contains(class) { self.bin(side, class).len() } else { 0 }
    }

    /// Shuts a bin and takes its contents. It is for the owner or a claim, with the lock held.
    #[inline]
    pub fn take(&self, side: Side, class: Class) -> Chain {
        let (in_use, bin) = (&self.in_use[side as usize], self.bin(side, class));
        let contents = if in_use.get().contains(class) { bin.contents() } else { Chain::EMPTY };
        in_use.update(|classes| classes.with(class, false));
        bin.shut();
        contents
    }

    /// Opens a bin that was taken. It is for the owner, with the lock held.
    #[inline]
    pub fn put(&self, side: Side, class: Class, contents: Chain, pushes: usize) {
        self.bin(side, class).open(contents, pushes);
        self.in_use[side as usize].update(|classes| classes.with(class, true));
    }
}
