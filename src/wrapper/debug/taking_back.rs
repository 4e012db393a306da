//! Freeing, the quarantine, and the checks that go with them.

use core::ptr::NonNull;

use super::Debug;
use super::block::{Block, State};
use super::books::{self, Blank};
use crate::abi::status::{Error, VTH_CORRUPT};
use crate::allocator::{Claim, Route};
use crate::base::report::{
    VTH_REPORT_DOUBLE_FREE, VTH_REPORT_FOREIGN_POINTER, VTH_REPORT_IN_USE, VTH_REPORT_INTERIOR_POINTER,
};
use crate::base::stacks::{self, SHALLOW, StackId};
use crate::{heap, os};

/// What to do with a pointer that is in no block of ours.
#[derive(Clone, Copy)]
pub struct Stranger {
    /// Whether it goes to the inner allocator rather than being refused, and through which slots.
    pub passed_on: bool,
    pub route: Route,
}

impl Block {
    pub(super) fn hosts_a_region(&self) -> bool {
        heap::has_region_in(self.start().as_ptr(), self.size, self.nesting.into())
    }
}

impl Debug {
    /// The live block that starts here, once its guards are checked. Anything else is reported, or is a
    /// stranger to pass on.
    pub(super) fn claim(
        &self,
        start: *mut u8,
        stranger: Stranger,
        call: StackId,
    ) -> Result<Block, Option<Stranger>> {
        let books = self.books.lock();
        let held = books.around(start);
        let (problem, block) = match held {
            Some(block) if !block.holds(start) => (VTH_REPORT_FOREIGN_POINTER, held),
            Some(block) if block.start().as_ptr() != start => (VTH_REPORT_INTERIOR_POINTER, held),
            Some(block) if block.state != State::Live => (VTH_REPORT_DOUBLE_FREE, held),
            Some(block) if block.hosts_a_region() => (VTH_REPORT_IN_USE, held),
            Some(mut block) => {
                // SAFETY: the block is held, and its guards are touched only under this lock.
                let damage = unsafe { block.inspect() };
                drop(books);
                damage.inspect(|&damage| self.tell_damage(block, damage));
                return Ok(block);
            }
            None => match books.recall(start) {
                None if stranger.passed_on => return Err(Some(stranger)),
                None => (VTH_REPORT_FOREIGN_POINTER, None),
                released => (VTH_REPORT_DOUBLE_FREE, released),
            },
        };
        drop(books);
        // The inner allocator may have given a released block's address to somebody else.
        if stranger.passed_on && held.is_none() && stranger.route.claim(&**self.inner, start) > Claim::Freed {
            return Err(Some(stranger));
        }
        // An address that the inner allocator has but does not use was most likely freed long ago.
        let forgotten = block.is_none() && self.inner.in_territory(start) && !self.inner.owns(start);
        self.tell_misuse(if forgotten { VTH_REPORT_DOUBLE_FREE } else { problem }, start, block, call);
        Err(None)
    }

    /// # Safety
    /// As for [`crate::allocator::Routing::deallocate_via`].
    #[inline(never)]
    pub(super) unsafe fn take_back(&self, start: *mut u8, stranger: Stranger) {
        if start.is_null() {
            return;
        }
        let stack = stacks::capture(SHALLOW);
        // SAFETY: the caller gives the block up.
        unsafe {
            match self.claim(start, stranger, stack) {
                Ok(block) => self.retire(block.base, stack),
                Err(Some(stranger)) => stranger.route.deallocate(&**self.inner, start),
                Err(None) => {}
            }
        }
    }

    /// Puts a live block in quarantine, or releases it if it is too large for that.
    ///
    /// # Safety
    /// The user has given it up.
    pub(super) unsafe fn retire(&self, base: NonNull<u8>, stack: StackId) {
        let mut books = self.books.lock();
        // Another thread's free may have raced this one.
        let is_live = books.around(base.as_ptr()).is_some_and(|block| block.state == State::Live);
        let Some((blank, mut block)) = is_live.then(|| books.remove(base)).flatten() else { return };
        (block.state, block.freed) =
            (if self.read_after_free.get() { State::Summed } else { State::Filled }, stack);
        if books::weight(&block) > self.quarantine_limit {
            books.remember(blank, block);
            drop(books);
            // SAFETY: the block has left the books.
            return unsafe { self.release(&block) };
        }
        // SAFETY: the inner block is live, and the user has given it up.
        unsafe { block.seal(block.state) };
        books.enter(blank, block);
        drop(books);
        // A report may free memory, which must not lead to the next report, and so on down the queue.
        if self.reporter.get() != os::thread_id() {
            self.shrink_quarantine(self.quarantine_limit);
        }
    }

    /// # Safety
    /// The inner block is live, and in the books no more.
    pub(super) unsafe fn release(&self, block: &Block) {
        let base = block.base.as_ptr();
        // SAFETY: the contract is the same.
        unsafe { Route::slots(block.second).deallocate(&**self.inner, base) }
    }

    /// Checks and releases the oldest blocks, down to `limit` bytes. Returns whether there were any.
    pub(super) fn shrink_quarantine(&self, limit: usize) -> bool {
        let next = || {
            let mut books = self.books.lock();
            let (blank, mut block): (Blank, Block) = books.evict(limit)?;
            books.remember(blank, block);
            drop(books);
            // SAFETY: the inner block is live, and this thread's alone now.
            let damage = unsafe { block.inspect() };
            // SAFETY: as above.
            unsafe { self.release(&block) };
            if let Some(damage) = damage {
                self.reporter.set(os::thread_id());
                self.tell_damage(block, damage);
                self.reporter.set(0);
            }
            Some(())
        };
        core::iter::from_fn(next).count() > 0
    }

    /// Checks every live block and every block in quarantine, and reports each that is damaged.
    pub fn check(&self) -> Result<(), Error> {
        let next_from = |address| {
            self.books.lock().from(address).find_map(|record| {
                let mut block = record.get();
                // SAFETY: the block is held, and what is ours of it is touched only under this lock.
                let damage = unsafe { block.inspect() }?;
                record.set(block);
                Some((block, damage))
            })
        };
        let (mut address, mut result) = (0, Ok(()));
        while let Some((block, damage)) = next_from(address) {
            self.tell_damage(block, damage);
            (address, result) = (block.base.addr().get() + 1, Err(Error(VTH_CORRUPT)));
        }
        result
    }
}
