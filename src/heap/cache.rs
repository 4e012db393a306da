//! What one thread keeps for one heap. Only that thread writes to it, but for the shelf and the links.

use core::cell::Cell;
use core::sync::atomic::{Ordering::Release, compiler_fence};

use super::block::Block;
use super::class::{Class, PerClass};
use super::outbox::Outbox;
use super::shelf::Shelf;
use crate::base::sync::Field;

/// Allocations between looks at the clock, for a thread that is nearly idle and for one that is busy.
const FEWEST_UNTIL_TICK: isize = 8;
const MOST_UNTIL_TICK: isize = 512;

/// Free blocks of one class, last in, first out.
///
/// A bin that overflows is emptied, and until its next refill frees go straight to their spans. So a mass of
/// frees leaves no block behind to hold a span, and spans start again in address order.
#[derive(Default)]
#[repr(C, align(16))]
pub struct Bin {
    head: Cell<Option<Block>>,
    /// How many more blocks it takes. Every free counts it down, past zero too, and every allocation up,
    /// so the heap's counters need nothing else from the fast paths.
    room: Field<isize>,
}

impl Bin {
    #[inline(always)]
    pub fn pop(&self) -> Option<Block> {
        let block = self.head.get()?;
        block.prefetch_next();
        self.head.set(block.next());
        self.room.update(|room| room + 1);
        Some(block)
    }

    /// Counts a free, and keeps the block if there is room.
    #[inline(always)]
    pub fn offer(&self, block: Block) -> bool {
        let room = self.room.get() - 1;
        self.room.set(room);
        if room >= 0 {
            block.set_next(self.head.get());
            compiler_fence(Release); // a forked child must not see the block before its link
            self.head.set(Some(block));
        }
        room >= 0
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.head.get().is_none()
    }
}

/// The slow paths' side of a bin's account.
#[derive(Default)]
struct Tally {
    /// Blocks taken from spans less those given back, but for frees that `room` has counted below zero.
    taken: Field<isize>,
    /// The bin's `room` when it is empty.
    level: Field<u32>,
    refills: Field<u32>,
    /// How many blocks it held when it was last drained, if they were in address order.
    drained_in_order: Field<u32>,
    grown: Field<u32>,
}

#[derive(Default)]
#[repr(C, align(64))]
pub struct Links {
    /// Its thread, or 0 while it waits for another. Written under the registry's lock, as are the links.
    pub thread: Field<usize>,
    /// Where its heap's table has a copy of `thread`, if it is the first in its bucket.
    pub copy_of_thread: Field<*mut Field<usize>>,
    pub heap: Field<*mut ()>,
    pub next_in_bucket: Field<Option<&'static Cache>>,
    pub next_in_heap: Field<Option<&'static Cache>>,
    pub previous_registered: Field<Option<&'static Cache>>,
    pub next_registered: Field<Option<&'static Cache>>,
}

#[derive(Default)]
#[repr(C)]
pub struct Cache {
    /// On a line of their own, since other threads read them on the way to their own caches.
    pub links: Links,
    until_tick: Cell<isize>,
    tick_interval: Field<isize>,
    pub bins: PerClass<Bin>,
    last_tick: Field<u64>,
    /// `until_tick` at the last slow free, and how many in a row have found it so.
    slow_frees: Cell<(isize, u32)>,
    tallies: PerClass<Tally>,
    pub outbox: Outbox,
    pub shelf: Shelf,
}

// SAFETY: its cells are used by its thread alone, and it changes thread under the registry's lock.
unsafe impl Sync for Cache {}

impl Cache {
    /// Counts an allocation. There is no background thread, so now and then one must look at the clock.
    #[inline(always)]
    pub fn may_skip_tick(&self) -> bool {
        let left = self.until_tick.get() - 1;
        self.until_tick.set(left);
        left >= 0
    }

    /// Sets the next tick: soon, if time passes between them.
    pub fn ticked(&self, now: u64) {
        let doubled = (2 * self.tick_interval.get()).clamp(FEWEST_UNTIL_TICK, MOST_UNTIL_TICK);
        self.tick_interval.set(if now == self.last_tick.get() { doubled } else { FEWEST_UNTIL_TICK });
        self.until_tick.set(self.tick_interval.get());
        self.last_tick.set(now);
        self.slow_frees.take();
    }

    /// Counts a free that left the fast path, and returns how many have since this thread last allocated.
    /// Memory may be piling up, so the next tick is brought forward.
    pub fn count_slow_free(&self) -> u32 {
        let (tick, streak) = self.slow_frees.get();
        let streak = if tick == self.until_tick.get() { streak.saturating_add(1) } else { 1 };
        self.until_tick.update(|left| left.min(FEWEST_UNTIL_TICK));
        self.slow_frees.set((self.until_tick.get(), streak));
        streak
    }

    pub fn refills(&self, class: Class) -> u32 {
        self.tallies[class].refills.get()
    }

    /// The room to give an empty bin: the `usual`, or up to `most` if that would have held the last wave of
    /// frees. A wave that is longer, or not in address order, is better left to the spans, which sort it.
    #[inline]
    pub fn room_for(&self, class: Class, usual: usize, most: usize) -> usize {
        let (tally, spilled) = (&self.tallies[class], self.bins[class].room.get().min(0).unsigned_abs());
        let orderly = tally.drained_in_order.get() as usize;
        let wave = orderly + spilled;
        if spilled > 0 {
            tally.grown.set(if orderly > 0 && wave <= most { (wave + wave / 4) as u32 } else { 0 });
        }
        usual.max(tally.grown.get() as usize)
    }

    /// Notes how many blocks a bin was drained of, and how many of them lay beside the next.
    pub fn drained(&self, class: Class, blocks: u32, adjacent: u32) {
        self.tallies[class].drained_in_order.set(if adjacent >= blocks - blocks / 8 { blocks } else { 0 });
    }

    /// The most blocks that a bin will hold until its next refill.
    #[inline]
    pub fn level(&self, class: Class) -> usize {
        self.tallies[class].level.get() as usize
    }

    /// Puts all but the first of a chain in an empty bin, and returns that one.
    #[inline]
    pub fn fill(&self, class: Class, first: Block, count: usize, level: usize) -> Block {
        let (bin, tally) = (&self.bins[class], &self.tallies[class]);
        tally.taken.set(self.outstanding(class) + count as isize);
        tally.level.set(level as u32);
        tally.refills.update(|refills| refills.saturating_add(1));
        bin.room.set((level + 1 - count) as isize);
        compiler_fence(Release); // as in `Bin::offer`
        bin.head.set(first.next());
        first
    }

    /// Empties a bin and closes it. The caller gives the chain back to its spans.
    pub fn drain(&self, class: Class) -> Option<Block> {
        let (bin, tally) = (&self.bins[class], &self.tallies[class]);
        let held = tally.level.get() as isize - bin.room.get().max(0);
        tally.taken.update(|taken| taken - held);
        tally.level.set(0);

        bin.room.update(|room| room.min(0));
        let first = bin.head.get();
        bin.head.set(None);
        first
    }

    /// Counts the free of a block that goes to the outbox.
    #[inline]
    pub fn count_sent(&self, class: Class) {
        self.tallies[class].taken.update(|taken| taken - 1);
    }

    /// This thread's share of the blocks that are live or in a bin. Only `fill` raises it.
    pub fn outstanding(&self, class: Class) -> isize {
        self.tallies[class].taken.get() + self.bins[class].room.get().min(0)
    }

    /// This thread's allocations less its frees.
    pub fn live(&self, class: Class) -> isize {
        let tally = &self.tallies[class];
        tally.taken.get() - tally.level.get() as isize + self.bins[class].room.get()
    }
}
