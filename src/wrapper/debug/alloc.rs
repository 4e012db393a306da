//! Getting blocks from the inner allocator.

use core::ptr::NonNull;

use super::Debug;
use super::block::{Block, Guards, SPACING, State};
use super::quarantine::Shard;
use super::table::Room;
use crate::allocator::{Align, Route};
use crate::base::index::Supplied;
use crate::base::report;
use crate::base::stacks::{DEEP, StackId};
use crate::heap;
use crate::os::tools;

/// A block up to this size moves whenever it is reallocated, so that a stale pointer is caught. A larger
/// one moves when it grows by half, since copying it at every small step would take for ever.
const ALWAYS_MOVED: usize = 64 << 10;

#[derive(Clone, Copy)]
struct Request {
    size: usize,
    align: Align,
    second: bool,
    zeroed: bool,
    stack: StackId,
}

impl Debug {
    #[inline(never)]
    pub(super) fn alloc(&self, size: usize, align: Align, second: bool, zeroed: bool) -> Option<NonNull<u8>> {
        let request =
            Request { size: Supplied::usable(size)?, align, second, zeroed, stack: self.capture(DEEP) };
        self.capacity.spend(request.size, || {
            self.obtain(request).or_else(|| self.retry(&|| self.obtain_out_of_line(request)))
        })
    }

    /// The quarantine gives way before a request fails.
    #[cold]
    fn retry(&self, attempt: &dyn Fn() -> Option<NonNull<u8>>) -> Option<NonNull<u8>> {
        self.empty_quarantine();
        attempt()
    }

    /// So do the guards, unless the options insist on them.
    #[inline(always)]
    fn obtain(&self, request: Request) -> Option<NonNull<u8>> {
        let guards = Guards::keeping(request.align);
        if self.guard_budget.limit().is_none() {
            return self.obtain_with(guards, request);
        }
        self.obtain_out_of_line(request)
    }

    #[inline(never)]
    fn obtain_out_of_line(&self, request: Request) -> Option<NonNull<u8>> {
        let choices = [Guards::keeping(request.align), Guards::NONE];
        choices[..1 + usize::from(self.guard_budget.limit().is_some())].iter().copied().find_map(|guards| {
            self.guard_budget.spend(guards.cost(request.size), || self.obtain_with(guards, request))
        })
    }

    #[inline(always)]
    fn obtain_with(&self, guards: Guards, request: Request) -> Option<NonNull<u8>> {
        let (total, align) = (guards.around(request.size).max(SPACING), request.align);
        let base = match request {
            Request { second: true, .. } => Route::slots(true).allocate(&**self.inner, total, align),
            Request { zeroed: true, .. } if self.tool.is_none() => self.inner.allocate_zeroed(total, align),
            _ => self.inner.allocate(total, align),
        }?;
        if self.tool.is_some() {
            tools::acquire(self); // pairs with `release`
            // SAFETY: the inner block is new.
            unsafe { base.write_bytes(0, if request.zeroed { total } else { 0 }) };
        }
        // SAFETY: the inner block is new.
        let block = unsafe { self.prepare(base, guards, request) };
        if self.enter(&mut self.quarantine.lock(), &block, None).is_none() {
            // SAFETY: nobody has seen the block.
            unsafe { self.release(&block) };
            return None;
        }
        Some(block.start())
    }

    /// Makes a block of an inner one, and writes its guards.
    ///
    /// # Safety
    /// The inner block has room for the request and the guards, and is in no table.
    #[inline(always)]
    unsafe fn prepare(&self, base: NonNull<u8>, guards: Guards, request: Request) -> Block {
        // Without guards a block is as large as the inner allocator counts it, or it could not fill that up.
        let usable = if guards == Guards::NONE { self.inner.size_of(base.as_ptr()) } else { 0 };
        let size = request.size.max(usable);
        // SAFETY: the inner block is at least this long, and no other thread knows of it.
        unsafe {
            let block = Block {
                base,
                size,
                guards,
                state: State::Live,
                second: request.second,
                nesting: if size < Block::SMALLEST_HOST {
                    0
                } else {
                    heap::regions_around(base.as_ptr()) as u8
                },
                checksum: 0,
                allocated: request.stack,
                freed: StackId::default(),
            };
            block.guard();
            self.tool.inspect(|&tool| block.poison(tool, request.size));
            block
        }
    }

    #[inline(always)]
    fn enter(&self, shard: &mut Shard, block: &Block, room: Option<&Room>) -> Option<()> {
        self.table.insert(block, room)?;
        shard.live_blocks = shard.live_blocks.wrapping_add(1);
        shard.live_bytes = shard.live_bytes.wrapping_add(block.size);
        Some(())
    }

    /// # Safety
    /// As for [`crate::allocator::Routing::reallocate_via`].
    #[inline(never)]
    pub(super) unsafe fn realloc(
        &self,
        route: Route,
        start: NonNull<u8>,
        size: usize,
        align: Align,
    ) -> Option<NonNull<u8>> {
        let stack = self.capture(DEEP);
        let Some(old) = self.checked_block(start.as_ptr()) else {
            let is_inners = self.pass_on_or_report(route, start.as_ptr(), stack);
            // SAFETY: the contract is the same.
            return is_inners.then(|| unsafe { route.reallocate(&**self.inner, start, size, align) })?;
        };
        if route.in_place {
            return Some(start);
        }
        let request =
            Request { size: Supplied::usable(size)?, align, second: old.second, zeroed: false, stack };
        let moved = || {
            let new = self.obtain_out_of_line(request)?;
            // SAFETY: they are two live blocks, each at least this long, and the caller gives the old one up.
            unsafe {
                start.copy_to_nonoverlapping(new, old.size.min(size));
                self.retire(old, stack);
            }
            Some(new)
        };
        // SAFETY: the caller gives the block up.
        let resized = || unsafe { self.resize_inner(old, request) };
        let should_move = old.size <= ALWAYS_MOVED || self.tool.is_some() || size >= old.size + old.size / 2;
        let ways: [&dyn Fn() -> _; 2] = if should_move { [&moved, &resized] } else { [&resized, &moved] };
        let attempt = || ways.iter().find_map(|way| way());
        let new = self
            .capacity
            .spend(request.size.saturating_sub(old.size), || attempt().or_else(|| self.retry(&attempt)))?;
        self.capacity.refund(old.size.saturating_sub(request.size));
        Some(new)
    }

    /// Has the inner allocator reallocate a live block, which it may do where there is no room for a copy.
    ///
    /// # Safety
    /// If this succeeds, the caller uses the old block no more.
    unsafe fn resize_inner(&self, old: Block, request: Request) -> Option<NonNull<u8>> {
        let (guards, room) = (old.guards, self.spare_room()?);
        let [old_cost, cost] = [old.size, request.size].map(|size| guards.cost(size));
        let (base, total) = (old.base, guards.around(request.size).max(SPACING));
        let new = self.guard_budget.spend(cost.saturating_sub(old_cost), || {
            // It leaves the table first, since another thread may get its address at once.
            (guards.keep(request.align) && self.leave(&mut self.quarantine.lock(), &old)).then_some(())?;
            // SAFETY: the inner block is live, and if this succeeds it is used no more.
            let new = unsafe {
                self.tool.inspect(|tool| tool.unpoison(base.as_ptr(), old.extent()));
                let resized = Route::slots(old.second).reallocate(&**self.inner, base, total, request.align);
                self.tool.filter(|_| resized.is_none()).inspect(|&tool| old.poison(tool, old.size));
                resized.map(|base| self.prepare(base, guards, request))
            };
            let mut shard = self.quarantine.lock();
            if self.enter(&mut shard, &new.unwrap_or(old), Some(&room)).is_none() {
                report::abort(&"a wrapped allocator returned an impossible address");
            }
            if new?.start() != old.start() {
                self.quarantine
                    .push(&mut shard, Block { state: State::Released, freed: request.stack, ..old });
            }
            new
        });
        self.room.lock().swap(&room);
        new.inspect(|_| self.guard_budget.refund(old_cost.saturating_sub(cost))).map(|new| new.start())
    }

    /// The room that is kept between reallocations, or more if another thread has it.
    fn spare_room(&self) -> Option<Room> {
        let room = Room::default();
        self.room.lock().swap(&room);
        room.fill().map(|()| room)
    }
}
