//! Makes allocators, for the C calls and the Rust API alike.

use core::num::NonZero;
use core::ptr;

use crate::abi::status::{Error, VTH_NO_MEMORY};
use crate::allocator::Allocator;
use crate::arena::{Arena, Backing, PoisonedArena};
use crate::base::sync::atomic::AtomicPtr;
use crate::base::sync::atomic::Ordering::{AcqRel, Acquire};
use crate::handle::{EmptyNode, Handle};
use crate::heap::{self, Heap};
use crate::inspect::environment;
use crate::os::tools::{self, Roots};
use crate::registry::{Pin, Reservation};
use crate::sanitized::{self, SanitizedHeap};
use crate::wrapper::debug::{self, Debug};
use crate::{face, registry};

/// All that a new allocator needs from the library. It is taken first, so that publishing cannot fail.
struct Vacancy<A> {
    node: EmptyNode<A>,
    reservation: Reservation,
}

impl<A: Allocator> Vacancy<A> {
    fn new(pin: Pin) -> Result<Self, Error> {
        let reservation = Reservation::new(pin)?;
        Ok(Self { node: EmptyNode::new().ok_or(Error(VTH_NO_MEMORY))?, reservation })
    }

    /// Gives an allocator a handle and every face.
    fn publish(self, allocator: A) -> Handle {
        let handle = face::install_vtables(self.node, allocator);
        self.reservation.enlist(handle);
        handle
    }
}

/// Publishes an allocator that has not been used yet. If that fails, it is only dropped.
pub fn publish<A: Allocator>(allocator: A) -> Result<Handle, Error> {
    Ok(Vacancy::new(Pin::Now)?.publish(allocator))
}

pub fn arena(backing: Backing) -> Result<Handle, Error> {
    match tools::active() {
        Some(tool) => publish(PoisonedArena::new(Arena::new(backing), tool)),
        None => publish(Arena::new(backing)),
    }
}

pub fn debug(inner: Handle, options: debug::Options) -> Result<Handle, Error> {
    new_debug(debug::Inner::Borrowed(inner.lease()), options, Pin::Now)
}

fn new_debug(inner: debug::Inner, options: debug::Options, pin: Pin) -> Result<Handle, Error> {
    let handle = Vacancy::new(pin)?.publish(Debug::new(inner, options)?);
    handle.downcast::<Debug>().inspect(|debug| debug.set_handle(handle));
    Ok(handle)
}

pub fn heap(options: &heap::Options) -> Result<Handle, Error> {
    let digest = digest(options);
    let heap = registry::reuse_heap(digest).map_or_else(|| users_heap(options, Pin::Now), Ok)?;
    heap.header().fate.options.set(digest);
    environment::note_new(heap);
    Ok(heap)
}

/// The same for two sets of options only if a heap made with one can stand for a heap made with the other.
fn digest(options: &heap::Options) -> u64 {
    let heap::Options { capacity, region, name, keep_readable, no_huge_pages } = *options;
    let words = [
        capacity.map_or(0, NonZero::get),
        region.is_some().into(),
        keep_readable.into(),
        no_huge_pages.into(),
    ];
    let words = words.into_iter().chain(name.iter().map(|&byte| byte.into()));
    words.fold(1, |mixed, word| (mixed ^ word as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15).rotate_left(29))
}

/// A heap, inside a debug allocator if the environment asks for that. Under a tool, so is one whose blocks must
/// lie in a region, since the debug allocator poisons its guards and its quarantine.
fn users_heap(options: &heap::Options, pin: Pin) -> Result<Handle, Error> {
    let watched_region = tools::active().zip(options.region.map(heap::Region::memory));
    let Some(debugging) = environment::debugging().or(watched_region.map(|_| Default::default())) else {
        return new_heap(options, pin);
    };
    // Guards need not count against a capacity, but they do take up a region.
    let lifted = options.capacity.filter(|_| options.region.is_none());
    let capacity = options.capacity.filter(|_| lifted.is_none());
    let heap = new_heap(&heap::Options { capacity, ..*options }, pin)?;
    let _region = watched_region.map(|(tool, memory)| {
        // The heap reads words of its blocks that nobody has written.
        tool.unpoison(memory.cast(), memory.len());
        Roots::new(memory.cast(), memory.len())
    });
    let inner = debug::Inner::Own { heap, capacity: lifted, _region };
    let debug = new_debug(inner, debugging, pin);
    match debug {
        Ok(debug) if options.keep_readable => debug.keep_readable(),
        Ok(_) => {}
        // SAFETY: nobody has seen this heap.
        Err(_) => _ = unsafe { destroy(heap) },
    }
    debug
}

fn new_heap(options: &heap::Options, pin: Pin) -> Result<Handle, Error> {
    let handle = match tools::active().filter(|_| options.region.is_none()) {
        Some(tool) => Vacancy::new(pin)?.publish(SanitizedHeap::new(tool, options)?),
        None => Vacancy::new(pin)?.publish(Heap::new(heap::Source::new(options)?, options)),
    };
    handle.settle(handle);
    Ok(handle)
}

static DEFAULT: AtomicPtr<()> = AtomicPtr::new(ptr::null_mut());

/// The process-wide heap. It is `None` only while there is no memory to make it.
#[inline(always)]
pub fn default_heap() -> Option<Handle> {
    existing_default_heap().or_else(make_default_heap)
}

#[inline(always)]
pub fn existing_default_heap() -> Option<Handle> {
    // SAFETY: `make_default_heap` stores a handle that is never destroyed.
    unsafe { Handle::from_ptr(DEFAULT.load(Acquire)) }
}

/// Takes no lock while it calls the loader, which may come back here through `malloc`.
#[cold]
fn make_default_heap() -> Option<Handle> {
    let options = heap::Options { name: b"default", ..Default::default() };
    let handle = users_heap(&options, Pin::Later).ok()?;
    handle.header().permanent.set(true);
    if DEFAULT.compare_exchange(ptr::null_mut(), handle.as_ptr(), AcqRel, Acquire).is_err() {
        handle.header().permanent.set(false);
        // SAFETY: another thread won, and nobody has seen this heap.
        let _ = unsafe { registry::destroy(handle) };
    } else {
        environment::note_new(handle);
    }
    registry::hold_module();
    default_heap()
}

/// The handle of the innermost heap with a block at this address.
pub fn heap_of(address: *const u8) -> Option<Handle> {
    // SAFETY: every heap's owner is a handle, which lives as long as the heap.
    unsafe {
        Handle::from_ptr(heap::owner_of(address)).or_else(|| Handle::from_ptr(sanitized::owner_of(address)))
    }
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
