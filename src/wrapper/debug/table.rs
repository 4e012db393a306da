//! The live blocks, by address. Only a block's holder writes its entries, so looking one up takes no lock.

use core::ptr::NonNull;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use super::block::{Block, Guards, SPACING, State};
use crate::base::index::{Index, Radix, Reserve, Supplied};
use crate::base::stacks::StackId;
use crate::os;

pub struct BlockTable {
    /// Each block's start and size, with its guards for a tag. A freed one leaves a tombstone.
    index: Index,
    /// By inner block, from the lowest bit: its stack, whether it came through the second slots, and its nesting.
    details: Radix<AtomicU32>,
}

/// Memory that lets one insertion succeed, wherever the block lies.
#[derive(Default)]
pub struct Room([Reserve; 2]);

impl Room {
    pub fn fill(&self) -> Option<()> {
        self.0.iter().try_for_each(Reserve::fill)
    }

    pub fn swap(&self, other: &Self) {
        self.0.iter().zip(&other.0).for_each(|(ours, theirs)| ours.swap(theirs));
    }
}

/// Where a block's details are. Its start will not do: that may lie close before a block that has no guards.
#[inline(always)]
fn key_of(base: NonNull<u8>) -> usize {
    base.addr().get() / SPACING
}

impl BlockTable {
    pub fn new() -> Option<Self> {
        // SAFETY: an entry is an atomic integer.
        Some(Self { index: Index::new()?, details: unsafe { Radix::new() }? })
    }

    /// Fails only for want of memory, and then changes nothing.
    #[inline(always)]
    pub fn insert(&self, block: &Block, room: Option<&Room>) -> Option<()> {
        let (key, entry) =
            (key_of(block.base), Supplied { start: block.start(), size: block.size, tag: block.guards.0 });
        let details = (u32::from(block.nesting) << 1 | u32::from(block.second)) << StackId::BITS
            | block.allocated.bits();
        let in_place = self.details.get(key).and_then(|slot| {
            slot.store(details, Relaxed);
            self.index.insert_small(entry)
        });
        in_place.or_else(|| self.insert_slow(entry, key, details, room))
    }

    #[inline(never)]
    fn insert_slow(&self, entry: Supplied, key: usize, details: u32, room: Option<&Room>) -> Option<()> {
        let none = Room::default();
        let Room([one, other]) = room.unwrap_or(&none);
        self.details.get_or_make(key, one)?.store(details, Relaxed);
        self.index.insert(entry, other)
    }

    /// For a block that is about to be released, whose address the next one may well get.
    #[inline(always)]
    pub fn prefetch(&self, block: &Block) {
        self.index.prefetch(block.start().addr().get());
        self.details.get(key_of(block.base)).inspect(|&entry| os::prefetch(entry));
    }

    /// Returns whether it was there, which it is not if another thread's free has raced this one.
    #[inline(always)]
    pub fn remove(&self, block: &Block) -> bool {
        let start = block.start().addr().get();
        self.index.remove_small(start).is_some() || self.index.remove(start).is_some()
    }

    #[inline(always)]
    fn complete(&self, Supplied { start, size, tag }: Supplied) -> Block {
        // SAFETY: the guard in front is part of the same inner block.
        let base = unsafe { start.sub(Guards(tag).front()) };
        let details = self.details.get(key_of(base)).map_or(0, |entry| entry.load(Relaxed));
        Block {
            base,
            size,
            guards: Guards(tag),
            state: State::Live,
            second: details >> StackId::BITS & 1 != 0,
            nesting: (details >> StackId::BITS >> 1) as u8,
            checksum: 0,
            allocated: StackId::from_bits(details),
            freed: StackId::default(),
        }
    }

    #[inline(always)]
    pub fn starting_at(&self, address: *const u8) -> Option<Block> {
        self.index.starting_at(address.addr()).map(|block| self.complete(block))
    }

    pub fn holding(&self, address: *const u8) -> Option<Block> {
        self.index.holding(address.addr()).map(|block| self.complete(block))
    }

    /// Whether a block that is now freed once started here.
    pub fn has_tombstone(&self, address: *const u8) -> bool {
        self.index.tombstone(address.addr()).is_some()
    }

    pub fn for_each(&self, visit: &mut dyn FnMut(Block)) {
        self.index.for_each(&mut |block| visit(self.complete(block)));
    }
}

#[test]
fn a_small_block_keeps_its_stack_beside_one_without_guards() {
    #[repr(align(64))]
    struct Memory([u8; 256]);
    let (table, memory) = (BlockTable::new().unwrap(), &mut Memory([0; _]));
    let (memory, guards) = (memory.0.as_mut_ptr(), Guards::keeping(crate::allocator::Align::MIN));
    let blocks = [(32, guards, 1), (32 + guards.around(16), Guards::NONE, 2)].map(|(at, guards, stack)| {
        let start = NonNull::new(memory.wrapping_add(at + guards.front())).unwrap();
        let block = table.complete(Supplied { start, size: 16, tag: guards.0 });
        table.insert(&Block { allocated: StackId::from_bits(stack), ..block }, None).unwrap();
        start
    });
    assert_eq!(blocks.map(|start| table.starting_at(start.as_ptr()).unwrap().allocated.bits()), [1, 2]);
}
