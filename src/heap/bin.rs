//! A bin: free blocks that one thread pushes and pops with no lock, and that any thread can still claim.
//!
//! The owner announces a counter's next value, checks it against its limit, does its work, and then stores the
//! value in the counter. To claim a bin, another thread zeroes both limits and issues a heavy fence. Once it then
//! sees that what was announced has been stored, no call is half done and none can begin. Only the owner ever
//! raises a limit again.
//!
//! The counters are also all that the fast paths contribute to the heap's statistics, and their limits bring
//! a thread to the slow path now and then.

use super::block::{Block, Chain, Link};
use crate::base::sync::{self, Field};

/// A counter's step for one block. Pushes are even and pops odd, so an announcement says which it is.
const STEP: u32 = 2;

/// A new one is shut.
#[derive(Default)]
#[repr(C, align(32))]
pub struct Bin {
    head: Field<Link>,
    pub(super) pushes: Field<u32>,
    push_limit: Field<u32>,
    pub(super) pops: Field<u32>,
    pop_limit: Field<u32>,
    announced: Field<u32>,
    pub(super) block_size: Field<u32>,
}

/// For the owner alone.
impl Bin {
    /// Runs `work` unless the limit forbids it, and counts it if it succeeds.
    #[inline(always)]
    fn counted<T>(
        &self,
        counter: &Field<u32>,
        limit: &Field<u32>,
        work: impl FnOnce() -> Option<T>,
    ) -> Option<T> {
        let count = counter.get() + STEP;
        self.announced.publish(count);
        sync::light_fence(); // pairs with the heavy fence that follows `shut`
        if count <= limit.get()
            && let Some(result) = work()
        {
            counter.publish(count); // pairs with `is_at_rest`
            return Some(result);
        }
        core::hint::cold_path();
        self.announced.publish(counter.get());
        None
    }

    #[inline(always)]
    pub fn push(&self, block: Block) -> bool {
        let link = || {
            // A forked child must not see the block before its link.
            self.head.publish(block.link_to(self.head.get()));
            Some(())
        };
        self.counted(&self.pushes, &self.push_limit, link).is_some()
    }

    /// `None` if it is shut or empty, or if its first block was written to.
    #[inline(always)]
    pub fn pop(&self) -> Option<Block> {
        self.counted(&self.pops, &self.pop_limit, || {
            let (block, next) = self.head.get().follow()?;
            next.prefetch();
            self.head.set(next);
            Some(block)
        })
    }

    /// Opens it with these contents and room for so many pushes, under the lock that a claim would hold.
    #[inline]
    pub fn open(&self, contents: Chain, pushes: usize) {
        self.head.set(contents.first);
        self.pops.set(1);
        self.pop_limit.set(u32::MAX);
        self.pushes.publish(contents.count as u32 * STEP);
        self.announced.publish(self.pushes.get());
        self.push_limit.set((contents.count + pushes) as u32 * STEP);
    }

    /// Lets it serve so many more blocks, and returns what [`Bin::pops`] will be by then. Any thread may allow none.
    #[inline]
    pub fn allow_pops(&self, more: usize) -> u32 {
        let last = (self.pops() as usize).saturating_add(more).min((u32::MAX / STEP) as usize) as u32;
        self.pop_limit.set(if more == 0 { 0 } else { last * STEP + 1 });
        last
    }

    /// How many blocks it has served since it was opened.
    #[inline]
    pub fn pops(&self) -> u32 {
        self.pops.get() / STEP
    }

    #[inline]
    pub fn has_no_pop_limit(&self) -> bool {
        self.pop_limit.get() == u32::MAX
    }

    #[inline]
    pub fn set_block_size(&self, size: usize) {
        self.block_size.set(size as u32);
    }

    #[inline(always)]
    pub fn block_size(&self) -> usize {
        self.block_size.get() as usize
    }
}

/// For any thread. What a bin says is meaningless until it has been opened.
impl Bin {
    /// Exact while no call is under way.
    #[inline]
    pub fn len(&self) -> usize {
        (self.pushes.acquire() / STEP).saturating_sub(self.pops.acquire() / STEP) as usize
    }

    /// For the owner, or for a thread that has claimed it.
    #[inline]
    pub fn contents(&self) -> Chain {
        let count = self.len();
        Chain { first: if count == 0 { Link::END } else { self.head.get() }, count }
    }

    #[inline]
    pub fn shut(&self) {
        self.push_limit.set(0);
        self.pop_limit.set(0);
    }

    /// Takes away room for some pushes, as far as it has any.
    #[inline]
    pub fn reduce_room(&self, pushes: usize) {
        self.push_limit.update(|limit| limit.saturating_sub(pushes as u32 * STEP));
    }

    /// Brings the next push to the slow path. It needs no lock, as it only ever lowers the limit.
    pub fn refuse_pushes(&self) {
        self.push_limit.set(0);
    }

    pub fn is_at_rest(&self) -> bool {
        let announced = self.announced.acquire();
        announced == self.pushes.acquire() || announced == self.pops.acquire()
    }

    /// Ends the call of an owner that a `fork` left behind, as if it had pushed nothing or popped a block. The
    /// count is then at most the length of the chain.
    pub fn abandon_call(&self) {
        match self.announced.get() {
            _ if self.is_at_rest() => {}
            pops if pops % STEP == 1 => self.pops.set(pops),
            _ => self.announced.set(self.pushes.get()),
        }
    }
}
