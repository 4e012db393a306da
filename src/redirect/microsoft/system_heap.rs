//! Windows' own heap calls, which every C runtime ends in: the imports of a `/MT` module, and the gates.
//!
//! # Safety
//! Each unsafe function has the contract of the system's function that it is named after.

use core::ffi::CStr;
use core::mem::transmute;
use core::ptr;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use super::Bound;
use crate::adapter::malloc;
use crate::allocator::{Align, or_null};
use crate::handle::Handle;
use crate::os::patch::{Address, Detour, Module};
use crate::redirect::binding::call;
use crate::redirect::blocks;
use crate::redirect::family::{self, Route};

const NO_SERIALIZE: u32 = 0x1;
const ZERO_MEMORY: u32 = 0x8;
const IN_PLACE_ONLY: u32 = 0x10;

/// Only the process heap's blocks move. A private heap may be destroyed with its blocks in it, and the other
/// flags ask for what only the system can do.
pub unsafe extern "C" fn heap_alloc(system: usize, flags: u32, size: usize, route: Bound) -> *mut u8 {
    if system != route.process_heap
        || flags & !(NO_SERIALIZE | ZERO_MEMORY) != 0
        || malloc::is_asking_static_runtime()
    {
        // SAFETY: they are the arguments of the call.
        return unsafe { family::forward(route, [system, flags as usize, size]) };
    }
    if flags & ZERO_MEMORY != 0 {
        return or_null(route.heap().and_then(|heap| blocks::allocate_zeroed(heap, size)));
    }
    family::allocate_or(route, size, || {
        or_null(route.heap().and_then(|heap| blocks::allocate(heap, size, Align::MIN)))
    })
}

pub unsafe extern "C" fn heap_free(system: usize, flags: usize, block: *mut u8, route: Bound) -> i32 {
    let result = core::cell::Cell::new(1);
    // SAFETY: the caller gives the block up. The system's function ends in the gate.
    unsafe {
        family::deallocate_or(route, block, |block| match route.owner(block) {
            Some(heap) => heap.deallocate(block),
            None => {
                result.set(family::forward(route, [system, flags, block.expose_provenance()]).addr() as i32)
            }
        });
    }
    result.get()
}

/// The trampolines, which lead to the system's functions.
static FREE: AtomicUsize = AtomicUsize::new(0);
static REALLOCATE: AtomicUsize = AtomicUsize::new(0);
static SIZE: AtomicUsize = AtomicUsize::new(0);
static VALIDATE: AtomicUsize = AtomicUsize::new(0);

pub fn gates() -> Option<[Detour; 4]> {
    let ntdll = Module::named(c"ntdll.dll")?;
    let gate = |name: &CStr, hook: *const (), trampoline| {
        Some(Detour { function: ntdll.symbol(name)?, hook: hook.addr(), trampoline })
    };
    Some([
        gate(c"RtlFreeHeap", free_gate as _, &FREE)?,
        gate(c"RtlReAllocateHeap", reallocate_gate as _, &REALLOCATE)?,
        gate(c"RtlSizeHeap", size_gate as _, &SIZE)?,
        gate(c"RtlValidateHeap", validate_gate as _, &VALIDATE)?,
    ])
}

/// Answers for a block of ours, and leaves any other to the trampoline.
///
/// # Safety
/// They are the arguments of a call to the trampoline's function, whose third is the block.
#[inline(always)]
unsafe fn gate(
    trampoline: &AtomicUsize,
    arguments: [usize; 3],
    ours: impl FnOnce(Handle, *mut u8) -> usize,
) -> usize {
    let block = ptr::with_exposed_provenance_mut(arguments[2]);
    match blocks::owner(block) {
        Some(heap) => ours(heap, block),
        // SAFETY: the contract is the same.
        None => unsafe { call(trampoline.load(Relaxed), arguments) }.addr(),
    }
}

unsafe extern "C-unwind" fn free_gate(system: usize, flags: usize, block: *mut u8) -> usize {
    // SAFETY: the caller gives the block up, and the trampoline is the system's function.
    unsafe {
        if blocks::deallocate(block) {
            true.into()
        } else {
            call(FREE.load(Relaxed), [system, flags, block.expose_provenance()]).addr()
        }
    }
}

unsafe extern "C-unwind" fn size_gate(system: usize, flags: usize, block: usize) -> usize {
    // SAFETY: the block is live.
    unsafe {
        gate(&SIZE, [system, flags, block], |heap, block| blocks::size_of(heap, block).unwrap_or(usize::MAX))
    }
}

/// A debug runtime that is linked into a module asks this before each free.
unsafe extern "C-unwind" fn validate_gate(system: usize, flags: usize, block: usize) -> usize {
    // SAFETY: the contract is the same.
    unsafe {
        gate(&VALIDATE, [system, flags, block], |heap, block| blocks::size_of(heap, block).is_some().into())
    }
}

unsafe extern "C" fn reallocate_gate(system: usize, flags: u32, block: *mut u8, size: usize) -> *mut u8 {
    type Reallocate = unsafe extern "C" fn(usize, u32, *mut u8, usize) -> *mut u8;
    // SAFETY: the caller gives the block up, and the trampoline is the system's function.
    unsafe {
        let Some(heap) = blocks::owner(block) else {
            return transmute::<Address, Reallocate>(REALLOCATE.load(Relaxed))(system, flags, block, size);
        };
        let resize = if flags & IN_PLACE_ONLY != 0 { blocks::resize_in_place } else { blocks::reallocate };
        or_null(if flags & ZERO_MEMORY != 0 {
            blocks::zeroing(resize, heap, block, size)
        } else {
            resize(heap, block, size)
        })
    }
}
