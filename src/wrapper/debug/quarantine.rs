//! Freed blocks that are held back, oldest first, and those that have left lately.
//!
//! Threads are spread over shards, each with a lock and a queue of its own. A shard gathers blocks in a batch.
//! Only a full batch is counted against the limit that all share, and it then pushes out the oldest of any shard.

use core::array;
use core::cell::UnsafeCell;
use core::ptr::NonNull;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use arrayvec::ArrayVec;
use intrusive_collections::{LinkedList, LinkedListLink, UnsafeRef, intrusive_adapter};

use super::block::{Block, State};
use crate::base::records;
use crate::base::sync::{Field, HotGuard, HotLock, VisitLock};
use crate::os;

const SHARDS: usize = 32;
/// So many batches are remembered once they have left, to say more of a late double free.
const REMEMBERED: usize = 256;

#[derive(Default)]
struct Contents {
    blocks: ArrayVec<Block, 64>,
    bytes: usize,
    /// From 1 up, in the order in which batches were queued.
    serial: usize,
}

#[derive(Default)]
struct Node {
    link: LinkedListLink,
    contents: UnsafeCell<Contents>,
}

intrusive_adapter!(ByAge = UnsafeRef<Node>: Node { link => LinkedListLink });

/// Owns a node that is in no queue.
pub struct Batch(NonNull<Node>);

impl Batch {
    fn contents(&mut self) -> &mut Contents {
        // SAFETY: the node is this batch's alone.
        unsafe { &mut *self.0.as_ref().contents.get() }
    }

    pub fn blocks(&mut self) -> &mut [Block] {
        &mut self.contents().blocks
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        // SAFETY: the node came from `records`, and is this batch's alone.
        unsafe { records::free(self.0) }
    }
}

/// Owns its batches.
#[derive(Default)]
struct Queue(LinkedList<ByAge>);

impl Queue {
    fn push(&mut self, batch: Batch) {
        // SAFETY: the node lasts until `pop` has made a batch of it again.
        self.0.push_back(unsafe { UnsafeRef::from_raw(core::mem::ManuallyDrop::new(batch).0.as_ptr()) });
    }

    fn pop(&mut self) -> Option<Batch> {
        NonNull::new(UnsafeRef::into_raw(self.0.pop_front()?)).map(Batch)
    }

    fn iter(&mut self) -> impl Iterator<Item = &mut Contents> {
        // SAFETY: the queue is borrowed exclusively, and gives each node once.
        self.0.iter().map(|node| unsafe { &mut *node.contents.get() })
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        while self.pop().is_some() {}
    }
}

/// What the threads of one shard share. Blocks enter and leave the table of live ones under its lock too.
#[derive(Default)]
pub struct Shard {
    /// Both wrap, since a block may be freed through another shard.
    pub live_blocks: usize,
    pub live_bytes: usize,
    open: Option<Batch>,
    queued: Queue,
    released: Queue,
}

// SAFETY: its batches are its own.
unsafe impl Send for Shard {}

impl Shard {
    /// The blocks that the inner allocator still counts as live, and those that were too large to hold.
    pub fn blocks(&mut self) -> impl Iterator<Item = &mut Block> {
        self.queued.iter().chain(self.open.as_mut().map(Batch::contents)).flat_map(|batch| &mut batch.blocks)
    }
}

#[derive(Default)]
#[repr(align(64))]
struct Slot {
    shard: HotLock<Shard>,
}

/// Written once for each batch, and so kept apart from what each call reads.
#[derive(Default)]
#[repr(align(64))]
struct Totals {
    bytes: AtomicUsize,
    serial: AtomicUsize,
    remembered: AtomicUsize,
    /// The serial of each shard's oldest batch, or 0. Written under that shard's lock.
    oldest: [Field<usize>; SHARDS],
}

pub struct Quarantine {
    limit: usize,
    slots: [Slot; SHARDS],
    totals: Totals,
}

/// What a block costs while it is in quarantine.
fn weight(block: &Block) -> usize {
    if block.state == State::Released { 0 } else { block.extent() + size_of::<Block>() }
}

#[inline(always)]
fn own_shard() -> usize {
    os::thread_id().wrapping_mul(0x9E37_79B9_7F4A_7C15) >> (usize::BITS - SHARDS.ilog2())
}

impl Quarantine {
    #[inline(never)]
    pub fn new(limit: usize) -> Self {
        Self { limit, slots: Default::default(), totals: Totals::default() }
    }

    /// The most that an open batch holds. All of them together get a sixteenth of the limit.
    fn batch_limit(&self) -> usize {
        self.limit / 16 / SHARDS
    }

    /// What the queued batches may hold.
    pub fn queue_limit(&self) -> usize {
        self.limit - self.batch_limit() * SHARDS
    }

    pub fn could_hold(&self, block: &Block) -> bool {
        weight(block) <= self.queue_limit()
    }

    /// The calling thread's shard.
    #[inline(always)]
    pub fn lock(&self) -> HotGuard<'_, Shard> {
        self.slots[own_shard()].shard.lock()
    }

    /// Each shard in turn.
    pub fn shards(&self) -> impl Iterator<Item = HotGuard<'_, Shard>> {
        self.slots.iter().map(|slot| slot.shard.lock())
    }

    /// Every shard at once, so that no block can be made or freed.
    pub fn lock_all(&self) -> [HotGuard<'_, Shard>; SHARDS] {
        array::from_fn(|index| self.slots[index].shard.lock())
    }

    /// Adds a block to the calling thread's shard, which it has locked. Returns whether that filled a batch, or
    /// `None` if there is no memory for one.
    #[inline(always)]
    pub fn push(&self, shard: &mut Shard, block: Block) -> Option<bool> {
        if shard.open.is_none() {
            shard.open = self.empty_batch(shard);
        }
        let batch = shard.open.as_mut()?.contents();
        batch.blocks.push(block);
        batch.bytes += weight(&block);
        let is_full = batch.blocks.is_full() || batch.bytes > self.batch_limit();
        if is_full {
            self.enqueue(own_shard(), shard);
        }
        Some(is_full)
    }

    /// The shard's oldest remembered batch, if enough are remembered, or else a new one.
    #[cold]
    fn empty_batch(&self, shard: &mut Shard) -> Option<Batch> {
        let Some(mut batch) = self.forget(shard, REMEMBERED) else {
            return records::new(Node::default).map(Batch);
        };
        let contents = batch.contents();
        contents.blocks.clear();
        contents.bytes = 0;
        Some(batch)
    }

    fn forget(&self, shard: &mut Shard, beyond: usize) -> Option<Batch> {
        let remembered = &self.totals.remembered;
        (remembered.load(Relaxed) > beyond)
            .then(|| shard.released.pop())?
            .inspect(|_| _ = remembered.fetch_sub(1, Relaxed))
    }

    #[cold]
    fn enqueue(&self, index: usize, shard: &mut Shard) {
        let Some(mut batch) = shard.open.take() else { return };
        let contents = batch.contents();
        contents.serial = self.totals.serial.fetch_add(1, Relaxed) + 1;
        if contents.bytes == 0 {
            return self.remember(shard, batch);
        }
        self.totals.bytes.fetch_add(contents.bytes, Relaxed);
        if self.totals.oldest[index].get() == 0 {
            self.totals.oldest[index].set(contents.serial);
        }
        shard.queued.push(batch);
    }

    /// Queues every open batch.
    pub fn flush(&self) {
        self.shards().enumerate().for_each(|(index, mut shard)| self.enqueue(index, &mut shard));
    }

    /// The serial of the newest batch.
    pub fn newest(&self) -> usize {
        self.totals.serial.load(Relaxed)
    }

    /// Takes out one of the oldest batches, no newer than `newest`, if the queues hold more than `limit` bytes.
    pub fn evict(&self, limit: usize, newest: usize) -> Option<Batch> {
        while self.totals.bytes.load(Relaxed) > limit {
            let age = |index: usize| {
                (newest + 1)
                    .checked_sub(self.totals.oldest[index].get())
                    .filter(|age| (1..=newest).contains(age))
            };
            let (oldest, index) = (0..SHARDS).filter_map(|index| Some((age(index)?, index))).max()?;
            // A thread's own blocks are far cheaper for it to check and release, so they may go a little early.
            let index = if age(own_shard()).is_some_and(|own| own >= oldest - oldest / 4) {
                own_shard()
            } else {
                index
            };
            let mut shard = self.slots[index].shard.lock();
            if let Some(mut batch) = shard.queued.pop() {
                self.totals.oldest[index].set(shard.queued.iter().next().map_or(0, |next| next.serial));
                self.totals.bytes.fetch_sub(batch.contents().bytes, Relaxed);
                return Some(batch);
            }
        }
        None
    }

    /// Keeps a batch whose blocks have been released.
    pub fn remember(&self, shard: &mut Shard, batch: Batch) {
        self.totals.remembered.fetch_add(1, Relaxed);
        drop(self.forget(shard, 2 * REMEMBERED));
        shard.released.push(batch);
    }

    /// The last freed block that started here. Its state is [`State::Released`] unless it is still held.
    pub fn recall(&self, start: *const u8) -> Option<Block> {
        let is_it = |block: &&mut Block| block.start().as_ptr().cast_const() == start;
        let in_shard = |mut shard: HotGuard<Shard>| {
            let recent = shard.blocks().filter(is_it).last().map(|block| (usize::MAX, *block));
            recent.or_else(|| {
                let older = shard.released.iter().filter_map(|batch| {
                    let block = batch.blocks.iter_mut().rfind(is_it)?;
                    Some((batch.serial, Block { state: State::Released, ..*block }))
                });
                older.max_by_key(|&(serial, _)| serial)
            })
        };
        let last = self
            .shards()
            .filter_map(in_shard)
            .max_by_key(|&(serial, block)| (block.state != State::Released, serial));
        last.map(|(_, block)| block)
    }

    /// What its blocks take of the inner allocator.
    pub fn bytes(&self) -> usize {
        let open =
            self.shards().map(|mut shard| shard.open.as_mut().map_or(0, |batch| batch.contents().bytes));
        open.sum::<usize>() + self.totals.bytes.load(Relaxed)
    }

    pub fn visit_locks(&self, visit: VisitLock) {
        self.slots.iter().for_each(|slot| visit(slot.shard.raw()));
    }
}
