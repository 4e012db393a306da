//! Makes allocators, for the C calls and the Rust API alike.

use core::ptr;

use crate::abi::status::Error;
use crate::allocator::Allocator;
use crate::base::sync::atomic::AtomicPtr;
use crate::base::sync::atomic::Ordering::{AcqRel, Acquire};
use crate::handle::Handle;
use crate::heap::{self, Heap};
use crate::wrapper::debug::{self, Debug};
use crate::{face, os, registry};

/// Gives an allocator a handle and every face. If that fails, `build` is dropped without being called.
pub fn publish<A: Allocator>(build: impl FnOnce() -> A) -> Result<Handle, Error> {
    registry::enlist(|| face::dress(build)).inspect(|&handle| debug::entries::note::<A>(handle))
}

pub fn debug(inner: Handle, options: debug::Options) -> Result<Handle, Error> {
    let inner = debug::Inner::Borrowed(inner.lease());
    registry::enlist(|| build_debug(inner, options))
}

fn build_debug(inner: debug::Inner, options: debug::Options) -> Result<Handle, Error> {
    let handle = face::dress(|| Debug::new(inner, options))?;
    handle.downcast::<Debug>().inspect(|debug| debug.set_handle(handle));
    Ok(handle)
}

pub fn heap(options: &heap::Options) -> Result<Handle, Error> {
    users_heap(options, |build| registry::enlist(build))
}

type Enlist = fn(&dyn Fn() -> Result<Handle, Error>) -> Result<Handle, Error>;

/// A heap, inside a debug allocator if the environment asks for that.
fn users_heap(options: &heap::Options, enlist: Enlist) -> Result<Handle, Error> {
    if !os::backtrace::is_switched_on(c"VTHEAP_DEBUG") {
        return enlist(&|| build_heap(options));
    }
    // Guards need not count against a capacity, but they do take up a region.
    let lifted = options.capacity.filter(|_| options.region.is_none());
    let capacity = options.capacity.filter(|_| lifted.is_none());
    let heap = enlist(&|| build_heap(&heap::Options { capacity, ..*options }))?;
    let debug = enlist(&|| build_debug(debug::Inner::Own(heap, lifted), debug::Options::default()));
    match debug {
        Ok(debug) if options.keep_readable => debug.keep_readable(),
        Ok(_) => {}
        // SAFETY: nobody has seen this heap.
        Err(_) => _ = unsafe { destroy(heap) },
    }
    debug
}

fn build_heap(options: &heap::Options) -> Result<Handle, Error> {
    let source = heap::Source::new(options)?;
    let handle = face::dress(|| Heap::new(source, options))?;
    handle.as_heap().inspect(|heap| heap.set_owner(handle.as_ptr()));
    Ok(handle)
}

static DEFAULT: AtomicPtr<()> = AtomicPtr::new(ptr::null_mut());

/// The process-wide heap. It is `None` only while there is no memory to make it.
#[inline(always)]
pub fn default_heap() -> Option<Handle> {
    // SAFETY: `make_default_heap` stores a handle that is never destroyed.
    unsafe { Handle::from_ptr(DEFAULT.load(Acquire)) }.or_else(make_default_heap)
}

/// Takes no lock while it calls the loader, which may come back here through `malloc`.
#[cold]
fn make_default_heap() -> Option<Handle> {
    let options = heap::Options { name: b"default", ..Default::default() };
    let handle = users_heap(&options, |build| registry::enlist_unpinned(build)).ok()?;
    handle.header().permanent.set(true);
    if DEFAULT.compare_exchange(ptr::null_mut(), handle.as_ptr(), AcqRel, Acquire).is_err() {
        handle.header().permanent.set(false);
        // SAFETY: another thread won, and nobody has seen this heap.
        let _ = unsafe { registry::destroy(handle) };
    }
    registry::hold_module();
    default_heap()
}

/// The handle of the innermost heap with a block at this address.
pub fn heap_of(address: *const u8) -> Option<Handle> {
    // SAFETY: every heap's owner is a handle, which lives as long as the heap.
    unsafe { Handle::from_ptr(heap::owner_of(address)) }
}

/// [`registry::destroy`], for callers that keep the module loaded themselves.
///
/// # Safety
/// As for [`registry::destroy`].
pub unsafe fn destroy(handle: Handle) -> Result<(), Error> {
    // SAFETY: the contract is the same.
    let result = unsafe { registry::destroy(handle) };
    registry::release_module();
    result
}
