//! The lock that a table runs under if it is not thread-safe. It is the one lock of the library that is held
//! over foreign code, so `fork` cannot simply wait for it.

use super::{TableSupplier, Tracked};
use crate::base::sync::{Field, HotLock};
use crate::handle::Handle;
use crate::os;

/// How long a `fork` sleeps between attempts, in microseconds.
const RETRY: u32 = 100;
/// How many of those a caller holds back for, at most. It cannot wait for the `fork` itself, since it may be
/// inside another table that the `fork` waits for.
const PATIENCE: u32 = 200;

#[derive(Default)]
pub struct TableLock {
    lock: HotLock<()>,
    /// The thread that is inside the table, or 0.
    holder: Field<usize>,
    /// A hint that a `fork` found it held. Without it, a busy table could keep the `fork` waiting for ever.
    wanted: Field<bool>,
}

impl TableLock {
    pub fn of(handle: &Handle) -> Option<&Self> {
        handle.downcast::<Tracked<TableSupplier>>()?.supplier().lock.as_ref()
    }

    #[inline(never)]
    pub fn around<T>(&self, call: impl FnOnce() -> T) -> T {
        if self.wanted.get() {
            self.hold_back();
        }
        let _guard = self.lock.lock();
        self.holder.set(os::thread_id());
        let result = call();
        self.holder.set(0);
        result
    }

    #[cold]
    fn hold_back(&self) {
        (0..PATIENCE).take_while(|_| self.wanted.get()).for_each(|_| os::sleep(RETRY));
        self.wanted.set(false);
    }

    /// A table that forks keeps its lock, and leaves it as usual in both processes.
    pub fn try_freeze(&self) -> bool {
        let frozen = self.holder.get() == os::thread_id() || self.lock.raw().try_freeze();
        if !frozen {
            self.wanted.set(true);
        }
        frozen
    }

    /// For a `fork` that could not freeze every table.
    pub fn let_calls_finish() {
        os::sleep(RETRY);
    }

    pub fn thaw(&self) {
        self.lock.raw().thaw();
    }

    pub fn after_fork(&self) {
        self.wanted.set(false);
        self.thaw();
    }
}
