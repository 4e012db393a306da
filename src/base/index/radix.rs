//! A sparse array that any thread may read or extend without a lock. It never shrinks until it is dropped.

use core::marker::PhantomData;
use core::ptr::{self, NonNull};

use crate::base::sync::Field;
use crate::base::sync::atomic::AtomicPtr;
use crate::base::sync::atomic::Ordering::{AcqRel, Acquire};
use crate::os;

/// Each of the three levels is made of zeroed mappings of this size.
const NODE: usize = 128 << 10;
const FAN_OUT: usize = NODE / size_of::<AtomicPtr<u8>>();

type Branch = [AtomicPtr<u8>; FAN_OUT];

/// Nodes set aside for one insertion that must not fail.
#[derive(Default)]
pub struct Reserve([Field<*mut u8>; 2]);

impl Reserve {
    pub fn fill(&self) -> Option<()> {
        for node in self.0.iter().filter(|node| node.get().is_null()) {
            node.set(os::map(NODE)?.as_ptr());
        }
        Some(())
    }

    pub fn swap(&self, other: &Self) {
        for (ours, theirs) in self.0.iter().zip(&other.0) {
            let node = ours.get();
            ours.set(theirs.get());
            theirs.set(node);
        }
    }

    fn take(&self) -> Option<NonNull<u8>> {
        self.0.iter().find_map(|node| NonNull::new(node.get()).inspect(|_| node.set(ptr::null_mut())))
    }
}

impl Drop for Reserve {
    #[inline]
    fn drop(&mut self) {
        while let Some(node) = self.take() {
            // SAFETY: `fill` mapped it, and nothing has used it.
            unsafe { os::release(node, NODE) };
        }
    }
}

/// Its entries are atomics, for which zero bytes are a value.
pub struct Radix<T> {
    root: NonNull<Branch>,
    entries: PhantomData<T>,
}

// SAFETY: it owns its nodes, and shares only atomics.
unsafe impl<T: Send> Send for Radix<T> {}
// SAFETY: as above.
unsafe impl<T: Sync> Sync for Radix<T> {}

impl<T> Radix<T> {
    const LEAF: usize = NODE / size_of::<T>();

    /// # Safety
    /// Zero bytes are a `T`.
    pub unsafe fn new() -> Option<Self> {
        Some(Self { root: os::map(NODE)?.cast(), entries: PhantomData })
    }

    /// # Safety
    /// The node is its root, or a child of that.
    #[inline(always)]
    unsafe fn branch(&self, node: NonNull<u8>) -> &Branch {
        // SAFETY: nodes last as long as `self`.
        unsafe { node.cast().as_ref() }
    }

    /// # Safety
    /// The node is one of its leaves.
    #[inline(always)]
    unsafe fn entries(&self, leaf: NonNull<u8>) -> &[T] {
        // SAFETY: a leaf lasts as long as `self`, and began as zero bytes.
        unsafe { NonNull::slice_from_raw_parts(leaf.cast(), Self::LEAF).as_ref() }
    }

    /// Walks to a leaf, making the nodes that are missing if it has a reserve.
    #[inline(always)]
    fn leaf(&self, number: usize, reserve: Option<&Reserve>) -> Option<&[T]> {
        let follow = |link| existing(link).or_else(|| attach(link, reserve?));
        // SAFETY: the root's links lead to branches, and theirs to leaves.
        unsafe {
            let branch = follow(self.branch(self.root.cast()).get(number / FAN_OUT)?)?;
            Some(self.entries(follow(&self.branch(branch)[number % FAN_OUT])?))
        }
    }

    #[inline(always)]
    pub fn get(&self, key: usize) -> Option<&T> {
        Some(&self.leaf(key / Self::LEAF, None)?[key % Self::LEAF])
    }

    pub fn get_or_make(&self, key: usize, reserve: &Reserve) -> Option<&T> {
        Some(&self.leaf(key / Self::LEAF, Some(reserve))?[key % Self::LEAF])
    }

    /// The first result of `test` on the entries from `key` down to `key - reach`.
    #[inline]
    pub fn find_back<R>(&self, key: usize, reach: usize, test: impl Fn(usize, &T) -> Option<R>) -> Option<R> {
        let (low, high) = (key.saturating_sub(reach), key + 1);
        (low / Self::LEAF..high.div_ceil(Self::LEAF)).rev().find_map(|number| {
            let (base, leaf) = (number * Self::LEAF, self.leaf(number, None)?);
            (low.max(base)..high.min(base + Self::LEAF)).rev().find_map(|key| test(key, &leaf[key - base]))
        })
    }

    pub fn for_each(&self, mut visit: impl FnMut(usize, &T)) {
        // SAFETY: the root's links lead to branches, and theirs to leaves.
        unsafe {
            for (high, branch) in children(self.branch(self.root.cast())) {
                for (low, leaf) in children(self.branch(branch)) {
                    let base = (high * FAN_OUT + low) * Self::LEAF;
                    (base..).zip(self.entries(leaf)).for_each(|(key, entry)| visit(key, entry));
                }
            }
        }
    }
}

fn children(branch: &Branch) -> impl Iterator<Item = (usize, NonNull<u8>)> {
    branch.iter().enumerate().filter_map(|(index, link)| Some((index, existing(link)?)))
}

#[inline(always)]
fn existing(link: &AtomicPtr<u8>) -> Option<NonNull<u8>> {
    NonNull::new(link.load(Acquire)) // pairs with `attach`
}

#[cold]
fn attach(link: &AtomicPtr<u8>, reserve: &Reserve) -> Option<NonNull<u8>> {
    let node = reserve.take().or_else(|| os::map(NODE))?;
    if link.compare_exchange(ptr::null_mut(), node.as_ptr(), AcqRel, Acquire).is_err() {
        // SAFETY: another thread's node went in, and nobody has seen this one.
        unsafe { os::release(node, NODE) };
    }
    existing(link)
}

impl<T> Drop for Radix<T> {
    fn drop(&mut self) {
        // SAFETY: each node is a mapping of its own, and is released after its links were read.
        unsafe {
            for (_, branch) in children(self.branch(self.root.cast())) {
                children(self.branch(branch)).for_each(|(_, leaf)| os::release(leaf, NODE));
                os::release(branch, NODE);
            }
            os::release(self.root.cast(), NODE);
        }
    }
}
