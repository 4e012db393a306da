//! The observer: callbacks for each allocation and free.

use core::ffi::c_void;
use core::ptr::{self, NonNull};

use crate::base::sync::{self, Field};
use crate::heap::Heap;
use crate::heap::thread::Cache;
use crate::os;

type Callback = Option<unsafe extern "C" fn(block: *mut c_void, size: usize, context: *mut c_void)>;

#[derive(Clone, Copy, Default)]
pub struct Observer {
    pub allocated: Callback,
    pub freed: Callback,
    pub context: *mut c_void,
}

/// An [`Observer`], which a thread reads under its cache's lock.
#[derive(Default)]
pub struct Shared {
    allocated: Field<*mut ()>,
    freed: Field<*mut ()>,
    context: Field<*mut c_void>,
    /// From 1 up, in the order in which observers were set.
    serial: Field<usize>,
}

impl Heap {
    /// Replaces the observer. Unless this thread is in a callback, it waits for others to leave the old one.
    ///
    /// # Safety
    /// Any thread may call the callbacks with the context, until they are replaced or the heap is destroyed.
    pub unsafe fn observe(&self, Observer { allocated, freed, context }: Observer) {
        let mut serial = 0;
        self.change_watch(|watch| {
            serial = watch.observer.serial.get() + 1;
            watch.observer.serial.set(serial);
            let address =
                |callback: Callback| callback.map_or(ptr::null_mut(), |callback| callback as *mut ());
            watch.observer.allocated.set(address(allocated));
            watch.observer.freed.set(address(freed));
            watch.observer.context.set(context);
            watch.is_observed.set(allocated.or(freed).is_some());
        });
        if self.caches.of(os::thread_id()).is_some_and(|own| own.watch.inside_observer.get() != 0) {
            return;
        }
        for cache in self.caches.iter() {
            // Pairs with `call_observer`. The new observer may be waiting for a lock that this thread holds.
            while (1..serial).contains(&cache.watch.inside_observer.acquire())
                && !os::other_threads_are_dead()
            {
                sync::pause();
            }
        }
    }

    pub fn stop_observing(&self) {
        if self.watch.is_observed.get() {
            // SAFETY: there is nothing to call.
            unsafe { self.observe(Observer::default()) };
        }
    }

    #[inline]
    pub(super) fn report_allocation(&self, block: NonNull<u8>, size: usize) {
        if self.watch.is_observed.get() {
            self.call_observer(&self.watch.observer.allocated, block, size);
        }
    }

    #[inline]
    pub(super) fn report_free(&self, block: NonNull<u8>, size: usize) {
        if self.watch.is_observed.get() {
            self.call_observer(&self.watch.observer.freed, block, size);
        }
    }

    /// A callback's own calls are not reported, or one that allocates would never return.
    #[inline(never)]
    fn call_observer(&self, callback: &Field<*mut ()>, block: NonNull<u8>, size: usize) {
        let Some(cache) = self.cache().filter(|cache| cache.watch.inside_observer.get() == 0) else { return };
        let owner = cache.habits.lock();
        let (callback, context) = (callback.get(), self.watch.observer.context.get());
        if !callback.is_null() {
            cache.watch.inside_observer.set(self.watch.observer.serial.get());
            drop(owner);
            let arguments = [block.expose_provenance().get(), size, context.expose_provenance()];
            // SAFETY: `observe` was promised that this call is sound.
            unsafe { os::foreign::call(callback, arguments) };
            cache.watch.inside_observer.publish(0);
        }
    }
}

impl Cache {
    /// For a forked child, in which no other thread will leave its callback.
    pub(in crate::heap) fn abandon_callback(&self) {
        if self.links.thread.get() != os::thread_id() {
            self.watch.inside_observer.set(0);
        }
    }
}
