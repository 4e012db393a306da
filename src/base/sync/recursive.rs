//! The mutex behind a DLAllocator's `lock` and `unlock`. The library itself never takes it.

use super::{Field, RawLock};
use crate::os;

#[derive(Default)]
pub struct RecursiveMutex {
    raw: RawLock,
    /// Both are written by the holder.
    holder: Field<usize>,
    depth: Field<usize>,
}

impl RecursiveMutex {
    pub fn lock(&self) {
        let thread = os::thread_id();
        if self.holder.get() != thread {
            self.raw.acquire();
            self.holder.set(thread);
            self.depth.set(0);
        }
        self.depth.update(|depth| depth + 1);
    }

    /// Does nothing on a thread that does not hold the mutex.
    pub fn unlock(&self) {
        if self.holder.get() == os::thread_id() {
            self.depth.update(|depth| depth - 1);
            if self.depth.get() == 0 {
                self.open();
            }
        }
    }

    /// For a forked child, in which no other thread exists to unlock it.
    pub fn forget_other_threads(&self) {
        if self.holder.get() != os::thread_id() {
            self.open();
        }
    }

    fn open(&self) {
        self.holder.set(0);
        self.raw.release();
    }
}
