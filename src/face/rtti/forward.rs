//! A second object for an allocator and a layout, whose slots jump to those of the allocator's own.

use core::ffi::{c_int, c_void};
use core::ptr::NonNull;

use super::Table;
use crate::abi::{vth_dl_itanium_vtable as Itanium, vth_dl_methods, vth_dl_msvc_vtable as Msvc};
use crate::base::sync::Field;

type Pointer = *mut c_void;

#[repr(C)]
pub struct Forwarder {
    pub table: *const c_void,
    pub target: Pointer,
}

pub const MSVC: Table =
    Table { msvc: Msvc { destructor: msvc_destructor, methods: methods::<MSVC_SLOTS>() } };

pub const ITANIUM: Table =
    Table { itanium: Itanium { destructor, deleting_destructor, methods: methods::<ITANIUM_SLOTS>() } };

/// The object that this one forwards to, or else itself.
///
/// # Safety
/// `object` is a live DLAllocator of any layout.
pub unsafe fn target_of(object: NonNull<c_void>) -> NonNull<c_void> {
    // SAFETY: every table has two slots or more, and only a forwarder's has these.
    unsafe {
        let [first, second] = object.cast::<*const [*const (); 2]>().read().read();
        let forwards = first == msvc_destructor as *const () || second == deleting_destructor as *const ();
        if forwards { NonNull::new_unchecked(object.cast::<Forwarder>().as_ref().target) } else { object }
    }
}

/// Where the methods start in a table.
const MSVC_SLOTS: usize = core::mem::offset_of!(Msvc, methods);
const ITANIUM_SLOTS: usize = core::mem::offset_of!(Itanium, methods);

/// The target, and a copy of one of its slots. Nothing is borrowed, since a destructor frees the table.
#[inline(always)]
unsafe fn follow<T, Slot>(this: Pointer, offset: usize, pick: impl FnOnce(&T) -> Slot) -> (Pointer, Slot) {
    // SAFETY: only a forwarder points to these tables, and its target is a live object of its layout.
    unsafe {
        let target = (*this.cast::<Forwarder>()).target;
        let table = (*target.cast::<Field<*mut T>>()).acquire();
        (target, pick(&*table.byte_add(offset)))
    }
}

unsafe extern "C" fn msvc_destructor(this: Pointer, flags: u32) -> Pointer {
    // SAFETY: `this` is a slot's, and the call is passed on as it came.
    unsafe {
        let (target, slot) = follow(this, 0, |table: &Msvc| table.destructor);
        slot(target, flags);
    }
    this
}

extern "C" fn destructor(_: Pointer) {}

unsafe extern "C" fn deleting_destructor(this: Pointer) {
    // SAFETY: `this` is a slot's, and the call is passed on as it came.
    unsafe {
        let (target, slot) = follow(this, 0, |table: &Itanium| table.deleting_destructor);
        slot(target);
    }
}

macro_rules! forward {
    ($($slot:ident($($argument:ident: $type:ty),*) $(-> $result:ty)?;)*) => {
        vth_dl_methods {$($slot: {
            unsafe extern "C" fn jump<const AT: usize>(this: Pointer $(, $argument: $type)*) $(-> $result)? {
                // SAFETY: `this` is a slot's, and the call is passed on as it came.
                unsafe {
                    let (target, slot) = follow(this, AT, |methods: &vth_dl_methods| methods.$slot);
                    slot(target $(, $argument)*)
                }
            }
            jump::<AT>
        }),*}
    };
}

const fn methods<const AT: usize>() -> vth_dl_methods {
    forward! {
        get_allocator_id() -> c_int;
        unk0x10() -> c_int;
        get_heap_flags(flags: *mut c_int) -> *mut c_int;
        get_heap_capacity() -> usize;
        get_heap_size() -> usize;
        get_heap_backing_capacity() -> usize;
        get_heap_allocation_count() -> usize;
        msize(block: Pointer) -> usize;
        allocate(size: usize) -> Pointer;
        allocate_aligned(size: usize, alignment: usize) -> Pointer;
        reallocate(block: Pointer, size: usize) -> Pointer;
        reallocate_aligned(block: Pointer, size: usize, alignment: usize) -> Pointer;
        deallocate(block: Pointer);
        unk0x70();
        allocate2(size: usize) -> Pointer;
        allocate2_aligned(size: usize, alignment: usize) -> Pointer;
        reallocate2(block: Pointer, size: usize) -> Pointer;
        reallocate2_aligned(block: Pointer, size: usize, alignment: usize) -> Pointer;
        deallocate2(block: Pointer);
        unk0xA0() -> bool;
        check_owned(address: Pointer) -> bool;
        unk0xB0(unused: Pointer) -> bool;
        lock();
        unlock();
        get_block(address: Pointer) -> Pointer;
    }
}
