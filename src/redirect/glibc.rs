//! What only glibc's family has, the table of it all, and the gates on Linux.
//!
//! # Safety
//! Each unsafe function has the contract of the C function that it is named after.

use core::ffi::{CStr, c_int};
use core::mem::transmute;
use core::ptr;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use super::binding::{Bound, Function, call, functions};
use super::family::{self, ENOMEM, Route};
use super::{blocks, operators};
use crate::allocator::Align;
use crate::handle::Handle;
use crate::heap::Heap;
use crate::os::patch::{Address, Detour, Module, Provider};
use crate::{os, registry};

pub const EINVAL: c_int = 22;
const PAGE: usize = 4096;

pub const FUNCTIONS: &[&[Function]] = &[functions! {
    Three;
    Allocate family::malloc::<Bound>: c"malloc";
    Allocate family::calloc::<Bound>: c"calloc";
    Allocate family::realloc::<Bound>: c"realloc";
    Allocate reallocarray::<Bound>: c"reallocarray";
    Allocate memalign::<Bound>: c"memalign";
    Allocate aligned_alloc::<Bound>: c"aligned_alloc";
    Allocate posix_memalign::<Bound>: c"posix_memalign";
    Allocate valloc::<Bound>: c"valloc";
    Allocate pvalloc::<Bound>: c"pvalloc";
    Allocate family::strdup::<Bound>: c"strdup" c"__strdup";
    Allocate strndup::<Bound>: c"strndup" c"__strndup";
    Free family::free::<Bound>: c"free";
    New operators::new::<Bound>: c"_Znwm" c"_Znam";
    New operators::new_nothrow::<Bound>: c"_ZnwmRKSt9nothrow_t" c"_ZnamRKSt9nothrow_t";
    New operators::new_aligned::<Bound>: c"_ZnwmSt11align_val_t" c"_ZnamSt11align_val_t";
    New operators::new_aligned_nothrow::<Bound>:
        c"_ZnwmSt11align_val_tRKSt9nothrow_t" c"_ZnamSt11align_val_tRKSt9nothrow_t";
    Delete family::free::<Bound>:
        c"_ZdlPv" c"_ZdlPvm" c"_ZdlPvRKSt9nothrow_t"
        c"_ZdlPvSt11align_val_t" c"_ZdlPvmSt11align_val_t" c"_ZdlPvSt11align_val_tRKSt9nothrow_t"
        c"_ZdaPv" c"_ZdaPvm" c"_ZdaPvRKSt9nothrow_t"
        c"_ZdaPvSt11align_val_t" c"_ZdaPvmSt11align_val_t" c"_ZdaPvSt11align_val_tRKSt9nothrow_t";
}];

pub unsafe extern "C" fn reallocarray<R: Route>(
    block: *mut u8,
    count: usize,
    size: usize,
    route: R,
) -> *mut u8 {
    // SAFETY: the contract is the same.
    unsafe {
        family::resize(route, block, count.saturating_mul(size), [block.expose_provenance(), count, size])
    }
}

/// It rounds the alignment up to a power of two.
pub extern "C" fn memalign<R: Route>(alignment: usize, size: usize, _: usize, route: R) -> *mut u8 {
    aligned_alloc(alignment.checked_next_power_of_two().unwrap_or(0), size, 0, route)
}

#[inline(always)]
pub extern "C" fn aligned_alloc<R: Route>(alignment: usize, size: usize, _: usize, route: R) -> *mut u8 {
    if !alignment.is_power_of_two() {
        route.set_errno(EINVAL);
        return ptr::null_mut();
    }
    family::or_enomem(route, size, |heap| blocks::allocate(heap, size, Align::new(alignment)?))
}

pub unsafe extern "C" fn posix_memalign<R: Route>(
    out: *mut *mut u8,
    alignment: usize,
    size: usize,
    route: R,
) -> c_int {
    if !alignment.is_power_of_two() || alignment < size_of::<usize>() {
        return EINVAL;
    }
    let block = route.heap().and_then(|heap| blocks::allocate(heap, size, Align::new(alignment)?));
    // SAFETY: the output is writable.
    block.inspect(|block| unsafe { out.write(block.as_ptr()) }).map_or(ENOMEM, |_| 0)
}

pub extern "C" fn valloc<R: Route>(size: usize, _: usize, _: usize, route: R) -> *mut u8 {
    aligned_alloc(PAGE, size, 0, route)
}

pub extern "C" fn pvalloc<R: Route>(size: usize, _: usize, _: usize, route: R) -> *mut u8 {
    aligned_alloc(PAGE, size.checked_next_multiple_of(PAGE).unwrap_or(usize::MAX), 0, route)
}

unsafe extern "C" fn strndup<R: Route>(text: *const u8, most: usize, _: usize, route: R) -> *mut u8 {
    // SAFETY: the text is readable up to its terminator, or for `most` bytes.
    unsafe { family::duplicate(route, text, family::length(text, most)) }
}

pub unsafe extern "C" fn malloc_usable_size<R: Route>(block: *mut u8, _: usize, _: usize, route: R) -> usize {
    // SAFETY: the block is null or live.
    unsafe {
        match route.owner(block) {
            Some(heap) => blocks::size_of(heap, block).unwrap_or(0),
            None => family::forward(route, [block.expose_provenance(), 0, 0]).addr(),
        }
    }
}

/// The trampolines, which lead to glibc's functions.
static FREE: AtomicUsize = AtomicUsize::new(0);
static REALLOC: AtomicUsize = AtomicUsize::new(0);
static USABLE_SIZE: AtomicUsize = AtomicUsize::new(0);
static LOCK_STREAMS: AtomicUsize = AtomicUsize::new(0);

/// `None` unless the module's `free` and the rest are glibc's.
pub fn gates(module: &Module) -> Option<[Detour; 4]> {
    let gate = |name: &CStr, hook: *const (), trampoline| match module.provider_of(name, None) {
        Provider::Runtime(function) => Some(Detour { function, hook: hook.addr(), trampoline }),
        _ => None,
    };
    Some([
        gate(c"free", free_gate as _, &FREE)?,
        gate(c"realloc", realloc_gate as _, &REALLOC)?,
        gate(c"malloc_usable_size", usable_size_gate as _, &USABLE_SIZE)?,
        gate(c"_IO_list_lock", lock_streams_gate as _, &LOCK_STREAMS)?,
    ])
}

/// Whether calls reach the gates. Valgrind, for one, takes them before they come to the function's code.
pub fn gates_work() -> bool {
    let function = Module::named(c"libc.so.6").and_then(|libc| libc.symbol(c"malloc_usable_size"));
    // SAFETY: the gate answers for this address, and a tool that keeps the call from it only looks it up.
    function.is_some_and(|function| unsafe { call(function, [probe().addr(), 0, 0]) } == probe())
}

/// An address that is no block.
fn probe() -> *mut u8 {
    USABLE_SIZE.as_ptr().cast()
}

/// The route of a call that a gate has stopped, for a block of this heap.
#[derive(Clone, Copy)]
struct Stopped(Handle);

impl Route for Stopped {
    fn plain(&self) -> Option<&Heap> {
        None
    }

    fn heap(self) -> Option<Handle> {
        Some(self.0)
    }

    fn original(self) -> Option<Address> {
        None
    }

    fn set_errno(self, error: c_int) {
        os::patch::set_errno(error);
    }

    fn owner(self, _: *const u8) -> Option<Handle> {
        Some(self.0)
    }
}

unsafe extern "C" fn free_gate(block: *mut u8) {
    // SAFETY: the contract is the same, and the trampoline is `free`.
    unsafe {
        if !blocks::deallocate(block) {
            transmute::<Address, unsafe extern "C" fn(*mut u8)>(FREE.load(Relaxed))(block);
        }
    }
}

/// `fork` calls this after every handler and just before it locks glibc's own heap, unless there is only one thread.
unsafe extern "C" fn lock_streams_gate() {
    // SAFETY: the trampoline is `_IO_list_lock`, which takes nothing.
    unsafe { call(LOCK_STREAMS.load(Relaxed), [0; 3]) };
    if registry::fork::IS_TOLD_LATE.load(Relaxed) {
        registry::fork::after_other_handlers();
    }
}

unsafe extern "C" fn realloc_gate(block: *mut u8, size: usize) -> *mut u8 {
    // SAFETY: the contract is the same, and the trampoline is `realloc`.
    unsafe {
        match blocks::owner(block) {
            Some(heap) => family::realloc(block, size, 0, Stopped(heap)),
            None => call(REALLOC.load(Relaxed), [block.expose_provenance(), size, 0]),
        }
    }
}

unsafe extern "C" fn usable_size_gate(block: *mut u8) -> usize {
    // SAFETY: the contract is the same, and the trampoline is `malloc_usable_size`.
    unsafe {
        match blocks::owner(block) {
            Some(heap) => malloc_usable_size(block, 0, 0, Stopped(heap)),
            None if block == probe() => block.addr(),
            None => call(USABLE_SIZE.load(Relaxed), [block.expose_provenance(), 0, 0]).addr(),
        }
    }
}
