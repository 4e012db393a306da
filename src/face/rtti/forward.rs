//! A second object for an allocator and a layout, whose slots jump to those of the allocator's own.

use core::ffi::c_void;
use core::ptr::NonNull;

use super::Vtable;
use crate::abi::{vth_dl_itanium_vtable as Itanium, vth_dl_methods, vth_dl_msvc_vtable as Msvc};
use crate::base::sync::Field;

type Pointer = *mut c_void;

#[repr(C)]
pub struct Forwarder {
    pub table: *const c_void,
    pub target: Pointer,
}

pub const MSVC: Vtable =
    Vtable { msvc: Msvc { destructor: msvc_destructor, methods: methods::<MSVC_SLOTS>() } };

pub const ITANIUM: Vtable =
    Vtable { itanium: Itanium { destructor, deleting_destructor, methods: methods::<ITANIUM_SLOTS>() } };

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

/// Serves any method, since each takes at most three integers or pointers after the object and returns at most
/// one. All of those travel in registers, and a callee ignores the ones that it has no use for.
type Method = unsafe extern "C" fn(Pointer, usize, usize, usize) -> usize;

unsafe extern "C" fn jump<const AT: usize, const SLOT: usize>(
    this: Pointer,
    a: usize,
    b: usize,
    c: usize,
) -> usize {
    // SAFETY: `this` is a slot's, and the call is passed on as it came.
    unsafe {
        let (target, slot) = follow(this, AT + SLOT * size_of::<Method>(), |method: &Method| *method);
        slot(target, a, b, c)
    }
}

const fn methods<const AT: usize>() -> vth_dl_methods {
    macro_rules! jumps {
        ($($slot:literal)*) => { [$(jump::<AT, $slot> as Method),*] };
    }
    // SAFETY: the struct is as many function pointers, which the compiler checks by its size.
    unsafe { core::mem::transmute(jumps!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24)) }
}
