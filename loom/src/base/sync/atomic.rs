//! loom's atomics with a `const fn new`, for which all zeros are valid, as the heap's statics and mappings need.
//!
//! Outside a race one thread runs at a time, and they are plain values. In a race each takes one of loom's cells
//! at its first use. The cells are made beforehand, since loom counts making one as a write, and hold the value's
//! difference from what it was when the race began.

use std::cell::{Cell, RefCell};
use std::ptr;
pub use std::sync::atomic::Ordering;

use loom::sync::atomic::AtomicU64 as LoomCell;

const CELLS: usize = 768;
const DROPPED: u32 = u32::MAX;

struct Race {
    serial: u32,
    cells: Vec<LoomCell>,
    taken: u32,
}

thread_local! {
    static RACE: RefCell<Option<Race>> = const { RefCell::new(None) };
}

/// Has loom schedule every atomic while `race` runs. All earlier accesses must have happened before.
pub(crate) fn scheduled<T>(race: impl FnOnce() -> T) -> T {
    static SERIAL: std::sync::atomic::AtomicU32 = std::sync::atomic::AtomicU32::new(1);
    let cells = (0..CELLS).map(|_| LoomCell::new(0)).collect();
    RACE.set(Some(Race { serial: SERIAL.fetch_add(1, Ordering::Relaxed), cells, taken: 0 }));
    let result = race();
    RACE.set(None);
    result
}

pub fn fence(order: Ordering) {
    if RACE.with_borrow(Option::is_some) {
        loom::sync::atomic::fence(order);
    }
}

pub trait Bits: Copy {
    fn bits(self) -> u64;
    fn from_bits(bits: u64) -> Self;
}

#[derive(Default)]
pub struct Atomic<T: Bits> {
    latest: Cell<T>,
    /// The last race that used it, its cell there, and its value when that began.
    race: Cell<u32>,
    cell: Cell<u32>,
    first: Cell<u64>,
}

// SAFETY: loom's threads take turns on one real thread, and models run one at a time.
unsafe impl<T: Bits> Sync for Atomic<T> {}
// SAFETY: as above.
unsafe impl<T: Bits> Send for Atomic<T> {}

impl<T: Bits> Atomic<T> {
    pub const fn new(value: T) -> Self {
        Self { latest: Cell::new(value), race: Cell::new(0), cell: Cell::new(0), first: Cell::new(0) }
    }

    fn cell(&self) -> Option<*mut LoomCell> {
        assert!(self.race.get() != DROPPED, "an atomic was used after it was freed");
        RACE.with_borrow_mut(|race| {
            let race = race.as_mut()?;
            if self.race.replace(race.serial) != race.serial {
                self.cell.set(race.taken);
                self.first.set(self.latest.get().bits());
                race.taken += 1;
            }
            Some(ptr::from_mut(race.cells.get_mut(self.cell.get() as usize).expect("CELLS is large enough")))
        })
    }

    fn in_race<R>(&self, operation: impl FnOnce(&LoomCell) -> R) -> Option<R> {
        // SAFETY: the cells last until the race ends.
        self.cell().map(|cell| operation(unsafe { &*cell }))
    }

    fn encode(&self, value: T) -> u64 {
        value.bits().wrapping_sub(self.first.get())
    }

    fn decode(&self, difference: u64) -> T {
        T::from_bits(difference.wrapping_add(self.first.get()))
    }

    pub fn load(&self, order: Ordering) -> T {
        self.in_race(|cell| self.decode(cell.load(order))).unwrap_or(self.latest.get())
    }

    pub fn store(&self, value: T, order: Ordering) {
        self.in_race(|cell| cell.store(self.encode(value), order));
        self.latest.set(value);
    }

    pub fn swap(&self, value: T, order: Ordering) -> T {
        let old = self.in_race(|cell| self.decode(cell.swap(self.encode(value), order)));
        old.unwrap_or(self.latest.replace(value))
    }

    pub fn fetch_add(&self, value: T, order: Ordering) -> T {
        let old = self.in_race(|cell| self.decode(cell.fetch_add(value.bits(), order)));
        let old = old.unwrap_or(self.latest.get());
        self.latest.set(T::from_bits(old.bits().wrapping_add(value.bits())));
        old
    }

    pub fn fetch_max(&self, value: T, order: Ordering) -> T {
        let mut old = self.load(Ordering::Relaxed);
        while old.bits() < value.bits()
            && let Err(seen) = self.compare_exchange(old, value, order, Ordering::Relaxed)
        {
            old = seen;
        }
        old
    }

    pub fn fetch_or(&self, value: T, order: Ordering) -> T {
        let mut old = self.load(Ordering::Relaxed);
        loop {
            match self.compare_exchange(
                old,
                T::from_bits(old.bits() | value.bits()),
                order,
                Ordering::Relaxed,
            ) {
                Ok(old) => return old,
                Err(seen) => old = seen,
            }
        }
    }

    pub fn compare_exchange(&self, old: T, new: T, success: Ordering, failure: Ordering) -> Result<T, T> {
        let result =
            self.in_race(|cell| cell.compare_exchange(self.encode(old), self.encode(new), success, failure));
        let seen = result.map_or(self.latest.get(), |(Ok(seen) | Err(seen))| self.decode(seen));
        if seen.bits() != old.bits() {
            return Err(seen);
        }
        self.latest.set(new);
        Ok(seen)
    }
}

impl<T: Bits> Drop for Atomic<T> {
    /// loom then checks that every earlier use happened before this.
    fn drop(&mut self) {
        let has_raced =
            RACE.with_borrow(|race| race.as_ref().is_some_and(|race| race.serial == self.race.get()));
        if let Some(cell) = (has_raced && !std::thread::panicking()).then(|| self.cell()).flatten() {
            // SAFETY: as in `in_race`, and `with_mut` lets no other thread run.
            unsafe { &mut *cell }.with_mut(|_| ());
        }
        // SAFETY: it is a field. A plain write to a value that is going away could be left out.
        unsafe { self.race.as_ptr().write_volatile(DROPPED) };
    }
}

macro_rules! integers {
    ($($name:ident: $integer:ty),*) => {$(
        pub type $name = Atomic<$integer>;

        impl Bits for $integer {
            fn bits(self) -> u64 {
                self as u64
            }
            fn from_bits(bits: u64) -> Self {
                bits as Self
            }
        }
    )*};
}

integers!(AtomicU8: u8, AtomicU16: u16, AtomicU32: u32, AtomicU64: u64, AtomicUsize: usize, AtomicIsize: isize);

pub type AtomicBool = Atomic<bool>;

impl Bits for bool {
    fn bits(self) -> u64 {
        self.into()
    }
    fn from_bits(bits: u64) -> Self {
        bits != 0
    }
}

pub type AtomicPtr<T> = Atomic<*mut T>;

impl<T> Bits for *mut T {
    fn bits(self) -> u64 {
        self.expose_provenance() as u64
    }
    fn from_bits(bits: u64) -> Self {
        ptr::with_exposed_provenance_mut(bits as usize)
    }
}
