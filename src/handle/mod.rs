//! One handle type for every kind of allocator, and the record that it points to.

pub mod attachments;

use core::any::TypeId;
use core::ptr::NonNull;

use crate::abi::status::Error;
use crate::abi::vth_mt_vtable;
use crate::allocator::{Align, Allocator, Origin, Stats};
use crate::base::records;
use crate::base::sync::atomic::AtomicUsize;
use crate::base::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::base::sync::{Field, RecursiveMutex, VisitLock};
use crate::handle::attachments::Attachments;
use crate::heap::Heap;

/// What every allocator has, whatever its kind. Its alignment lets any of its objects find it.
#[repr(C, align(32))]
pub struct Header {
    /// A C++ object for each layout, in the order of their constants. Each is only its table pointer.
    pub dl_objects: [Field<*mut ()>; 3],
    is_heap: bool,
    node: NonNull<Node<dyn Allocator>>,
    pub mt_table: &'static vth_mt_vtable,
    pub id: Field<u32>,
    /// Set for the process-wide heap.
    pub permanent: Field<bool>,
    leases: AtomicUsize,
    pub mutex: RecursiveMutex,
    /// The neighbours in the list of live allocators, under its lock.
    pub older: Field<Option<&'static Header>>,
    pub newer: Field<Option<&'static Header>>,
    pub attachments: Attachments,
}

// SAFETY: `node` never changes, and leads to an allocator, which is `Sync`.
unsafe impl Sync for Header {}

/// A header and its allocator, at a fixed distance, so that a table's slot finds one from the other.
#[repr(C)]
pub struct Node<A: ?Sized> {
    pub header: Header,
    pub allocator: A,
}

/// Points to a live allocator. Whoever destroys one promises that its handles are used no more.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct Handle(NonNull<Header>);

// SAFETY: a header and an allocator are both made to be shared.
unsafe impl Send for Handle {}
// SAFETY: as above.
unsafe impl Sync for Handle {}

impl Handle {
    /// Builds an allocator at its final address. Its DL objects are left for the caller to set.
    #[inline]
    pub fn place<A: Allocator>(mt_table: &'static vth_mt_vtable, build: impl FnOnce() -> A) -> Option<Self> {
        let node = records::new(|| Node {
            header: Header {
                dl_objects: Default::default(),
                is_heap: TypeId::of::<A>() == TypeId::of::<Heap>(),
                node: NonNull::<Node<A>>::dangling(),
                mt_table,
                id: Field::default(),
                permanent: Field::default(),
                leases: AtomicUsize::new(0),
                mutex: RecursiveMutex::default(),
                older: Field::default(),
                newer: Field::default(),
                attachments: Attachments::default(),
            },
            allocator: build(),
        })?;
        // SAFETY: nothing else knows of the node yet.
        unsafe { (*node.as_ptr()).header.node = node };
        Some(Self(node.cast()))
    }

    /// Drops the allocator and its header.
    ///
    /// # Safety
    /// Nothing uses the allocator any more.
    pub unsafe fn free(self) {
        // SAFETY: `place` took the node from `records`.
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
    pub fn header(self) -> &'static Header {
        // SAFETY: the allocator is live, by the type's invariant.
        unsafe { self.0.as_ref() }
    }

    /// The allocator itself, which saves a call the handle's dispatch.
    #[inline(always)]
    pub fn erased(&self) -> &dyn Allocator {
        // SAFETY: the allocator is live, by the type's invariant.
        unsafe { &self.header().node.as_ref().allocator }
    }

    #[inline(always)]
    pub fn as_heap(&self) -> Option<&Heap> {
        // SAFETY: `place` sets the flag only in a `Node<Heap>`.
        self.header().is_heap.then(|| unsafe { &self.0.cast::<Node<Heap>>().as_ref().allocator })
    }

    /// The allocator itself, if it is an `A`.
    pub fn downcast<A: Allocator>(&self) -> Option<&A> {
        (self.erased() as &dyn core::any::Any).downcast_ref()
    }

    pub fn lease(self) -> Lease {
        self.header().leases.fetch_add(1, Relaxed);
        Lease(self)
    }
}

impl Header {
    pub fn handle(&self) -> Handle {
        Handle(self.node.cast())
    }
}

/// Calls a heap's fast path in line, and any other allocator through its table.
macro_rules! dispatch {
    ($handle:ident.$method:ident($($argument:expr),*)) => {
        match $handle.as_heap() {
            Some(heap) => heap.$method($($argument),*),
            None => $handle.erased().$method($($argument),*),
        }
    };
}

// SAFETY: every method passes its arguments and its contract on to an `Allocator`.
unsafe impl Allocator for Handle {
    #[inline(always)]
    fn allocate(&self, size: usize, align: Align) -> Option<NonNull<u8>> {
        dispatch!(self.allocate(size, align))
    }

    fn allocate_zeroed(&self, size: usize, align: Align) -> Option<NonNull<u8>> {
        dispatch!(self.allocate_zeroed(size, align))
    }

    #[inline(always)]
    unsafe fn reallocate(&self, block: NonNull<u8>, size: usize, align: Align) -> Option<NonNull<u8>> {
        // SAFETY: the contract is the same.
        unsafe { dispatch!(self.reallocate(block, size, align)) }
    }

    #[inline(always)]
    unsafe fn deallocate(&self, block: *mut u8) {
        // SAFETY: the contract is the same.
        unsafe { dispatch!(self.deallocate(block)) }
    }

    #[inline(always)]
    fn allocate_second(&self, size: usize, align: Align) -> Option<NonNull<u8>> {
        dispatch!(self.allocate_second(size, align))
    }

    unsafe fn reallocate_second(&self, block: NonNull<u8>, size: usize, align: Align) -> Option<NonNull<u8>> {
        // SAFETY: the contract is the same.
        unsafe { self.erased().reallocate_second(block, size, align) }
    }

    #[inline(always)]
    unsafe fn deallocate_second(&self, block: *mut u8) {
        // SAFETY: the contract is the same.
        unsafe { dispatch!(self.deallocate_second(block)) }
    }

    unsafe fn deallocate_inherited(&self, block: *mut u8, second: bool) {
        // SAFETY: the contract is the same.
        unsafe { self.erased().deallocate_inherited(block, second) }
    }

    unsafe fn reallocate_inherited(
        &self,
        block: NonNull<u8>,
        size: usize,
        align: Align,
        second: bool,
    ) -> Option<NonNull<u8>> {
        // SAFETY: the contract is the same.
        unsafe { self.erased().reallocate_inherited(block, size, align, second) }
    }

    fn inherits(&self) -> bool {
        self.erased().inherits()
    }

    #[inline(always)]
    fn size_of(&self, block: *const u8) -> usize {
        dispatch!(self.size_of(block))
    }

    fn block_of(&self, address: *const u8) -> Option<NonNull<u8>> {
        self.erased().block_of(address)
    }

    fn owns(&self, address: *const u8) -> bool {
        self.erased().owns(address)
    }

    #[inline(always)]
    fn in_territory(&self, address: *const u8) -> bool {
        dispatch!(self.in_territory(address))
    }

    fn disown(&self, block: NonNull<u8>) {
        self.erased().disown(block);
    }

    fn origin(&self) -> Origin<'_> {
        self.erased().origin()
    }

    fn address(&self) -> *const () {
        self.erased().address()
    }

    fn stats(&self) -> Stats {
        self.erased().stats()
    }

    fn trim(&self) {
        self.erased().trim();
    }

    fn keep_readable(&self) {
        self.erased().keep_readable();
    }

    fn visit_locks(&self, visit: VisitLock) {
        self.erased().visit_locks(visit);
    }

    fn in_use(&self) -> bool {
        // Pairs with a lease's drop, after which its holder makes no more calls.
        self.header().permanent.get() || self.header().leases.load(Acquire) > 0 || self.erased().in_use()
    }

    unsafe fn dispose(&self) -> Result<(), Error> {
        // SAFETY: the contract is the same.
        unsafe { self.erased().dispose() }
    }
}

/// A handle whose allocator refuses to be destroyed until this is dropped.
pub struct Lease(Handle);

impl Lease {
    /// Whether another allocator would still use it once this lease is gone.
    pub fn has_other_users(&self) -> bool {
        self.0.header().leases.load(Acquire) > 1 || self.erased().in_use()
    }
}

impl core::ops::Deref for Lease {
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
