//! One handle type for every kind of allocator, and the record that it points to.

pub mod attachments;

use core::any::{Any, TypeId};
use core::fmt::Display;
use core::mem::{ManuallyDrop, MaybeUninit, offset_of};
use core::ops::Deref;
use core::ptr::NonNull;

use intrusive_collections::{LinkedListAtomicLink, RBTreeAtomicLink};

use crate::abi::{VTH_DEFAULT_HEAP_FLAGS, vth_mt_vtable};
use crate::allocator::{Align, Allocator};
use crate::base::records;
use crate::base::sync::atomic::AtomicUsize;
use crate::base::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::base::sync::{Field, RecursiveMutex};
use crate::heap::{self, Heap};
use crate::sanitized::SanitizedHeap;
use attachments::Attachments;

/// What every allocator has, whatever its kind. Its alignment lets any of its objects find it.
#[repr(C, align(32))]
pub struct Header {
    /// A C++ object for each layout, in the order of their constants. Each is only its table pointer.
    pub dl_objects: [Field<*mut ()>; 3],
    is_heap: bool,
    /// For a heap. The files in `debugger/` expect it at offset 32.
    layout: Option<&'static heap::Layout>,
    node: NonNull<Node<dyn Allocator>>,
    pub mt_table: &'static vth_mt_vtable,
    pub id: Field<u32>,
    pub heap_flags: Field<u32>,
    /// Set for the process-wide heap.
    pub permanent: Field<bool>,
    leases: AtomicUsize,
    pub mutex: RecursiveMutex,
    pub attachments: Attachments,
    /// Its links in the registry's collections.
    pub live: LinkedListAtomicLink,
    pub waiting: LinkedListAtomicLink,
    pub ended: RBTreeAtomicLink,
    pub fate: Fate,
}

/// What decides how an allocator ends when its owner goes out of scope.
#[derive(Default)]
pub struct Fate {
    /// Set when a pointer to the allocator has gone where no owner can follow it.
    pub kept: Field<bool>,
    /// For a heap, a digest of the options that it was made with.
    pub options: Field<u64>,
    /// Unless 0, it was the nth heap to end.
    pub ended_at: Field<u64>,
    /// Set once it has been handed out again after that.
    pub reused: Field<bool>,
}

// SAFETY: `node` never changes, and leads to an allocator, which is `Send` and `Sync`.
unsafe impl Send for Header {}
// SAFETY: as above.
unsafe impl Sync for Header {}

impl Header {
    #[inline(always)]
    pub fn handle(&self) -> Handle {
        Handle(self.node.cast())
    }
}

/// A header and its allocator, at a fixed distance, so that a table's slot finds one from the other.
#[repr(C)]
pub struct Node<A: ?Sized> {
    pub header: Header,
    pub allocator: A,
}

/// The memory for a node. It is taken before the allocator is built, so that nothing can fail afterwards.
pub struct EmptyNode<A>(NonNull<MaybeUninit<Node<A>>>);

impl<A: Allocator> EmptyNode<A> {
    pub fn new() -> Option<Self> {
        records::new(MaybeUninit::uninit).map(Self)
    }

    /// Moves an allocator to its final address. Its DL objects are left for the caller to set.
    #[inline]
    pub fn fill(self, allocator: A, mt_table: &'static vth_mt_vtable) -> Handle {
        let node = ManuallyDrop::new(self).0.cast::<Node<A>>();
        let is_heap = TypeId::of::<A>() == TypeId::of::<Heap>();
        let header = Header {
            dl_objects: Default::default(),
            is_heap,
            layout: is_heap.then_some(&const { heap::Layout::new(offset_of!(Node<Heap>, allocator)) }),
            node,
            mt_table,
            id: Field::default(),
            heap_flags: Field::default(),
            permanent: Field::default(),
            leases: AtomicUsize::new(0),
            mutex: RecursiveMutex::default(),
            attachments: Attachments::default(),
            live: Default::default(),
            waiting: Default::default(),
            ended: Default::default(),
            fate: Fate::default(),
        };
        header.heap_flags.set(VTH_DEFAULT_HEAP_FLAGS);
        // SAFETY: the record was taken for this type, and nothing else knows of it.
        unsafe { node.write(Node { header, allocator }) };
        Handle(node.cast())
    }
}

impl<A> Drop for EmptyNode<A> {
    fn drop(&mut self) {
        // SAFETY: `new` took it from `records`, and nothing else knows of it.
        unsafe { records::free(self.0) }
    }
}

/// Points to a live allocator, and derefs to it. Whoever destroys one promises that its handles are used no more.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct Handle(NonNull<Header>);

// SAFETY: a header and an allocator are both made to be shared.
unsafe impl Send for Handle {}
// SAFETY: as above.
unsafe impl Sync for Handle {}

impl Deref for Handle {
    type Target = dyn Allocator;

    #[inline(always)]
    fn deref(&self) -> &dyn Allocator {
        // SAFETY: the allocator is live, by the type's invariant.
        unsafe { &self.header().node.as_ref().allocator }
    }
}

impl Handle {
    /// Drops the allocator and its header.
    ///
    /// # Safety
    /// Nothing uses the allocator any more.
    pub unsafe fn free(self) {
        // SAFETY: `EmptyNode` took the node from `records`.
        unsafe { records::free(self.header().node) }
    }

    /// # Safety
    /// `pointer` is null or came from [`Handle::as_ptr`], and that allocator outlives the handle's uses.
    #[inline(always)]
    pub unsafe fn from_ptr<T>(pointer: *const T) -> Option<Self> {
        NonNull::new(pointer.cast_mut().cast()).map(Self)
    }

    #[inline(always)]
    pub fn as_ptr<T>(self) -> *mut T {
        self.0.as_ptr().cast()
    }

    #[inline(always)]
    pub fn header(&self) -> &Header {
        // SAFETY: the allocator is live, by the type's invariant.
        unsafe { self.0.as_ref() }
    }

    #[inline(always)]
    pub fn as_heap(&self) -> Option<&Heap> {
        // SAFETY: `fill` sets the flag only in a `Node<Heap>`.
        self.header().is_heap.then(|| unsafe { &self.0.cast::<Node<Heap>>().as_ref().allocator })
    }

    /// How reports name it, if it is a heap or what stands in for one under a tool.
    pub fn heap_name(&self) -> Option<&dyn Display> {
        self.as_heap()
            .map(|heap| heap as _)
            .or_else(|| self.downcast::<SanitizedHeap>().map(|heap| heap as _))
    }

    /// Sets the handle that such a heap's blocks lead to.
    pub fn settle(&self, owner: Handle) {
        self.as_heap().inspect(|heap| heap.settle(owner.as_ptr()));
        self.downcast::<SanitizedHeap>().inspect(|heap| heap.settle(owner.as_ptr()));
    }

    /// The allocator itself, if it is an `A`.
    pub fn downcast<A: Allocator>(&self) -> Option<&A> {
        (&**self as &dyn Any).downcast_ref()
    }

    pub fn lease(self) -> Lease {
        self.header().leases.fetch_add(1, Relaxed);
        Lease(self)
    }

    /// Whether anything forbids destroying it now.
    pub fn in_use(&self) -> bool {
        // Pairs with a lease's drop, after which its holder makes no more calls.
        self.header().permanent.get() || self.header().leases.load(Acquire) > 0 || (**self).in_use()
    }
}

/// The three hot calls, which run a heap's fast path in line and spare it the dynamic dispatch.
impl Handle {
    #[inline(always)]
    pub fn allocate(&self, size: usize, align: Align) -> Option<NonNull<u8>> {
        match self.as_heap() {
            Some(heap) => heap.allocate(size, align),
            None => (**self).allocate(size, align),
        }
    }

    /// As the C faces mean it: a null block is a new one.
    ///
    /// # Safety
    /// As for [`Allocator::reallocate`].
    #[inline(always)]
    pub unsafe fn resize(&self, block: *mut u8, size: usize, align: Align) -> Option<NonNull<u8>> {
        // SAFETY: the contract is the same.
        unsafe {
            match self.as_heap() {
                Some(heap) => crate::allocator::resize(heap, block, size, align),
                None => crate::allocator::resize(&**self, block, size, align),
            }
        }
    }

    /// # Safety
    /// As for [`Allocator::deallocate`].
    #[inline(always)]
    pub unsafe fn deallocate(&self, block: *mut u8) {
        // SAFETY: the contract is the same.
        unsafe {
            match self.as_heap() {
                Some(heap) => heap.deallocate(block),
                None => (**self).deallocate(block),
            }
        }
    }
}

/// A handle whose allocator refuses to be destroyed until this is dropped.
pub struct Lease(Handle);

impl Lease {
    pub fn allocator(&self) -> &dyn Allocator {
        &*self.0
    }

    /// Whether another allocator would still use it once this lease is gone.
    pub fn has_other_users(&self) -> bool {
        self.0.header().leases.load(Acquire) > 1 || self.allocator().in_use()
    }
}

impl Deref for Lease {
    type Target = Handle;

    #[inline(always)]
    fn deref(&self) -> &Handle {
        &self.0
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.0.header().leases.fetch_sub(1, Release);
    }
}
