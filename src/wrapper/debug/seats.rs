//! Knows which threads are in the unwinder, without a thread-local, whose first use may call `malloc`.
//!
//! The unwinder may allocate, and such a call must not unwind again. It may also hold the loader's lock,
//! which a forked child would never get, so `fork` waits until every seat is empty.

use crate::base::sync::{Field, Guard, Lock, VisitLock};
use crate::os;

/// Those in the seats may all be waiting for a lock that the next thread holds, so it gives up in the end.
const ATTEMPTS: u32 = 1000;

#[derive(Default)]
struct Seat {
    /// Set under the door's lock, and cleared by that thread.
    thread: Field<usize>,
    lock: Lock<()>,
}

#[derive(Default)]
pub struct Seats {
    door: Lock<()>,
    seats: [Seat; 32],
}

pub struct Seated<'a> {
    seat: &'a Seat,
    _lock: Guard<'a, ()>,
}

impl Seats {
    /// `None` if this thread has one already.
    pub fn take(&self) -> Option<Seated<'_>> {
        let thread = os::thread_id();
        if self.seats.iter().any(|seat| seat.thread.get() == thread) {
            return None;
        }
        for _ in 0..ATTEMPTS {
            let door = self.door.lock();
            if let Some(seat) = self.seats.iter().find(|seat| seat.thread.get() == 0) {
                let seated = Seated { seat, _lock: seat.lock.lock() };
                seat.thread.set(thread);
                return Some(seated);
            }
            drop(door);
            os::yield_now();
        }
        None
    }

    pub fn visit_locks(&self, visit: VisitLock) {
        visit(self.door.raw());
        self.seats.iter().for_each(|seat| visit(seat.lock.raw()));
    }
}

impl Drop for Seated<'_> {
    fn drop(&mut self) {
        self.seat.thread.set(0);
    }
}
