//! Freeing, and the checks that go with it.

use core::ptr::NonNull;

use super::Debug;
use super::block::{Block, Damage, GUARD, Guards, State};
use super::quarantine::Shard;
use crate::abi::status::{Error, VTH_CORRUPT};
use crate::allocator::{Claim, Route};
use crate::base::collections::{list, push};
use crate::base::report::{
    VTH_REPORT_DOUBLE_FREE, VTH_REPORT_FOREIGN_POINTER, VTH_REPORT_IN_USE, VTH_REPORT_INTERIOR_POINTER,
};
use crate::base::stacks::{SHALLOW, StackId};
use crate::{heap, os};

impl Block {
    /// No smaller block has room for a heap's region.
    pub(super) const SMALLEST_HOST: usize = 256 << 10;

    #[inline(always)]
    pub(super) fn hosts_a_region(&self) -> bool {
        self.size >= Self::SMALLEST_HOST
            && heap::has_region_in(self.start().as_ptr(), self.size, self.nesting.into())
    }
}

impl Debug {
    /// # Safety
    /// As for [`crate::allocator::Routing::deallocate_via`].
    #[inline(never)]
    pub(super) unsafe fn free(&self, route: Route, start: *mut u8) {
        if start.is_null() {
            return;
        }
        let stack = self.capture(SHALLOW);
        // SAFETY: the caller gives the block up.
        unsafe {
            match self.checked_block(start) {
                Some(block) => {
                    self.retire(block, stack);
                    self.capacity.refund(block.size);
                }
                None if self.pass_on_or_report(route, start, stack) => route.deallocate(&**self.inner, start),
                None => {}
            }
        }
    }

    /// The live block that starts here and may be freed, once any damage to its guards has been reported.
    #[inline(always)]
    pub(super) fn checked_block(&self, start: *const u8) -> Option<Block> {
        let block = self.table.starting_at(start).filter(|block| !block.hosts_a_region())?;
        // SAFETY: the block is live.
        if self.tool.is_some() || !unsafe { block.is_surely_intact() } {
            self.inspect_live(block);
        }
        Some(block)
    }

    /// [`Block::inspect`], for a block that stays held.
    ///
    /// # Safety
    /// As for that.
    unsafe fn inspect(&self, block: &mut Block) -> Option<Damage> {
        let tool = self.tool.filter(|_| block.state != State::Released);
        tool.inspect(|&tool| block.unpoison(tool));
        // SAFETY: the contract is the same.
        let damage = unsafe { block.inspect() };
        tool.inspect(|&tool| block.poison(tool, block.size));
        damage
    }

    #[inline(never)]
    fn inspect_live(&self, mut block: Block) {
        let shard = self.quarantine.lock();
        // SAFETY: the block is the caller's, and `check` needs this lock to look at it.
        let damage = unsafe { self.inspect(&mut block) };
        drop(shard);
        damage.inspect(|&damage| self.report_damage(block, damage));
    }

    /// For a pointer that [`Debug::checked_block`] did not take. Returns true if it may be a block that the inner
    /// allocator had before, and otherwise reports the call.
    #[cold]
    pub(super) fn pass_on_or_report(&self, route: Route, start: *mut u8, call: StackId) -> bool {
        let guarded =
            || self.table.holding(start.wrapping_add(GUARD)).filter(|block| block.base.as_ptr() <= start);
        let (problem, block) = match self.table.holding(start) {
            Some(block) if block.start().as_ptr() == start => (VTH_REPORT_IN_USE, Some(block)),
            Some(block) => (VTH_REPORT_INTERIOR_POINTER, Some(block)),
            None if let Some(block) = guarded() => (VTH_REPORT_FOREIGN_POINTER, Some(block)),
            None => {
                let was_ours = self.table.has_tombstone(start);
                let freed = was_ours.then(|| self.quarantine.recall(start)).flatten();
                if self.takes_strangers(route) && (!was_ours || self.may_be_reused(route, start, freed)) {
                    return true;
                }
                // An address that the inner allocator has but does not use was most likely freed long ago.
                let is_double = was_ours || self.inner.in_territory(start) && !self.inner.owns(start);
                (if is_double { VTH_REPORT_DOUBLE_FREE } else { VTH_REPORT_FOREIGN_POINTER }, freed)
            }
        };
        self.report_misuse(problem, start, block, call);
        false
    }

    /// Whether the inner allocator may have given somebody else a block where one of ours started.
    fn may_be_reused(&self, route: Route, start: *const u8, freed: Option<Block>) -> bool {
        match freed {
            Some(block) if block.state != State::Released => false,
            // It has just got back a block that began elsewhere, so only its own word puts one here.
            Some(block) if block.guards != Guards::NONE => {
                // libER's `get_block` gives any address back, but it owns none.
                self.inner.owns(start) && self.inner.block_of(start) == NonNull::new(start.cast_mut())
            }
            _ => route.claim(&**self.inner, start) > Claim::Freed,
        }
    }

    /// Takes a block out of the table. Returns false if another thread's free has raced this one.
    #[inline(always)]
    pub(super) fn leave(&self, shard: &mut Shard, block: &Block) -> bool {
        let was_live = self.table.remove(block);
        if was_live {
            shard.live_blocks = shard.live_blocks.wrapping_sub(1);
            shard.live_bytes = shard.live_bytes.wrapping_sub(block.size);
        }
        was_live
    }

    /// Puts a live block in quarantine, or releases it if it is too large for that.
    ///
    /// # Safety
    /// The user has given it up.
    #[inline(always)]
    pub(super) unsafe fn retire(&self, mut block: Block, stack: StackId) {
        block.freed = stack;
        block.state = match self.read_after_free.get() {
            _ if !self.quarantine.could_hold(&block) => State::Released,
            true => State::Summed,
            false => State::Filled,
        };
        let mut shard = self.quarantine.lock();
        if !self.leave(&mut shard, &block) {
            return;
        }
        // SAFETY: the inner block is live, and the user has given it up.
        unsafe {
            self.tool.inspect(|&tool| block.unpoison(tool));
            block.seal();
            self.tool.inspect(|&tool| block.poison(tool, 0));
        }
        let filled_a_batch = self.quarantine.push(&mut shard, block);
        drop(shard);
        self.guard_budget.refund(block.guards.cost(block.size));
        if block.state == State::Released || filled_a_batch.is_none() {
            // SAFETY: the block has left the table, and the quarantine does not hold it.
            unsafe { self.release(&block) };
        }
        // A report may free memory, which must not lead to the next report, and so on down the queue.
        if filled_a_batch == Some(true) && self.reporter.get() != os::thread_id() {
            self.shrink_quarantine(self.quarantine.queue_limit());
        }
    }

    /// # Safety
    /// The inner block is live, and neither in the table nor in the quarantine.
    #[inline(always)]
    pub(super) unsafe fn release(&self, block: &Block) {
        if let Some(tool) = self.tool {
            tool.unpoison(block.base.as_ptr(), block.extent());
            // The inner allocator may pass the memory to another thread in a way that the tool cannot see.
            os::tools::release(self);
        }
        // SAFETY: the contract is the same.
        unsafe {
            if block.second {
                Route::slots(true).deallocate(&**self.inner, block.base.as_ptr());
            } else {
                self.inner.deallocate(block.base.as_ptr());
            }
        }
    }

    pub(super) fn empty_quarantine(&self) {
        self.quarantine.flush();
        self.shrink_quarantine(0);
    }

    /// A block has long left the processor's caches by the time that it leaves the quarantine.
    #[inline(always)]
    fn prefetch(&self, block: &Block) {
        let last = block.extent() - 1;
        (0..last.min(1024))
            .step_by(64)
            .chain([last])
            .for_each(|offset| os::prefetch(block.base.as_ptr().wrapping_add(offset)));
        self.table.prefetch(block);
    }

    /// Checks and releases the oldest blocks, down to `limit` bytes.
    #[inline(never)]
    fn shrink_quarantine(&self, limit: usize) {
        const PREFETCHED: usize = 8;
        let newest = self.quarantine.newest();
        while let Some(mut batch) = self.quarantine.evict(limit, newest) {
            let blocks = batch.blocks();
            blocks.iter().take(PREFETCHED).for_each(|block| self.prefetch(block));
            for (index, block) in
                blocks.iter().enumerate().filter(|(_, block)| block.state != State::Released)
            {
                self.tool.inspect(|&tool| block.unpoison(tool));
                blocks.get(index + PREFETCHED).inspect(|later| self.prefetch(later));
                // SAFETY: the inner block is live, and this thread's alone now.
                let damage = unsafe {
                    let damage = if block.is_surely_intact() { None } else { { *block }.inspect() };
                    self.release(block);
                    damage
                };
                if let Some(damage) = damage {
                    self.reporter.set(os::thread_id());
                    self.report_damage(*block, damage);
                    self.reporter.set(0);
                }
            }
            self.quarantine.remember(&mut self.quarantine.lock(), batch);
        }
    }

    /// Checks every live block and every block in quarantine, and reports each that is damaged.
    pub fn check(&self) -> Result<(), Error> {
        let (mut found, mut result) = (list(), Ok(()));
        let mut inspect = |block: &mut Block| {
            // SAFETY: the block is held, and what is ours of it is written only under one of the locks.
            if let Some(damage) = unsafe { self.inspect(block) } {
                result = Err(Error(VTH_CORRUPT));
                push(&mut found, (*block, damage));
            }
        };
        let mut shards = self.quarantine.lock_all();
        self.table.for_each(&mut |mut block| inspect(&mut block));
        shards.iter_mut().flat_map(|shard| shard.blocks()).for_each(inspect);
        drop(shards);
        found.iter().for_each(|&(block, damage)| self.report_damage(block, damage));
        result
    }
}
