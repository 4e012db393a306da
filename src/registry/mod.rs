//! The list of live allocators, and what it means for the host: the module stays loaded while there
//! is one, `fork` holds their locks, and unloading with none gives everything back.

mod ended;
pub mod fork;
mod listing;
mod release;

use intrusive_collections::{LinkedList, LinkedListAtomicLink, UnsafeRef, intrusive_adapter};

use crate::abi::status::{Error, VTH_IN_USE, VTH_NO_MEMORY};
use crate::base::sync::Lock;
use crate::base::{records, stacks};
use crate::handle::{Handle, Header};
use crate::inspect::{self, environment};
use crate::os::{self, ModulePin, Stage};
use crate::wrapper::debug::Debug;
use crate::{heap, sanitized};
use ended::EndedHeaps;
pub use ended::reuse_heap;
pub use listing::{summaries, usage_text};
pub use release::release;

intrusive_adapter!(ByAge = UnsafeRef<Header>: Header { live => LinkedListAtomicLink });
intrusive_adapter!(Waiting = UnsafeRef<Header>: Header { waiting => LinkedListAtomicLink });

struct Registry {
    /// Newest first.
    live: LinkedList<ByAge>,
    /// Those whose owner has gone, but that another allocator still uses.
    waiting: LinkedList<Waiting>,
    ended: EndedHeaps,
    /// Those in the list, and those on their way in or out.
    count: usize,
    created: u32,
    pin: Option<ModulePin>,
}

static REGISTRY: Lock<Registry> = Lock::new(Registry {
    live: LinkedList::new(ByAge::NEW),
    waiting: LinkedList::new(Waiting::NEW),
    ended: EndedHeaps::new(),
    count: 0,
    created: 0,
    pin: None,
});

static HOOKS: os::Hooks = os::Hooks {
    thread_exit: heap::retire_thread,
    before_fork: fork::before,
    after_fork: fork::after,
    unload,
};

/// An allocator as a member of the registry's collections.
fn member(handle: Handle) -> UnsafeRef<Header> {
    // SAFETY: an allocator leaves each collection before it is destroyed.
    unsafe { UnsafeRef::from_raw(handle.as_ptr()) }
}

impl Registry {
    fn newest_first(&self) -> impl Iterator<Item = Handle> {
        self.live.iter().map(Header::handle)
    }

    /// Far from the games' ids, and from those of another copy of the library, which lies at another address.
    fn give_id(&mut self, handle: Handle) {
        self.created = self.created.wrapping_add(1);
        let copy = ((&raw const REGISTRY).addr() >> 12).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 34;
        handle.header().id.set(0x4000_0000 | ((copy as u32).wrapping_add(self.created) & 0x3FFF_FFFF));
    }

    /// Not at exit, when other threads may still be asking whose an address is.
    fn give_back_if_unloading(&self) {
        if os::stage() == Stage::Unloading && self.count == 0 {
            // SAFETY: no allocator exists, and none can be begun while this lock is held.
            unsafe {
                sanitized::unload();
                heap::unload();
                records::unload();
            }
            stacks::unload();
        }
    }
}

/// When a new allocator makes the module stay loaded.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pin {
    Now,
    /// For the default heap, which may be the `malloc` that the loader calls. [`hold_module`] must follow,
    /// once the heap can be reached.
    Later,
}

/// A place in the list for an allocator that is being built. The library's memory stays while there is one.
pub struct Reservation {
    pin: Option<ModulePin>,
}

impl Reservation {
    #[inline(never)]
    pub fn new(pin: Pin) -> Result<Self, Error> {
        // Before the first lock is taken, so that no `fork` finds it held.
        os::install_hooks(&HOOKS).ok_or(Error(VTH_NO_MEMORY))?;
        REGISTRY.lock().count += 1;
        let mut reservation = Self { pin: None };
        if pin == Pin::Now {
            reservation.pin = missing_pin()?;
        }
        Ok(reservation)
    }

    /// Lists an allocator, gives it an id, and keeps the module loaded for it.
    #[inline(never)]
    pub fn enlist(mut self, handle: Handle) {
        keep(self.pin.take());
        core::mem::forget(self);
        let mut registry = REGISTRY.lock();
        registry.give_id(handle);
        registry.live.push_front(member(handle));
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        count_out();
    }
}

fn count_out() {
    let mut registry = REGISTRY.lock();
    registry.count -= 1;
    registry.give_back_if_unloading();
}

/// A pin, if the module lacks one and can still be held. This calls the loader, so no lock may be held.
fn missing_pin() -> Result<Option<ModulePin>, Error> {
    let wanted = os::stage() == Stage::Loaded && REGISTRY.lock().pin.is_none();
    wanted.then(|| ModulePin::new().ok_or(Error(VTH_NO_MEMORY))).transpose()
}

fn keep(pin: Option<ModulePin>) {
    if let Some(pin) = pin {
        // Another thread's is dropped after the lock is released.
        let _spare = REGISTRY.lock().pin.replace(pin);
    }
}

/// See [`Pin::Later`]. If the loader is out of memory, the next allocator to be made tries again.
pub fn hold_module() {
    keep(missing_pin().unwrap_or(None));
}

/// Lets the module unload if no allocator is left but ended heaps, which unloading destroys. Not for `delete`
/// or `deinit`: a host may call those after it has closed the module, and they would unmap themselves.
pub fn release_module() {
    let mut registry = REGISTRY.lock();
    let unneeded = registry.count == registry.ended.listed() && os::stage() == Stage::Loaded;
    let pin = registry.pin.take_if(|_| unneeded);
    drop(registry);
    drop(pin);
}

/// Releases an allocator and all its memory, unless it is in use.
///
/// # Safety
/// No call on it is in flight, and unless it is in use, none follows.
pub unsafe fn destroy(handle: Handle) -> Result<(), Error> {
    if handle.in_use() {
        return Err(Error(VTH_IN_USE));
    }
    let fate = &handle.header().fate;
    // SAFETY: the contract is the same.
    let result = unsafe {
        if fate.reused.get() && handle.stats().live_blocks == 0 {
            // An earlier owner's containers may still have its address.
            fate.kept.set(false);
            release::finish(handle)
        } else {
            remove(handle)
        }
    };
    release::finish_waiting();
    result
}

/// # Safety
/// Nothing uses the allocator any more.
unsafe fn remove(handle: Handle) -> Result<(), Error> {
    let mut registry = REGISTRY.lock();
    // SAFETY: every allocator is in the list, and no longer is when its memory goes.
    let result = unsafe {
        registry.live.cursor_mut_from_ptr(handle.as_ptr()).remove();
        if handle.header().waiting.is_linked() {
            registry.waiting.cursor_mut_from_ptr(handle.as_ptr()).remove();
        }
        registry.ended.remove(handle);
        drop(registry);
        environment::note_end(handle);
        let (result, own_heap) = (handle.dispose(), handle.downcast().and_then(Debug::own_heap));
        handle.free();
        result.and(own_heap.map_or(Ok(()), |heap| remove(heap)))
    };
    count_out();
    result
}

/// The newest allocator that is `wanted`, which is asked under the list's lock.
pub fn find(wanted: impl FnMut(&Handle) -> bool) -> Option<Handle> {
    REGISTRY.lock().newest_first().find(wanted)
}

fn unload() {
    release::finish_waiting();
    heap::finish_journal();
    if environment::wants_usage() {
        let _ = usage_text().inspect(|text| inspect::show(text));
    }
    // These are never destroyed, so this is their last check.
    let is_due = |handle: &Handle| handle.header().permanent.get() && handle.downcast::<Debug>().is_some();
    for handle in (0..).map_while(|index| REGISTRY.lock().newest_first().filter(is_due).nth(index)) {
        handle.downcast().inspect(|debug| Debug::report_at_exit(debug));
    }
    REGISTRY.lock().give_back_if_unloading();
}
