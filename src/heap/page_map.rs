//! From any address to the span that covers it, in three loads that cannot fault.

use core::ptr::{self, NonNull};
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use super::span::Span;
use crate::os;

/// The unit in which memory is handed to spans.
pub const PAGE: usize = 8 << 10;
/// Neither system gives out a higher address unless asked to.
pub const ADDRESS_LIMIT: usize = 1 << 47;
const BRANCH_COVERS: usize = 64 << 30;
const LEAF_COVERS: usize = 32 << 20;

type Leaf = [AtomicPtr<Span>; LEAF_COVERS / PAGE];
type Branch = [Node<Leaf>; BRANCH_COVERS / LEAF_COVERS];

static ROOT: [Node<Branch>; ADDRESS_LIMIT / BRANCH_COVERS] =
    [const { Node(AtomicPtr::new(ptr::null_mut())) }; _];

/// Null, or a mapping that holds a `T` and stays for as long as any heap lives. All zeros are a valid `T`.
struct Node<T>(AtomicPtr<T>);

impl<T> Node<T> {
    #[inline(always)]
    fn get(&self) -> Option<&'static T> {
        // SAFETY: by the type's invariant. The load pairs with the exchange in `get_or_map`.
        unsafe { self.0.load(Acquire).as_ref() }
    }

    fn get_or_map(&self) -> Option<&'static T> {
        if self.get().is_none() {
            let new = os::map(size_of::<T>())?;
            if self.0.compare_exchange(ptr::null_mut(), new.as_ptr().cast(), AcqRel, Acquire).is_err() {
                // SAFETY: another thread's went in, and nobody has seen this one.
                unsafe { os::release(new, size_of::<T>()) };
            }
        }
        self.get()
    }

    /// # Safety
    /// No heap lives.
    unsafe fn unmap(&self) {
        if let Some(node) = NonNull::new(self.0.load(Relaxed)) {
            self.0.store(ptr::null_mut(), Relaxed);
            // SAFETY: `get_or_map` mapped it, and no heap is left to use it.
            unsafe { os::release(node.cast(), size_of::<T>()) };
        }
    }
}

#[inline(always)]
fn leaf(address: usize) -> Option<&'static Leaf> {
    ROOT.get(address / BRANCH_COVERS)?.get()?[address % BRANCH_COVERS / LEAF_COVERS].get()
}

#[inline(always)]
pub fn get(address: usize) -> Option<&'static Span> {
    // SAFETY: `set` stores only spans, whose memory is never used for anything else.
    unsafe { leaf(address)?[address % LEAF_COVERS / PAGE].load(Acquire).as_ref() }
}

/// Makes room for the entries of a range.
pub fn cover(start: usize, pages: usize) -> Option<()> {
    for address in (start / LEAF_COVERS * LEAF_COVERS..start + pages * PAGE).step_by(LEAF_COVERS) {
        ROOT.get(address / BRANCH_COVERS)?.get_or_map()?[address % BRANCH_COVERS / LEAF_COVERS]
            .get_or_map()?;
    }
    Some(())
}

/// Points the pages of a covered range at a span.
#[inline(never)]
pub fn set(mut start: usize, mut pages: usize, span: Option<&'static Span>) {
    let span = span.map_or(ptr::null(), ptr::from_ref).cast_mut();
    while pages > 0
        && let Some(leaf) = leaf(start)
    {
        let entries = &leaf[start % LEAF_COVERS / PAGE..];
        let here = pages.min(entries.len());
        // Clearing leaves alone the parts of the map that were never touched.
        let changing =
            entries[..here].iter().filter(|entry| !span.is_null() || !entry.load(Relaxed).is_null());
        changing.for_each(|entry| entry.store(span, Release)); // pairs with `get`
        start += here * PAGE;
        pages -= here;
    }
}

/// # Safety
/// No heap lives.
pub unsafe fn unload() {
    for branch in &ROOT {
        // SAFETY: no heap lives.
        unsafe {
            branch.get().into_iter().flatten().for_each(|leaf| leaf.unmap());
            branch.unmap();
        }
    }
}
