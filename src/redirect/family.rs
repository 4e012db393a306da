//! The functions of the `malloc` family that both systems have, for every route.
//!
//! Each takes three words and its [`Route`], which is how a thunk calls it. The words that the C function does
//! not have are arbitrary.
//!
//! # Safety
//! Each unsafe function has the contract of the C function that it is named after.
#![expect(improper_ctypes_definitions)]

use core::ffi::{CStr, c_char, c_int};
use core::ptr::{self, NonNull};

use super::binding::call;
use super::blocks;
use crate::allocator::{Align, or_null};
use crate::handle::Handle;
use crate::heap::Heap;
use crate::os::patch::Address;

/// The same on both systems.
pub const ENOMEM: c_int = 12;

/// How a call came here, and so which heap serves it and which runtime it was meant for.
pub trait Route: Copy {
    /// The heap, if it has been made and no debug allocator stands for it.
    fn plain(&self) -> Option<&Heap>;

    /// `None` only while there is no memory to make it.
    fn heap(self) -> Option<Handle>;

    /// The runtime's own version of the function that was called.
    fn original(self) -> Option<Address>;

    fn set_errno(self, error: c_int);

    /// The heap that is to free or resize a block. `None` leaves that to the runtime.
    #[inline(always)]
    fn owner(self, block: *const u8) -> Option<Handle> {
        blocks::owner(block)
    }

    /// Whether the runtime's function must get every call, because it passes them to one of the program's.
    fn defers(self) -> bool {
        false
    }

    /// Lets the program free memory after a failure, if the runtime does that. Returns whether to try again.
    fn makes_room(self, _size: usize) -> bool {
        false
    }
}

/// The functions here, besides those in the tables, that have frames of their own while they call an allocator.
pub const fn frames<R: Route>() -> [*const (); 2] {
    [allocate_slow::<R> as _, free_slow::<R> as _]
}

/// Passes a call on to the runtime.
///
/// # Safety
/// They are the arguments of the call.
#[inline(always)]
pub unsafe fn forward(route: impl Route, arguments: [usize; 3]) -> *mut u8 {
    // SAFETY: the contract is the same.
    route.original().map_or(ptr::null_mut(), |original| unsafe { call(original, arguments) })
}

/// The block that `attempt` gets for a request of `size` bytes, or else null and `ENOMEM`.
#[inline(always)]
pub fn or_enomem(route: impl Route, size: usize, attempt: impl Fn(Handle) -> Option<NonNull<u8>>) -> *mut u8 {
    loop {
        let block = route.heap().and_then(&attempt);
        if block.is_none() {
            if route.makes_room(size) {
                continue;
            }
            route.set_errno(ENOMEM);
        }
        return or_null(block);
    }
}

/// The fast path of an allocation. `otherwise` gets the size, and makes the whole attempt again.
#[inline(always)]
pub fn allocate_or(route: impl Route, size: usize, otherwise: impl FnOnce() -> *mut u8) -> *mut u8 {
    match route.plain().and_then(
        #[inline(always)]
        |heap| blocks::allocate_plain(heap, size),
    ) {
        Some(block) => block.as_ptr(),
        None => otherwise(),
    }
}

/// The fast path of a free.
///
/// # Safety
/// The caller gives the block up.
#[inline(always)]
pub unsafe fn deallocate_or(route: impl Route, block: *mut u8, otherwise: impl Fn(*mut u8)) {
    match route.plain() {
        // SAFETY: the contract is the same.
        Some(heap) => unsafe { heap.deallocate_or(block, otherwise) },
        None => otherwise(block),
    }
}

#[inline(always)]
pub extern "C-unwind" fn malloc<R: Route>(size: usize, _: usize, _: usize, route: R) -> *mut u8 {
    allocate_or(route, size, || allocate_slow(size, Align::MIN, route))
}

#[cold]
#[inline(never)]
pub extern "C-unwind" fn allocate_slow<R: Route>(size: usize, align: Align, route: R) -> *mut u8 {
    or_enomem(route, size, |heap| blocks::allocate(heap, size, align))
}

#[inline(always)]
pub extern "C-unwind" fn calloc<R: Route>(count: usize, size: usize, _: usize, route: R) -> *mut u8 {
    let size = count.saturating_mul(size);
    or_enomem(route, size, |heap| blocks::allocate_zeroed(heap, size))
}

/// It is also every `operator delete`, whose other arguments only the runtime's own has a use for.
#[inline(always)]
pub unsafe extern "C" fn free<R: Route>(block: *mut u8, second: usize, third: usize, route: R) {
    // SAFETY: the caller gives the block up.
    unsafe { deallocate_or(route, block, |block| free_slow(block, second, third, route)) }
}

#[inline(never)]
unsafe extern "C" fn free_slow<R: Route>(block: *mut u8, second: usize, third: usize, route: R) {
    // SAFETY: the caller gives the block up.
    unsafe {
        match NonNull::new(block).map(|_| route.owner(block)) {
            Some(Some(heap)) => heap.deallocate(block),
            Some(None) => _ = forward(route, [block.expose_provenance(), second, third]),
            None => {}
        }
    }
}

#[inline(always)]
pub unsafe extern "C-unwind" fn realloc<R: Route>(
    block: *mut u8,
    size: usize,
    _: usize,
    route: R,
) -> *mut u8 {
    // SAFETY: the contract is the same.
    unsafe { resize(route, block, size, [block.expose_provenance(), size, 0]) }
}

/// `realloc`, for a function with these arguments. A block stays in the allocator that made it.
///
/// # Safety
/// As for `realloc`.
#[inline(always)]
pub unsafe fn resize(route: impl Route, block: *mut u8, size: usize, arguments: [usize; 3]) -> *mut u8 {
    if block.is_null() {
        return malloc(size, 0, 0, route);
    }
    // SAFETY: the caller gives the block up.
    unsafe {
        let is_plainly_ours = route.plain().is_some_and(|heap| heap.plainly_owns(block));
        match if is_plainly_ours { route.heap() } else { route.owner(block) } {
            Some(owner) if size == 0 => free_and_null(owner, block),
            Some(owner) => or_enomem(route, size, |_| blocks::reallocate(owner, block, size)),
            None => forward(route, arguments),
        }
    }
}

/// What both runtimes make of resizing to 0.
///
/// # Safety
/// The caller gives the block up.
#[inline(always)]
pub unsafe fn free_and_null(owner: Handle, block: *mut u8) -> *mut u8 {
    // SAFETY: the contract is the same.
    unsafe { owner.deallocate(block) };
    ptr::null_mut()
}

pub unsafe extern "C-unwind" fn strdup<R: Route>(
    text: *const c_char,
    _: usize,
    _: usize,
    route: R,
) -> *mut u8 {
    // SAFETY: the text is a C string. Microsoft's runtime also takes null.
    unsafe {
        if text.is_null() {
            return forward(route, [0; 3]);
        }
        duplicate(route, text.cast::<u8>(), CStr::from_ptr(text).count_bytes())
    }
}

/// A new block with `length` characters and a terminator.
///
/// # Safety
/// The characters are readable.
#[inline(always)]
pub unsafe fn duplicate<T: Default>(route: impl Route, text: *const T, length: usize) -> *mut u8 {
    let block = malloc((length + 1) * size_of::<T>(), 0, 0, route);
    if !block.is_null() {
        // SAFETY: the block has room for both.
        unsafe {
            block.cast::<T>().copy_from_nonoverlapping(text, length);
            block.cast::<T>().add(length).write(T::default());
        }
    }
    block
}

/// The number of characters before the terminator, or `most`.
///
/// # Safety
/// That many are readable.
pub unsafe fn length<T: Default + PartialEq>(text: *const T, most: usize) -> usize {
    // SAFETY: the contract is the same.
    (0..most).find(|&index| unsafe { text.add(index).read() } == T::default()).unwrap_or(most)
}
