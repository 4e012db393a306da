//! The list of live allocators, and what it means for the host: the module stays loaded while there
//! is one, `fork` holds their locks, and unloading with none gives everything back.

use core::iter;

use crate::abi::status::{Error, VTH_IN_USE, VTH_NO_MEMORY};
use crate::allocator::Allocator;
use crate::base::sync::{Lock, RawLock, VisitLock};
use crate::base::{records, report};
use crate::handle::attachments::MOST_LINGERING;
use crate::handle::{Handle, Header};
use crate::heap;
use crate::os::{self, ModulePin, Stage};

struct Live {
    newest: Option<&'static Header>,
    /// Those in the list, and those on their way in or out.
    count: usize,
    created: u32,
    pin: Option<ModulePin>,
    tidier: fn(),
}

static LIVE: Lock<Live> = Lock::new(Live { newest: None, count: 0, created: 0, pin: None, tidier: || {} });

static HOOKS: os::Hooks = os::Hooks { thread_exit: heap::retire_thread, before_fork, after_fork, unload };

impl Live {
    fn newest_first(&self) -> impl Iterator<Item = Handle> + Clone {
        iter::successors(self.newest, |header| header.older.get()).map(Header::handle)
    }

    /// In the order in which calls nest them: a wrapper is newer than what it wraps, and heaps call nobody.
    fn visit_locks(&self, visit: VisitLock) {
        let is_heap = |handle: &Handle| handle.as_heap().is_some();
        self.newest_first().filter(|handle| !is_heap(handle)).for_each(|handle| handle.visit_locks(visit));
        heap::visit_outer_locks(visit);
        self.newest_first().filter(is_heap).for_each(|handle| handle.visit_locks(visit));
        heap::visit_inner_locks(visit);
        records::visit_locks(visit);
        report::visit_locks(visit);
    }

    /// Whether no allocator is left but empty heaps that linger, which unloading destroys.
    fn is_idle(&self) -> bool {
        let lingering = self.newest_first().filter(|handle| handle.header().attachments.lingering.get() != 0);
        // One that is no heap itself is a debug allocator, whose own heap is listed too.
        let listed = |handle: Handle| if handle.as_heap().is_some() { 1 } else { 2 };
        self.count <= 2 * MOST_LINGERING && self.count == lingering.map(listed).sum()
    }

    /// Not at exit, when other threads may still be asking whose an address is.
    fn give_back_if_unloading(&self) {
        if os::stage() == Stage::Unloading && self.count == 0 {
            // SAFETY: no allocator exists, and none can be begun while this lock is held.
            unsafe {
                heap::unload();
                records::unload();
            }
        }
    }
}

/// Lists the allocator that `build` makes, gives it an id, and keeps the module loaded for it.
pub fn enlist(build: impl FnOnce() -> Result<Handle, Error>) -> Result<Handle, Error> {
    enlist_unpinned(|| {
        let pin = missing_pin()?;
        build().inspect(|_| keep(pin))
    })
}

/// For the default heap, which may be the `malloc` that the loader calls. [`hold_module`] must follow, once
/// the heap can be reached.
pub fn enlist_unpinned(build: impl FnOnce() -> Result<Handle, Error>) -> Result<Handle, Error> {
    // Before the first lock is taken, so that no `fork` finds it held.
    os::install_hooks(&HOOKS).ok_or(Error(VTH_NO_MEMORY))?;
    LIVE.lock().count += 1;
    let handle = build().inspect_err(|_| count_out())?;
    let header = handle.header();
    let mut live = LIVE.lock();
    live.created = live.created.wrapping_add(1);
    header.id.set(default_id(live.created));
    header.older.set(live.newest);
    live.newest.replace(header).inspect(|older| older.newer.set(Some(header)));
    Ok(handle)
}

/// Far from the games' ids, and from those of another copy of the library, which lies at another address.
fn default_id(serial: u32) -> u32 {
    let copy = ((&raw const LIVE).addr() >> 12).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 34;
    0x4000_0000 | ((copy as u32).wrapping_add(serial) & 0x3FFF_FFFF)
}

fn count_out() {
    let mut live = LIVE.lock();
    live.count -= 1;
    live.give_back_if_unloading();
}

/// A pin, if the module lacks one and can still be held. This calls the loader, so no lock may be held.
fn missing_pin() -> Result<Option<ModulePin>, Error> {
    let wanted = os::stage() == Stage::Loaded && LIVE.lock().pin.is_none();
    wanted.then(|| ModulePin::new().ok_or(Error(VTH_NO_MEMORY))).transpose()
}

fn keep(pin: Option<ModulePin>) {
    if let Some(pin) = pin {
        // Another thread's is dropped after the lock is released.
        let _spare = LIVE.lock().pin.replace(pin);
    }
}

/// See [`enlist_unpinned`]. If the loader is out of memory, the next allocator to be made tries again.
pub fn hold_module() {
    keep(missing_pin().unwrap_or(None));
}

/// Lets the module unload if no allocator is left. Not for `delete` or `deinit`: a host may call those
/// after it has closed the module, and they would unmap themselves.
pub fn release_module() {
    let mut live = LIVE.lock();
    let unneeded = live.is_idle() && os::stage() == Stage::Loaded;
    let pin = live.pin.take_if(|_| unneeded);
    drop(live);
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
    let (mut live, header) = (LIVE.lock(), handle.header());
    header.older.get().inspect(|older| older.newer.set(header.newer.get()));
    match header.newer.get() {
        Some(newer) => newer.older.set(header.older.get()),
        None => live.newest = header.older.get(),
    }
    drop(live);
    // SAFETY: the caller has given the allocator up, and the list no longer leads to it.
    let result = unsafe {
        let result = handle.dispose();
        handle.free();
        result
    };
    count_out();
    tidy();
    result
}

/// The newest allocator that is `wanted`, which is asked under the list's lock.
pub fn find(wanted: impl FnMut(&Handle) -> bool) -> Option<Handle> {
    LIVE.lock().newest_first().find(wanted)
}

/// Sets what runs, with no lock held, after each [`destroy`] and before unloading.
pub fn set_tidier(tidier: fn()) {
    LIVE.lock().tidier = tidier;
}

fn tidy() {
    let tidier = LIVE.lock().tidier;
    tidier();
}

fn before_fork() {
    LIVE.raw().freeze();
    LIVE.lock().visit_locks(&mut RawLock::freeze);
}

fn after_fork(in_child: bool) {
    let live = LIVE.lock();
    live.visit_locks(&mut RawLock::thaw);
    if in_child {
        live.newest_first().for_each(|handle| handle.header().mutex.forget_other_threads());
    }
    drop(live);
    LIVE.raw().thaw();
}

fn unload() {
    tidy();
    LIVE.lock().give_back_if_unloading();
}
