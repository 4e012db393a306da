//! Getting blocks from the inner allocator.

use core::ptr::NonNull;

use super::Debug;
use super::block::{Block, Guards, State};
use super::books::Blank;
use super::taking_back::Stranger;
use crate::allocator::{Align, Route};
use crate::base::stacks::{self, DEEP, StackId};
use crate::heap;

/// A block up to this size moves whenever it is reallocated, so that a stale pointer is caught. A larger
/// one moves when it grows by half, since copying it at every small step would take for ever.
const ALWAYS_MOVED: usize = 64 << 10;

#[derive(Clone, Copy)]
pub struct Request {
    size: usize,
    align: Align,
    second: bool,
    zeroed: bool,
    stack: StackId,
}

impl Debug {
    #[inline(never)]
    pub(super) fn lend(&self, size: usize, align: Align, second: bool, zeroed: bool) -> Option<NonNull<u8>> {
        let request = Request { size: size.max(1), align, second, zeroed, stack: stacks::capture(DEEP) };
        self.within_capacity(request.size, &|| self.making_room(&|| self.obtain(request)))
    }

    /// Runs `work`, which may add `bytes` to the live bytes, if the capacity allows that.
    fn within_capacity(&self, bytes: usize, work: &dyn Fn() -> Option<NonNull<u8>>) -> Option<NonNull<u8>> {
        let Some(capacity) = self.capacity else { return work() };
        let mut books = self.books.lock();
        (bytes <= capacity.get().saturating_sub(books.live_bytes + books.promised_bytes)).then_some(())?;
        books.promised_bytes += bytes;
        drop(books);
        let block = work();
        self.books.lock().promised_bytes -= bytes;
        block
    }

    /// The quarantine gives way before a request fails.
    fn making_room(&self, attempt: &dyn Fn() -> Option<NonNull<u8>>) -> Option<NonNull<u8>> {
        attempt().or_else(|| self.shrink_quarantine(0).then(attempt)?)
    }

    /// So do the guards, unless the options insist on them.
    fn obtain(&self, request: Request) -> Option<NonNull<u8>> {
        let Request { size, align, .. } = request;
        let attempt = |guards: Guards| {
            let (blank, total) = (Blank::new()?, guards.around(size)?);
            let base = match request {
                Request { second: true, .. } => Route::slots(true).allocate(&**self.inner, total, align),
                Request { zeroed: true, .. } => self.inner.allocate_zeroed(total, align),
                _ => self.inner.allocate(total, align),
            }?;
            Some(self.enter(blank, base, guards, request))
        };
        let guards = Guards::keeping(align);
        let Some(budget) = self.guard_budget else { return attempt(guards) };
        let affordable = guards.cost(size) <= budget.saturating_sub(self.books.lock().guard_bytes);
        affordable.then(|| attempt(guards)).flatten().or_else(|| attempt(Guards::NONE))
    }

    fn enter(&self, blank: Blank, base: NonNull<u8>, guards: Guards, request: Request) -> NonNull<u8> {
        // Without guards a block is as large as the inner allocator counts it, or it could not fill that up.
        let usable = if guards == Guards::NONE { self.inner.size_of(base.as_ptr()) } else { 0 };
        let block = Block {
            base,
            size: request.size.max(usable),
            guards,
            state: State::Live,
            second: request.second,
            nesting: heap::regions_around(base.as_ptr()) as u8,
            checksum: 0,
            allocated: request.stack,
            freed: StackId::default(),
        };
        // SAFETY: the inner block is live, and not in the books yet.
        unsafe { block.guard() };
        self.books.lock().enter(blank, block);
        block.start()
    }

    /// # Safety
    /// As for [`crate::allocator::Routing::reallocate_via`].
    #[inline(never)]
    pub(super) unsafe fn relend(
        &self,
        start: NonNull<u8>,
        size: usize,
        align: Align,
        stranger: Stranger,
    ) -> Option<NonNull<u8>> {
        let stack = stacks::capture(DEEP);
        let old = match self.claim(start.as_ptr(), stranger, stack) {
            Ok(_) if stranger.route.in_place => return Some(start),
            Ok(old) => old,
            Err(passed) => {
                // SAFETY: the contract is the same.
                return unsafe { passed?.route.reallocate(&**self.inner, start, size, align) };
            }
        };
        let request = Request { size: size.max(1), align, second: old.second, zeroed: false, stack };
        let moved = || {
            let new = self.obtain(request)?;
            // SAFETY: they are two live blocks, each at least this long, and the caller gives the old one up.
            unsafe {
                start.copy_to_nonoverlapping(new, old.size.min(size));
                self.retire(old.base, stack);
            }
            Some(new)
        };
        // SAFETY: the caller gives the block up.
        let resized = || unsafe { self.resize_inner(old.base, request) };
        let should_move = old.size <= ALWAYS_MOVED || size >= old.size + old.size / 2;
        self.within_capacity(size.saturating_sub(old.size), &|| {
            self.making_room(&|| should_move.then(moved).flatten().or_else(resized).or_else(moved))
        })
    }

    /// Has the inner allocator reallocate a live block, which it may do where there is no room for a copy.
    unsafe fn resize_inner(&self, base: NonNull<u8>, request: Request) -> Option<NonNull<u8>> {
        let spare = Blank::new()?;
        let mut books = self.books.lock();
        let guards = books.around(base.as_ptr())?.guards;
        let total = guards.around(request.size).filter(|_| guards.keep(request.align))?;
        // It leaves the books first, since another thread may get its address at once. Its bytes still count.
        let (blank, old) = books.remove(base)?;
        books.promised_bytes += old.size;
        drop(books);

        // SAFETY: the inner block is live, and if this succeeds it is used no more.
        let resized =
            unsafe { Route::slots(old.second).reallocate(&**self.inner, base, total, request.align) };
        let start = resized.map(|base| self.enter(spare, base, guards, request));
        let mut books = self.books.lock();
        books.promised_bytes -= old.size;
        match resized {
            None => books.enter(blank, old),
            Some(new) if new != base => {
                books.remember(blank, Block { state: State::Filled, freed: request.stack, ..old })
            }
            Some(_) => {}
        }
        start
    }
}
