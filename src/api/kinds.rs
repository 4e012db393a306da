//! Each kind of allocator: how to make one, and what it alone can do.

use core::alloc::GlobalAlloc;
use core::ffi::c_void;
use core::mem::MaybeUninit;
use core::num::NonZero;
use core::ptr;

use super::{Allocator, DlLayout, Owned};
use crate::abi::status::Error;
use crate::abi::vth_mt_allocator;
use crate::arena::{self, Backing};
use crate::heap;
use crate::lifecycle::{compose, create};

/// What tells the aliases of [`Owned`] apart.
pub mod kind {
    pub enum Heap {}
    pub enum Arena {}
    pub enum Adapter {}
    pub enum Pair {}
    pub enum Takeover {}
    pub enum Debug {}
}

fn bytes(memory: &mut [MaybeUninit<u8>]) -> *mut [u8] {
    ptr::from_mut(memory) as *mut [u8]
}

/// A heap of its own, with its own counters.
///
/// ```
/// let heap = vtheap::Heap::new()?;
/// let number = allocator_api2::boxed::Box::new_in(7, &heap);
/// assert_eq!(heap.stats().live_blocks, 1);
/// drop(number);
/// heap.destroy()?;
/// # Ok::<(), vtheap::Error>(())
/// ```
pub type Heap = Owned<'static, kind::Heap>;

/// Options for [`Heap::with_options`].
#[derive(Debug, Default)]
pub struct HeapOptions<'a> {
    /// The most that the usable sizes of live blocks may add up to. 0 means no limit.
    pub capacity: usize,
    /// Memory in which every block will lie: at least 512 KiB. It is lent for good, because a heap that is
    /// forgotten keeps its addresses.
    pub region: Option<&'static mut [MaybeUninit<u8>]>,
    /// Names the heap in reports.
    pub name: &'a str,
    /// Keeps freed memory readable, for hosts that read it.
    pub keep_freed_readable: bool,
    /// Never asks Linux for huge pages, which the heap otherwise does where memory is dense.
    pub no_huge_pages: bool,
}

impl Heap {
    /// A heap with default options.
    pub fn new() -> Result<Self, Error> {
        Self::with_options(HeapOptions::default())
    }

    /// ```
    /// use vtheap::{Heap, HeapOptions};
    ///
    /// let region = Box::leak(Box::new_uninit_slice(1 << 20));
    /// let addresses = region.as_ptr_range();
    /// let heap = Heap::with_options(HeapOptions { region: Some(region), name: "audio", ..Default::default() })?;
    /// let number = allocator_api2::boxed::Box::new_in(7, &heap);
    /// assert!(addresses.contains(&(&raw const *number).cast()));
    /// # Ok::<(), vtheap::Error>(())
    /// ```
    pub fn with_options(options: HeapOptions) -> Result<Self, Error> {
        // SAFETY: the heap is new, and its region is its own for good.
        unsafe {
            Self::adopt(create::heap(&heap::Options {
                capacity: NonZero::new(options.capacity),
                region: options.region.map(|region| heap::Region::new(bytes(region))),
                name: options.name.as_bytes(),
                keep_readable: options.keep_freed_readable,
                no_huge_pages: options.no_huge_pages,
            }))
        }
    }
}

/// An allocator in which freeing does nothing, and a reset releases everything.
///
/// ```
/// let heap = vtheap::Heap::new()?;
/// let mut arena = vtheap::Arena::new(&heap)?;
/// for frame in 0..3 {
///     let mut visible = allocator_api2::vec::Vec::new_in(&arena);
///     visible.extend(0..1000 * frame);
///     drop(visible);
///     arena.reset()?;
///     assert_eq!(heap.stats().live_blocks, 0);
/// }
/// # Ok::<(), vtheap::Error>(())
/// ```
pub type Arena<'a> = Owned<'a, kind::Arena>;

impl<'a> Arena<'a> {
    /// An arena that takes memory from `parent` as it grows, and so cannot outlive it:
    ///
    /// ```compile_fail,E0505
    /// let heap = vtheap::Heap::new().unwrap();
    /// let arena = vtheap::Arena::new(&heap).unwrap();
    /// drop(heap);
    /// ```
    pub fn new(parent: &'a Allocator) -> Result<Self, Error> {
        let backing = Backing::Parent(parent.handle().lease());
        // SAFETY: the arena is new, and its parent is borrowed for `'a`.
        unsafe { Self::adopt(create::arena(backing)) }
    }

    /// An arena inside a buffer of at least 256 bytes.
    ///
    /// ```
    /// let mut buffer = [std::mem::MaybeUninit::uninit(); 1024];
    /// let arena = vtheap::Arena::inside(&mut buffer)?;
    /// let mut bytes = allocator_api2::vec::Vec::<u8, _>::with_capacity_in(900, &arena);
    /// assert!(bytes.try_reserve(1024).is_err());
    /// # Ok::<(), vtheap::Error>(())
    /// ```
    pub fn inside(buffer: &'a mut [MaybeUninit<u8>]) -> Result<Self, Error> {
        // SAFETY: the arena is new, and only calls on it touch the buffer, which is borrowed for `'a`.
        unsafe {
            let backing = Backing::inside(bytes(buffer))?;
            Self::adopt(create::arena(backing))
        }
    }

    /// Releases every block, so none can still be in use:
    ///
    /// ```compile_fail,E0502
    /// let heap = vtheap::Heap::new().unwrap();
    /// let mut arena = vtheap::Arena::new(&heap).unwrap();
    /// let number = allocator_api2::boxed::Box::leak(allocator_api2::boxed::Box::new_in(1, &arena));
    /// arena.reset().unwrap();
    /// *number += 1;
    /// ```
    ///
    /// # Errors
    /// `VTH_IN_USE`: an allocator that was leaked, or that C made, is built on it.
    pub fn reset(&mut self) -> Result<(), Error> {
        // SAFETY: every user borrowed `self`.
        unsafe { arena::Arena::reset(self.handle()) }
    }
}

/// Somebody else's allocator, usable through every face.
pub type Adapter<'a> = Owned<'a, kind::Adapter>;

impl Adapter<'_> {
    /// Any `GlobalAlloc`, with the sizes, ownership and counters that a `DLAllocator` must know.
    ///
    /// ```
    /// use vtheap::{Adapter, DlLayout, capi};
    ///
    /// let system = Adapter::from_global(std::alloc::System)?;
    /// assert!(!system.as_dl(DlLayout::Msvc).is_null());
    /// unsafe {
    ///     let block = capi::vth_mt_alloc(system.as_mt(), 100);
    ///     assert!(system.usable_size(block) >= 100);
    ///     capi::vth_mt_free(system.as_mt(), block);
    /// }
    /// system.destroy()?;
    /// # Ok::<(), vtheap::Error>(())
    /// ```
    pub fn from_global(global: impl GlobalAlloc + Send + Sync + 'static) -> Result<Self, Error> {
        // SAFETY: the adapter is new, and owns `global`.
        unsafe { Self::adopt(compose::from_global(global)) }
    }

    /// A C++ `DLAllocator`, which is borrowed and never destructed.
    ///
    /// ```
    /// use vtheap::{Adapter, DlLayout};
    ///
    /// # let host = vtheap::Heap::new()?;
    /// # let host_allocator = host.as_dl(DlLayout::Msvc);
    /// let adapter = unsafe { Adapter::from_dl(host_allocator, DlLayout::Msvc) }?;
    /// let number = allocator_api2::boxed::Box::new_in(7, &adapter);
    /// # assert!(host.owns(&*number));
    /// # Ok::<(), vtheap::Error>(())
    /// ```
    ///
    /// # Safety
    /// `dl` is null, or a `DLAllocator` of this layout that outlives the adapter and its blocks. Its blocks
    /// have the size and alignment asked for, and its queries take any address.
    pub unsafe fn from_dl(dl: *mut c_void, layout: DlLayout) -> Result<Self, Error> {
        // SAFETY: the adapter is new, and the caller vouches for the object.
        unsafe { Self::adopt(compose::from_dl(dl, layout as u32)) }
    }

    /// An mtcore-style table.
    ///
    /// ```
    /// use vtheap::{Adapter, MtOptions, capi};
    ///
    /// let options = MtOptions { thread_safe: true, ..Default::default() };
    /// let malloc = unsafe { Adapter::from_mt(capi::vth_mt_malloc(), options) }?;
    /// let number = allocator_api2::boxed::Box::new_in(7, &malloc);
    /// assert_eq!(malloc.stats().live_blocks, 1);
    /// # Ok::<(), vtheap::Error>(())
    /// ```
    ///
    /// # Safety
    /// The table works as `malloc` does, outlives the adapter, and is as the options say.
    pub unsafe fn from_mt(table: vth_mt_allocator, options: MtOptions) -> Result<Self, Error> {
        // SAFETY: the adapter is new, and the caller vouches for the table.
        unsafe { Self::adopt(compose::from_mt(table, options.owns, options.thread_safe)) }
    }
}

/// Options for [`Adapter::from_mt`].
#[derive(Clone, Copy, Debug, Default)]
pub struct MtOptions {
    /// Destroying the adapter calls the table's `deinit`.
    pub owns: bool,
    /// Threads may call the table at once, so the adapter needs no lock around it.
    pub thread_safe: bool,
}

/// Two allocators behind one `DLAllocator`, whose `*2` slots allocate from the second.
///
/// ```
/// use vtheap::{Heap, Pair};
///
/// let (first, second) = (Heap::new()?, Heap::new()?);
/// let pair = unsafe { Pair::new(&first, &second) }?;
/// let _number = allocator_api2::boxed::Box::new_in(7, &second);
/// assert_eq!(pair.stats().live_blocks, 1);
/// # Ok::<(), vtheap::Error>(())
/// ```
pub type Pair<'a> = Owned<'a, kind::Pair>;

impl<'a> Pair<'a> {
    /// # Errors
    /// `VTH_INDISTINCT`: their blocks cannot be told apart.
    ///
    /// # Safety
    /// No adapter on one side wraps code that takes its memory from the other side. The library cannot see
    /// into such code, and would send its blocks the wrong way.
    pub unsafe fn new(first: &'a Allocator, second: &'a Allocator) -> Result<Self, Error> {
        // SAFETY: the pair is new, and both allocators are borrowed for `'a`.
        unsafe { Self::adopt(compose::pair(first.handle(), second.handle())) }
    }
}

/// Steps in for an allocator that is in use: new blocks come from ours, and the rest go back to it.
///
/// ```
/// use allocator_api2::boxed::Box;
/// use vtheap::{Adapter, Heap, Takeover};
///
/// let (ours, previous) = (Heap::new()?, Adapter::from_global(std::alloc::System)?);
/// let takeover = unsafe { Takeover::new(&ours, &previous) }?;
/// assert!(ours.owns(&*Box::new_in(1, &takeover)));
/// takeover.retire();
/// assert!(previous.owns(&*Box::new_in(2, &takeover)));
/// # Ok::<(), vtheap::Error>(())
/// ```
pub type Takeover<'a> = Owned<'a, kind::Takeover>;

impl<'a> Takeover<'a> {
    /// # Errors
    /// `VTH_INDISTINCT`: their blocks cannot be told apart.
    ///
    /// # Safety
    /// As for [`Pair::new`].
    pub unsafe fn new(ours: &'a Allocator, previous: &'a Allocator) -> Result<Self, Error> {
        // SAFETY: the takeover is new, and both allocators are borrowed for `'a`.
        unsafe { Self::adopt(compose::takeover(ours.handle(), previous.handle())) }
    }

    /// From now on new blocks come from the previous allocator, while ours drain.
    pub fn retire(&self) {
        compose::retire(self.handle()).expect("it is a takeover");
    }
}
