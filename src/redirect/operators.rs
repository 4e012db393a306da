//! Every form of `operator new`, called as the functions of [`family`](super::family) are.
//!
//! Only the C++ runtime can throw `std::bad_alloc`, or catch what a handler throws. So a failure ends in the
//! runtime's own operator.
#![expect(improper_ctypes_definitions)]

use core::ptr::NonNull;

use super::binding::call;
use super::family::{self, Route};
use super::{blocks, microsoft};
use crate::allocator::{Align, or_null};
use crate::os::patch::{Address, C_RUNTIME, CRuntime, Module};

/// A size that no allocator has, and that no runtime overflows by rounding up.
const TOO_MUCH: usize = isize::MAX as usize;

/// As [`family::frames`].
pub const fn frames<R: Route>() -> [*const (); 2] {
    [insist::<R> as _, ask_twice::<R> as _]
}

#[inline(always)]
pub extern "C-unwind" fn new<R: Route>(size: usize, _: usize, _: usize, route: R) -> *mut u8 {
    family::allocate_or(route, size, || insist(size, None, route))
}

#[inline(always)]
pub extern "C-unwind" fn new_aligned<R: Route>(size: usize, alignment: usize, _: usize, route: R) -> *mut u8 {
    attempt(route, size, Some(alignment))
        .map_or_else(|| insist(size, Some(alignment), route), NonNull::as_ptr)
}

#[inline(always)]
pub extern "C" fn new_nothrow<R: Route>(size: usize, tag: usize, _: usize, route: R) -> *mut u8 {
    family::allocate_or(route, size, || ask_twice(route, None, [size, tag, 0]))
}

#[inline(always)]
pub extern "C" fn new_aligned_nothrow<R: Route>(
    size: usize,
    alignment: usize,
    tag: usize,
    route: R,
) -> *mut u8 {
    ask_twice(route, Some(alignment), [size, alignment, tag])
}

#[inline(always)]
fn attempt(route: impl Route, size: usize, alignment: Option<usize>) -> Option<NonNull<u8>> {
    match (alignment, C_RUNTIME) {
        // Its `operator delete` is `_aligned_free`.
        (Some(alignment), CRuntime::Microsoft) => {
            microsoft::allocate_for_aligned_new(route.heap()?, size, alignment)
        }
        _ => blocks::allocate(route.heap()?, size, Align::new(alignment.unwrap_or(0))?),
    }
}

/// Calls the program's `new_handler` until there is a block, and throws when there is no handler.
#[cold]
#[inline(never)]
extern "C-unwind" fn insist<R: Route>(size: usize, alignment: Option<usize>, route: R) -> *mut u8 {
    if route.defers() {
        // SAFETY: they are the arguments of the call.
        return unsafe { family::forward(route, [size, alignment.unwrap_or(0), 0]) };
    }
    loop {
        if let Some(block) = attempt(route, size, alignment) {
            return block.as_ptr();
        }
        let Some(original) = route.original() else {
            crate::base::report::abort(&"operator new has no memory, and no C++ runtime to throw with");
        };
        // SAFETY: a handler takes nothing, and the operator takes a size and perhaps an alignment.
        unsafe {
            match new_handler(original) {
                Some(handler) => call(handler, [0; 3]),
                None => return call(original, [TOO_MUCH, alignment.unwrap_or(0), 0]),
            };
        }
    }
}

/// `std::get_new_handler()`, in the runtime that has this function.
fn new_handler(function: Address) -> Option<Address> {
    let getter = Module::at(function)?.symbol(c"_ZSt15get_new_handlerv")?;
    // SAFETY: it takes nothing.
    NonNull::new(unsafe { call(getter, [0; 3]) }).map(|handler| handler.expose_provenance().get())
}

/// Between two attempts, the runtime's operator runs the `new_handler` if it has no memory either.
#[inline(never)]
fn ask_twice<R: Route>(route: R, alignment: Option<usize>, arguments: [usize; 3]) -> *mut u8 {
    if route.defers() {
        // SAFETY: they are the arguments of the call.
        return unsafe { family::forward(route, arguments) };
    }
    let again = || {
        let (original, runtime) = (route.original()?, Module::at(route.original()?)?);
        let delete =
            runtime.symbol(if alignment.is_some() { c"_ZdlPvSt11align_val_t" } else { c"_ZdlPv" })?;
        // SAFETY: they are the arguments of the call, and the block is the runtime's to delete.
        unsafe {
            let block = NonNull::new(call(original, arguments))?;
            call(delete, [block.expose_provenance().get(), arguments[1], 0]);
        }
        attempt(route, arguments[0], alignment)
    };
    or_null(attempt(route, arguments[0], alignment).or_else(again))
}
