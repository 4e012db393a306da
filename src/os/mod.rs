//! The operating system: address space, thread identity, and the events of a host process.
//! Nothing here allocates, except where a function says that the C library may.

use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicPtr, AtomicU8};

pub mod foreign;
#[cfg_attr(target_os = "linux", path = "linux/mod.rs")]
#[cfg_attr(windows, path = "windows/mod.rs")]
mod system;

pub mod backtrace;
pub mod faults;
pub mod patch;
pub mod text;
pub mod tools;

pub use system::*;

/// What the library does at each event in its host.
pub struct Hooks {
    /// Runs on a thread that is ending, if it has called [`watch_thread_exit`].
    pub thread_exit: fn(),
    #[cfg_attr(windows, expect(dead_code))]
    pub before_fork: fn(),
    #[cfg_attr(windows, expect(dead_code))]
    pub after_fork: fn(in_child: bool),
    /// Runs when the module is unloaded or the process ends. Calls may still follow.
    pub unload: fn(),
}

static HOOKS: AtomicPtr<Hooks> = AtomicPtr::new(ptr::null_mut());

/// Starts to deliver events, unless that is done or too late. The C library may allocate, and this fails
/// if it cannot.
pub fn install_hooks(hooks: &'static Hooks) -> Option<()> {
    let is_first =
        HOOKS.load(Relaxed).is_null() && HOOKS.swap(ptr::from_ref(hooks).cast_mut(), AcqRel).is_null();
    if is_first && stage() == Stage::Loaded && !system::subscribe() {
        HOOKS.store(ptr::null_mut(), Release);
        return None;
    }
    Some(())
}

fn hooks() -> Option<&'static Hooks> {
    // SAFETY: `install_hooks` stored a `&'static Hooks` or null.
    unsafe { HOOKS.load(Acquire).as_ref() }
}

/// How far the module is in its life. Calls may come at every stage, even its first.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    Loaded,
    /// It is about to be unmapped, whatever holds it.
    Unloading,
    /// The process is ending. On Linux its other threads still run.
    Exiting,
}

static STAGE: AtomicU8 = AtomicU8::new(Stage::Loaded as u8);

pub fn stage() -> Stage {
    [Stage::Loaded, Stage::Unloading, Stage::Exiting][usize::from(STAGE.load(Relaxed))]
}

fn begin_unloading(stage: Stage) {
    STAGE.store(stage as u8, Relaxed);
    hooks().inspect(|hooks| (hooks.unload)());
}

/// Makes a system call without changing `errno` or `GetLastError`, which a free's caller may be about to read.
fn quietly<T>(call: impl FnOnce() -> T) -> T {
    let error = system::last_error();
    let result = call();
    system::set_last_error(error);
    result
}

/// Zeroed, usable memory, aligned to 4 KiB. [`release`] gives it back.
#[inline(never)]
pub fn map(size: usize) -> Option<NonNull<u8>> {
    let start = reserve(size)?;
    // SAFETY: the range is the reservation just made, which nothing else knows of.
    unsafe {
        if !commit(start, size) {
            release(start, size);
            return None;
        }
    }
    Some(start)
}

/// Asks the processor for the cache line at any address.
#[inline(always)]
pub fn prefetch<T>(address: *const T) {
    // SAFETY: every x86-64 has the instruction, and it never faults.
    unsafe { core::arch::x86_64::_mm_prefetch::<{ core::arch::x86_64::_MM_HINT_T0 }>(address.cast()) }
}
