//! Every block that a debug allocator has out, holds in quarantine, or has let go lately.

use core::cell::Cell;
use core::iter;
use core::ptr::NonNull;

use intrusive_collections::{Bound, KeyAdapter, RBTree, RBTreeLink, UnsafeRef, intrusive_adapter};

use super::block::{Block, State};
use crate::base::records;

/// So many released blocks are remembered, to say more of a late double free.
const REMEMBERED: usize = 4096;

struct Record {
    link: RBTreeLink,
    next: Cell<Option<NonNull<Record>>>,
    block: Cell<Block>,
}

intrusive_adapter!(ByBase = UnsafeRef<Record>: Record { link => RBTreeLink });

impl KeyAdapter<'_> for ByBase {
    type Key = usize;

    fn get_key(&self, record: &Record) -> usize {
        record.block.get().base.addr().get()
    }
}

/// A record that is in no list. It is got before a block is, so that entering the block cannot fail.
pub struct Blank(NonNull<core::mem::MaybeUninit<Record>>);

impl Blank {
    pub fn new() -> Option<Self> {
        records::new(core::mem::MaybeUninit::uninit).map(Self)
    }

    fn fill(self, block: Block) -> NonNull<Record> {
        let record = core::mem::ManuallyDrop::new(self).0.cast();
        // SAFETY: the memory is this blank's alone.
        unsafe {
            record.write(Record { link: RBTreeLink::new(), next: Cell::new(None), block: Cell::new(block) })
        };
        record
    }
}

impl Drop for Blank {
    fn drop(&mut self) {
        // SAFETY: it came from `records`, and nothing else points to it.
        unsafe { records::free(self.0) }
    }
}

/// First in, first out. Its records last until they have left it.
#[derive(Default)]
struct Queue {
    oldest: Option<NonNull<Record>>,
    newest: Option<NonNull<Record>>,
    length: usize,
}

impl Queue {
    fn push(&mut self, record: NonNull<Record>) {
        match self.newest.replace(record).filter(|_| self.length > 0) {
            // SAFETY: the record is in the queue.
            Some(last) => unsafe { last.as_ref() }.next.set(Some(record)),
            None => self.oldest = Some(record),
        }
        self.length += 1;
    }

    fn pop(&mut self) -> Option<NonNull<Record>> {
        let record = self.oldest?;
        // SAFETY: the record was in the queue until now.
        self.oldest = unsafe { record.as_ref() }.next.take();
        self.length -= 1;
        Some(record)
    }

    fn blocks(&self) -> impl Iterator<Item = Block> {
        // SAFETY: each record is in the queue, which is borrowed.
        unsafe {
            iter::successors(self.oldest, |record| record.as_ref().next.get())
                .map(|record| record.as_ref().block.get())
        }
    }
}

#[derive(Default)]
pub struct Books {
    /// The blocks that the inner allocator counts as live.
    held: RBTree<ByBase>,
    quarantine: Queue,
    released: Queue,
    pub live_blocks: usize,
    pub live_bytes: usize,
    /// Bytes that calls in flight may add to `live_bytes`.
    pub promised_bytes: usize,
    /// What the guards of live blocks cost.
    pub guard_bytes: usize,
    pub quarantined_bytes: usize,
}

// SAFETY: the pointers lead to records that the books alone own.
unsafe impl Send for Books {}

/// What a block costs while it is in quarantine.
pub fn weight(block: &Block) -> usize {
    block.extent() + size_of::<Record>()
}

impl Books {
    fn count(&mut self, block: &Block, sign: isize) {
        let add = |sum: &mut usize, amount: usize| *sum = sum.wrapping_add_signed(sign * amount as isize);
        if block.state == State::Live {
            add(&mut self.live_blocks, 1);
            add(&mut self.live_bytes, block.size);
            add(&mut self.guard_bytes, block.guards.cost(block.size));
        } else {
            add(&mut self.quarantined_bytes, weight(block));
        }
    }

    /// A block that is not live joins the quarantine.
    pub fn enter(&mut self, blank: Blank, block: Block) {
        let record = blank.fill(block);
        // SAFETY: the record lasts until `remove` has taken it out.
        self.held.insert(unsafe { UnsafeRef::from_raw(record.as_ptr()) });
        self.count(&block, 1);
        if block.state != State::Live {
            self.quarantine.push(record);
        }
    }

    /// Takes out the block with this base, which is not in the quarantine's queue.
    pub fn remove(&mut self, base: NonNull<u8>) -> Option<(Blank, Block)> {
        let record = self.held.find_mut(&base.addr().get()).remove()?;
        let block = record.block.get();
        self.count(&block, -1);
        Some((Blank(NonNull::new(UnsafeRef::into_raw(record))?.cast()), block))
    }

    /// Takes out the oldest block in quarantine, while that holds more than `limit` bytes.
    pub fn evict(&mut self, limit: usize) -> Option<(Blank, Block)> {
        let oldest = (self.quarantined_bytes > limit).then(|| self.quarantine.pop())??;
        // SAFETY: the record is still held.
        self.remove(unsafe { oldest.as_ref() }.block.get().base)
    }

    pub fn remember(&mut self, blank: Blank, block: Block) {
        self.released.push(blank.fill(block));
        self.forget_beyond(REMEMBERED);
    }

    fn forget_beyond(&mut self, length: usize) {
        while self.released.length > length {
            drop(self.released.pop().map(|record| Blank(record.cast())));
        }
    }

    /// The last released block that started here.
    pub fn recall(&self, start: *const u8) -> Option<Block> {
        self.released.blocks().filter(|block| block.start().as_ptr().cast_const() == start).last()
    }

    /// The held block that an address lies in, guards included.
    pub fn around(&self, address: *const u8) -> Option<Block> {
        let block = self.held.upper_bound(Bound::Included(&address.addr())).get()?.block.get();
        (address.addr() - block.base.addr().get() < block.extent()).then_some(block)
    }

    /// The held blocks from an address up. Neither base nor size may be changed, nor whether one is live.
    pub fn from(&self, address: usize) -> impl Iterator<Item = &Cell<Block>> {
        self.held.range(Bound::Included(&address), Bound::<&usize>::Unbounded).map(|record| &record.block)
    }

    pub fn live(&self) -> impl Iterator<Item = Block> {
        self.from(0).map(Cell::get).filter(|block| block.state == State::Live)
    }
}

impl Drop for Books {
    fn drop(&mut self) {
        self.forget_beyond(0);
    }
}
