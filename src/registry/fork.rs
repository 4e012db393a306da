//! Holds every lock across a `fork`, so that the child finds each allocator whole.

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use super::{REGISTRY, Registry};
use crate::adapter::TableLock;
use crate::base::sync::{Lock, RawLock, VisitLock};
use crate::base::{records, report, stacks};
use crate::handle::Handle;
use crate::heap;

/// Whether [`after_other_handlers`] is called in every `fork`. It changes inside [`postpone`].
pub static IS_TOLD_LATE: AtomicBool = AtomicBool::new(false);

/// `fork` takes this before any other lock.
static POSTPONED: Lock<()> = Lock::new(());

/// Runs `work` while no thread can fork. It may wait for a thread that needs any other lock of the library's.
pub fn postpone<T>(work: impl FnOnce() -> T) -> T {
    let _postponed = POSTPONED.lock();
    work()
}

impl Registry {
    /// All but the tables' locks, in the order in which calls nest them. None is held over a call to another
    /// allocator.
    fn visit_locks(&self, visit: VisitLock) {
        let is_heap = |handle: &Handle| handle.as_heap().is_some();
        self.newest_first().filter(|it| !is_heap(it)).for_each(|handle| handle.visit_locks(visit));
        heap::visit_outer_locks(visit);
        self.newest_first().filter(is_heap).for_each(|handle| handle.visit_locks(visit));
        heap::visit_inner_locks(visit);
        stacks::visit_locks(visit);
        records::visit_locks(visit);
        report::visit_locks(visit);
    }

    fn visit_tables(&self, mut visit: impl FnMut(&TableLock)) {
        self.newest_first().for_each(|handle| TableLock::of(&handle).into_iter().for_each(&mut visit));
    }

    /// Freezes the lock of every wrapped table, or of none.
    fn try_freeze_tables(&self) -> bool {
        let mut frozen = true;
        self.visit_tables(|table| frozen &= table.try_freeze());
        if !frozen {
            self.visit_tables(TableLock::thaw);
        }
        frozen
    }
}

/// A table runs under its lock and may do anything meanwhile: call an older or a newer adapter, or make an
/// allocator. No order of locks allows for that, so this never waits for a table while it holds any lock.
pub fn before() {
    loop {
        POSTPONED.raw().freeze();
        REGISTRY.raw().freeze();
        if REGISTRY.lock().try_freeze_tables() {
            break;
        }
        REGISTRY.raw().thaw();
        POSTPONED.raw().thaw();
        TableLock::let_calls_finish();
    }
    if !IS_TOLD_LATE.load(Relaxed) {
        after_other_handlers();
    }
}

/// Freezes the allocators, if this thread is forking. A heap that serves `malloc` must be frozen after every other
/// lock that `fork` takes, since their holders may be allocating.
pub fn after_other_handlers() {
    if REGISTRY.raw().is_frozen_here() {
        REGISTRY.lock().visit_locks(&mut RawLock::freeze);
    }
}

pub fn after(in_child: bool) {
    let registry = REGISTRY.lock();
    registry.visit_locks(&mut RawLock::thaw);
    registry.visit_tables(TableLock::after_fork);
    if in_child {
        heap::forget_other_threads();
        registry.newest_first().for_each(|handle| handle.header().mutex.forget_other_threads());
    }
    drop(registry);
    REGISTRY.raw().thaw();
    POSTPONED.raw().thaw();
}
