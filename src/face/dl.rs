//! An allocator as a `DLKR::DLAllocator`, in each of the three layouts.

use core::any::TypeId;
use core::ffi::{c_int, c_void};
use core::marker::PhantomData;
use core::mem::offset_of;
use core::ptr::{self, NonNull};

use crate::abi::{
    VTH_DL_GAME, VTH_DL_ITANIUM, VTH_DL_MSVC, vth_dl_itanium_vtable, vth_dl_layout, vth_dl_methods,
    vth_dl_msvc_vtable,
};
use crate::allocator::{Align, Allocator, Route, or_null};
use crate::base::report::{self, VTH_REPORT_IN_USE};
use crate::handle::{Handle, Header, Node};
use crate::heap::Heap;
use crate::registry;

/// The `DLAllocator*` for a layout, if it is a known one.
pub fn view(handle: Handle, layout: vth_dl_layout) -> Option<NonNull<c_void>> {
    if layout == VTH_DL_GAME {
        handle.keep_readable();
    }
    let known = (VTH_DL_MSVC..=VTH_DL_GAME).contains(&layout);
    NonNull::new(handle.as_ptr::<c_void>().wrapping_byte_add(object_offset(known.then_some(layout)?)))
}

/// The allocator that an object is a face of, if it is one of ours.
///
/// # Safety
/// `object` is a live DLAllocator of any layout.
pub unsafe fn handle_of(object: NonNull<c_void>) -> Option<Handle> {
    // SAFETY: an object opens with its table pointer, and every table has two slots or more.
    unsafe {
        let [first, second] = object.cast::<*const [*const (); 2]>().read().read();
        (first == msvc_destructor as *const () || second == delete as *const ())
            .then(|| owner_of(object.as_ptr()))
    }
}

/// # Safety
/// `object` is one of a live header's.
unsafe fn owner_of(object: Pointer) -> Handle {
    const { assert!(object_offset(VTH_DL_GAME) < align_of::<Header>()) };
    // SAFETY: the objects lie within the header's alignment of its start.
    unsafe { &*object.map_addr(|address| address & !(align_of::<Header>() - 1)).cast::<Header>() }.handle()
}

/// A header opens with its objects.
const fn object_offset(layout: vth_dl_layout) -> usize {
    (layout - VTH_DL_MSVC) as usize * size_of::<*const ()>()
}

/// Compilers look for type information in the words in front of a table, so those must be readable.
#[repr(C)]
pub(super) struct Prefixed<V> {
    offset_to_top: isize,
    pub type_information: *const c_void,
    pub table: V,
}

impl<V> Prefixed<V> {
    pub const fn new(table: V) -> Self {
        Self { offset_to_top: 0, type_information: ptr::null(), table }
    }

    /// What an object's table pointer is.
    pub fn entry<T>(&self) -> *mut T {
        ptr::from_ref(self).wrapping_byte_add(offset_of!(Self, table)).cast_mut().cast()
    }
}

/// The table pointer of each of a header's objects.
pub(super) fn tables<A: Allocator>() -> [*mut (); 3] {
    if TypeId::of::<A>() == TypeId::of::<Heap>() {
        tables_for::<Heap, false>()
    } else {
        tables_for::<A, true>()
    }
}

fn tables_for<A: Allocator, const COMPACT: bool>() -> [*mut (); 3] {
    [
        const { &Slots::<A, VTH_DL_MSVC, COMPACT>::MSVC }.entry(),
        const { &Slots::<A, VTH_DL_ITANIUM, COMPACT>::ITANIUM }.entry(),
        const { &Slots::<A, VTH_DL_GAME, COMPACT>::MSVC }.entry(),
    ]
}

/// The slots for one allocator type and one layout. The reallocating slots of a `COMPACT` set hold no second copy
/// of the paths that allocate and free.
///
/// Each is `unsafe` for the same reason: `this` must be the object for `LAYOUT` in a live `Node<A>`.
/// That holds for any virtual call, since no other object points to these tables.
struct Slots<A, const LAYOUT: vth_dl_layout, const COMPACT: bool>(PhantomData<A>);

type Pointer = *mut c_void;

impl<A: Allocator, const LAYOUT: vth_dl_layout, const COMPACT: bool> Slots<A, LAYOUT, COMPACT> {
    const GAME: bool = LAYOUT == VTH_DL_GAME;

    const MSVC: Prefixed<vth_dl_msvc_vtable> =
        Prefixed::new(vth_dl_msvc_vtable { destructor: msvc_destructor, methods: Self::METHODS });

    const ITANIUM: Prefixed<vth_dl_itanium_vtable> = Prefixed::new(vth_dl_itanium_vtable {
        destructor: nothing,
        deleting_destructor: delete,
        methods: Self::METHODS,
    });

    const METHODS: vth_dl_methods = vth_dl_methods {
        get_allocator_id: Self::get_allocator_id,
        unk0x10: minus_one,
        get_heap_flags: Self::get_heap_flags,
        get_heap_capacity,
        get_heap_size: get_heap_size::<LAYOUT>,
        get_heap_backing_capacity: get_heap_backing_capacity::<LAYOUT>,
        get_heap_allocation_count,
        msize: Self::msize,
        allocate: Self::allocate::<false>,
        allocate_aligned: Self::allocate_aligned::<false>,
        reallocate: Self::reallocate::<false>,
        reallocate_aligned: Self::reallocate_aligned::<false>,
        deallocate: Self::deallocate::<false>,
        unk0x70: nothing,
        allocate2: Self::allocate::<true>,
        allocate2_aligned: Self::allocate_aligned::<true>,
        reallocate2: Self::reallocate::<true>,
        reallocate2_aligned: Self::reallocate_aligned::<true>,
        deallocate2: Self::deallocate::<true>,
        unk0xA0: Self::self_diagnosis,
        check_owned: Self::check_owned,
        unk0xB0: never,
        lock: Self::lock,
        unlock: Self::unlock,
        get_block: get_block::<LAYOUT>,
    };

    #[inline(always)]
    unsafe fn node<'a>(this: Pointer) -> &'a Node<A> {
        // SAFETY: `this` lies this far into a live `Node<A>`.
        unsafe { &*this.byte_sub(object_offset(LAYOUT)).cast() }
    }

    /// The games pass a 32-bit alignment, and leave anything in the rest of the register.
    #[inline(always)]
    fn align(alignment: usize) -> Option<Align> {
        Align::new(if Self::GAME { alignment as u32 as usize } else { alignment })
    }

    unsafe extern "C" fn get_allocator_id(this: Pointer) -> c_int {
        // SAFETY: `this` is a slot's.
        unsafe { Self::node(this) }.header.id.get().cast_signed()
    }

    unsafe extern "C" fn get_heap_flags(this: Pointer, flags: *mut c_int) -> *mut c_int {
        // SAFETY: `this` is a slot's, and the parameter is a C++ reference.
        unsafe { flags.write(Self::node(this).header.heap_flags.get().cast_signed()) };
        flags
    }

    unsafe extern "C" fn msize(this: Pointer, block: Pointer) -> usize {
        // SAFETY: `this` is a slot's.
        unsafe { Self::node(this) }.allocator.size_of(block.cast())
    }

    unsafe extern "C" fn allocate<const SECOND: bool>(this: Pointer, size: usize) -> Pointer {
        // SAFETY: `this` is passed on as it came.
        unsafe { Self::allocate_aligned::<SECOND>(this, size, 0) }
    }

    #[inline(always)]
    unsafe extern "C" fn allocate_aligned<const SECOND: bool>(
        this: Pointer,
        size: usize,
        alignment: usize,
    ) -> Pointer {
        // SAFETY: `this` is a slot's.
        let allocator = &unsafe { Self::node(this) }.allocator;
        let Some(align) = Self::align(alignment) else { return ptr::null_mut() };
        or_null(Route::slots(SECOND).allocate(allocator, size, align))
    }

    unsafe extern "C" fn reallocate<const SECOND: bool>(
        this: Pointer,
        block: Pointer,
        size: usize,
    ) -> Pointer {
        // SAFETY: the arguments are passed on as they came.
        unsafe { Self::reallocate_aligned::<SECOND>(this, block, size, 0) }
    }

    #[inline(always)]
    unsafe extern "C" fn reallocate_aligned<const SECOND: bool>(
        this: Pointer,
        block: Pointer,
        size: usize,
        alignment: usize,
    ) -> Pointer {
        let Some(align) = Self::align(alignment) else { return ptr::null_mut() };
        // SAFETY: `this` is a slot's, and the caller gives the block up.
        unsafe {
            let allocator = &Self::node(this).allocator;
            if COMPACT && (block.is_null() || size == 0) {
                return allocate_or_free::<A, SECOND>(allocator, block, size, align);
            }
            match NonNull::new(block.cast()) {
                None => Self::allocate_aligned::<SECOND>(this, size, alignment),
                Some(_) if size == 0 => {
                    Self::deallocate::<SECOND>(this, block);
                    ptr::null_mut()
                }
                Some(block) => or_null(Route::slots(SECOND).reallocate(allocator, block, size, align)),
            }
        }
    }

    unsafe extern "C" fn deallocate<const SECOND: bool>(this: Pointer, block: Pointer) {
        // SAFETY: `this` is a slot's, and the caller gives the block up.
        unsafe { Route::slots(SECOND).deallocate(&Self::node(this).allocator, block.cast()) }
    }

    extern "C" fn self_diagnosis(_: Pointer) -> bool {
        Self::GAME
    }

    unsafe extern "C" fn check_owned(this: Pointer, address: Pointer) -> bool {
        // SAFETY: `this` is a slot's.
        unsafe { Self::node(this) }.allocator.owns(address.cast())
    }

    unsafe extern "C" fn lock(this: Pointer) {
        // SAFETY: `this` is a slot's.
        unsafe { Self::node(this) }.header.mutex.lock();
    }

    unsafe extern "C" fn unlock(this: Pointer) {
        // SAFETY: `this` is a slot's.
        unsafe { Self::node(this) }.header.mutex.unlock();
    }
}

/// A reallocation that is an allocation or a free.
///
/// # Safety
/// The caller gives the block up.
#[inline(never)]
pub(super) unsafe fn allocate_or_free<A: Allocator, const SECOND: bool>(
    on: &A,
    block: Pointer,
    size: usize,
    align: Align,
) -> Pointer {
    if block.is_null() {
        return or_null(Route::slots(SECOND).allocate(on, size, align));
    }
    // SAFETY: the contract is the same.
    unsafe { Route::slots(SECOND).deallocate(on, block.cast()) };
    ptr::null_mut()
}

// These are slow enough for every type to share them.

unsafe extern "C" fn get_heap_capacity(this: Pointer) -> usize {
    // SAFETY: `this` is a slot's.
    unsafe { owner_of(this) }.stats().capacity
}

unsafe extern "C" fn get_heap_size<const LAYOUT: vth_dl_layout>(this: Pointer) -> usize {
    // SAFETY: `this` is a slot's.
    let stats = unsafe { owner_of(this) }.stats();
    if LAYOUT == VTH_DL_GAME { stats.capacity.saturating_sub(stats.live_bytes) } else { stats.live_bytes }
}

unsafe extern "C" fn get_heap_backing_capacity<const LAYOUT: vth_dl_layout>(this: Pointer) -> usize {
    // SAFETY: `this` is a slot's.
    let stats = unsafe { owner_of(this) }.stats();
    if LAYOUT == VTH_DL_GAME { stats.largest_request } else { stats.available_bytes }
}

unsafe extern "C" fn get_heap_allocation_count(this: Pointer) -> usize {
    // SAFETY: `this` is a slot's.
    unsafe { owner_of(this) }.stats().live_blocks
}

/// To a game this slot asks for a damaged block.
unsafe extern "C" fn get_block<const LAYOUT: vth_dl_layout>(this: Pointer, address: Pointer) -> Pointer {
    // SAFETY: `this` is a slot's.
    let handle = unsafe { owner_of(this) };
    if LAYOUT == VTH_DL_GAME { ptr::null_mut() } else { or_null(handle.block_of(address.cast())) }
}

// Every table has the same destructors, which is how `handle_of` knows one.

#[inline(never)]
unsafe extern "C" fn msvc_destructor(this: Pointer, flags: u32) -> Pointer {
    if flags & 1 != 0 {
        // SAFETY: `this` is passed on as it came.
        unsafe { delete(this) };
    }
    this
}

/// `delete` has no result, so a refusal is reported.
#[inline(never)]
unsafe extern "C" fn delete(this: Pointer) {
    // SAFETY: `this` is a slot's.
    let handle = unsafe { owner_of(this) };
    if !handle.in_use() {
        // SAFETY: the caller gives the allocator up. Leaks are reported as they are found.
        let _ = unsafe { registry::destroy(handle) };
    } else if !handle.header().permanent.get() {
        let text = format_args!("refused to delete an allocator that another still uses");
        report::send(VTH_REPORT_IN_USE, handle.as_ptr(), text);
    }
}

extern "C" fn nothing(_: Pointer) {}

extern "C" fn minus_one(_: Pointer) -> c_int {
    -1
}

extern "C" fn never(_: Pointer, _: Pointer) -> bool {
    false
}
