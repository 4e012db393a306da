//! A field with one writer at a time, which any thread may read at any moment.

use core::ptr;

use super::atomic::Ordering::{self, Acquire, Relaxed, Release};
use super::atomic::{
    AtomicBool, AtomicIsize, AtomicPtr, AtomicU8, AtomicU16, AtomicU32, AtomicU64, AtomicUsize,
};

/// A value that fits an atomic, whose default is that atomic's default.
pub trait Word: Copy {
    type Atomic: Default;
    fn load(atomic: &Self::Atomic, order: Ordering) -> Self;
    fn store(self, atomic: &Self::Atomic, order: Ordering);
}

/// Costs what a plain field does. What protects its writes is stated where it is declared.
pub struct Field<T: Word>(T::Atomic);

impl<T: Word> Field<T> {
    #[inline(always)]
    pub fn get(&self) -> T {
        T::load(&self.0, Relaxed)
    }

    #[inline(always)]
    pub fn set(&self, value: T) {
        value.store(&self.0, Relaxed);
    }

    /// Not atomic as a whole: only the one writer may call it.
    #[inline(always)]
    pub fn update(&self, change: impl FnOnce(T) -> T) {
        self.set(change(self.get()));
    }

    /// Also sees all that was written before the [`Field::publish`] that it reads.
    #[inline(always)]
    pub fn acquire(&self) -> T {
        T::load(&self.0, Acquire)
    }

    #[inline(always)]
    pub fn publish(&self, value: T) {
        value.store(&self.0, Release);
    }
}

impl<T: Word> Default for Field<T> {
    fn default() -> Self {
        Self(T::Atomic::default())
    }
}

macro_rules! plain_words {
    ($($(<$generic:ident>)? for $plain:ty: $atomic:ty;)*) => {$(
        impl$(<$generic>)? Word for $plain {
            type Atomic = $atomic;
            #[inline(always)]
            fn load(atomic: &$atomic, order: Ordering) -> Self {
                atomic.load(order)
            }
            #[inline(always)]
            fn store(self, atomic: &$atomic, order: Ordering) {
                atomic.store(self, order);
            }
        }
    )*};
}

plain_words! {
    for bool: AtomicBool;
    for u8: AtomicU8;
    for u16: AtomicU16;
    for u32: AtomicU32;
    for u64: AtomicU64;
    for usize: AtomicUsize;
    for isize: AtomicIsize;
    <T> for *mut T: AtomicPtr<T>;
}

impl<T> Word for Option<&'static T> {
    type Atomic = AtomicPtr<T>;

    #[inline(always)]
    fn load(atomic: &AtomicPtr<T>, order: Ordering) -> Self {
        // SAFETY: a `Field` holds null or what `store` put there, which was a `&'static T`.
        unsafe { atomic.load(order).as_ref() }
    }

    #[inline(always)]
    fn store(self, atomic: &AtomicPtr<T>, order: Ordering) {
        atomic.store(self.map_or(ptr::null(), ptr::from_ref).cast_mut(), order);
    }
}
