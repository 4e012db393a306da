//! From an address to the block that starts there or holds it, in constant time and with no locked
//! instruction.
//!
//! Blocks are sorted into tiers by size. A tier cuts the address space into granules, so that at most one of
//! its blocks starts in each, and none is longer than 64 of them. A block is then one entry, which only its
//! holder writes, and an interior address lies at most 64 entries past it. A freed block leaves a tombstone,
//! which keeps its size.

mod radix;

use core::ptr::{self, NonNull};

use crate::base::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::base::sync::atomic::{AtomicU16, AtomicUsize};
use crate::os;
pub use radix::{Radix, Reserve};

const REACH: usize = 64;
/// The alignment of every block.
const SMALL_GRANULE: usize = 16;
const LARGEST_SMALL: usize = REACH * SMALL_GRANULE;
const LARGE_TIERS: u32 = 6;
/// Neither system gives out a higher address unless asked to.
const ADDRESS_LIMIT: usize = 1 << 47;

/// A block as its supplier knows it.
#[derive(Clone, Copy)]
pub struct Supplied {
    /// Aligned to at least 16.
    pub start: NonNull<u8>,
    /// From 1 to [`Supplied::LARGEST`].
    pub size: usize,
    /// Whatever its supplier needs in order to free it.
    pub tag: u8,
}

impl Supplied {
    pub const LARGEST: usize = LARGEST_SMALL * REACH.pow(LARGE_TIERS);
    pub const LARGEST_TAG: u8 = 31;

    /// The size to record for a request, if it is not absurd.
    #[inline(always)]
    pub fn usable(size: usize) -> Option<usize> {
        (size <= Self::LARGEST).then_some(size.max(1))
    }

    #[inline(always)]
    fn at(address: usize, size: usize, tag: u8) -> Option<Self> {
        Some(Self { start: NonNull::new(ptr::with_exposed_provenance_mut(address))?, size, tag })
    }

    #[inline(always)]
    fn address(self) -> usize {
        self.start.addr().get()
    }

    /// The low bits of its entry.
    #[inline(always)]
    fn state(self) -> usize {
        usize::from(self.tag) << 1 | LIVE
    }
}

const LIVE: usize = 1;
const TOMBSTONE: usize = 2;
const STATE_BITS: u32 = 6;

#[inline(always)]
fn live_tag(entry: usize) -> Option<u8> {
    (entry & LIVE != 0).then_some((entry >> 1) as u8 & Supplied::LARGEST_TAG)
}

/// A block of the first tier: its size less one, and its state. The key gives its address.
struct Small(AtomicU16);

impl Small {
    #[inline(always)]
    fn block(&self, key: usize) -> Option<Supplied> {
        let entry = usize::from(self.0.load(Relaxed));
        Supplied::at(key * SMALL_GRANULE, (entry >> STATE_BITS) + 1, live_tag(entry)?)
    }

    #[inline(always)]
    fn set(&self, block: Supplied) {
        self.0.store(((block.size - 1) << STATE_BITS | block.state()) as u16, Relaxed);
    }
}

/// A block of any other tier.
struct Large {
    /// Its address, and its state.
    head: AtomicUsize,
    size: AtomicUsize,
}

impl Large {
    /// Tiers count from 0, and share one array.
    #[inline(always)]
    fn key(tier: u32, address: usize) -> usize {
        tier as usize * (ADDRESS_LIMIT / LARGEST_SMALL)
            + (address >> (LARGEST_SMALL.ilog2() + tier * REACH.ilog2()))
    }

    #[inline(always)]
    fn key_of(block: Supplied) -> usize {
        Self::key(((block.size - 1) / LARGEST_SMALL).ilog2() / REACH.ilog2(), block.address())
    }

    fn tombstone(address: usize) -> usize {
        address << STATE_BITS | TOMBSTONE
    }

    #[inline(always)]
    fn block(&self) -> Option<Supplied> {
        // Both loads pair with `set`. If the size is a later block's, the head has changed too.
        let head = self.head.load(Acquire);
        let tag = live_tag(head)?;
        Supplied::at(head >> STATE_BITS, self.size.load(Acquire), tag)
            .filter(|_| self.head.load(Relaxed) == head)
    }

    #[inline(always)]
    fn set(&self, block: Supplied) {
        self.size.store(block.size, Release);
        self.head.store(block.address() << STATE_BITS | block.state(), Release);
    }
}

pub struct Index {
    small: Radix<Small>,
    large: Radix<Large>,
}

impl Index {
    pub fn new() -> Option<Self> {
        // SAFETY: both kinds of entry are atomic integers.
        unsafe { Some(Self { small: Radix::new()?, large: Radix::new()? }) }
    }

    #[inline(always)]
    fn small_at(&self, address: usize) -> Option<&Small> {
        self.small.get(address / SMALL_GRANULE).filter(|_| address.is_multiple_of(SMALL_GRANULE))
    }

    /// The key of an address in each of the other tiers.
    #[inline(always)]
    fn large_keys(address: usize) -> impl Iterator<Item = usize> {
        (0..if address < ADDRESS_LIMIT { LARGE_TIERS } else { 0 }).map(move |tier| Large::key(tier, address))
    }

    #[inline(always)]
    fn large_at(&self, address: usize) -> impl Iterator<Item = &Large> {
        Self::large_keys(address).filter_map(|key| self.large.get(key))
    }

    /// Records a small block if that needs no new memory.
    #[inline(always)]
    pub fn insert_small(&self, block: Supplied) -> Option<()> {
        let key =
            (block.size <= LARGEST_SMALL).then_some(block.start.expose_provenance().get() / SMALL_GRANULE)?;
        self.small.get(key).map(|entry| entry.set(block))
    }

    /// Records any block. With a full reserve, only an impossible address makes it fail.
    #[inline]
    pub fn insert(&self, block: Supplied, reserve: &Reserve) -> Option<()> {
        match block.start.expose_provenance().get() {
            ADDRESS_LIMIT.. => return None,
            address if block.size <= LARGEST_SMALL => {
                self.small.get_or_make(address / SMALL_GRANULE, reserve)?.set(block)
            }
            _ => self.large.get_or_make(Large::key_of(block), reserve)?.set(block),
        }
        Some(())
    }

    /// Replaces the live small block that starts here with a tombstone.
    #[inline(always)]
    pub fn remove_small(&self, address: usize) -> Option<Supplied> {
        let entry = self.small_at(address)?;
        let block = entry.block(address / SMALL_GRANULE)?;
        entry.0.store(((block.size - 1) << STATE_BITS | TOMBSTONE) as u16, Relaxed);
        Some(block)
    }

    #[inline(always)]
    fn live_large(&self, address: usize) -> Option<(&Large, Supplied)> {
        self.large_at(address)
            .find_map(|entry| Some((entry, entry.block().filter(|block| block.address() == address)?)))
    }

    /// As [`Index::remove_small`], for any block.
    #[inline]
    pub fn remove(&self, address: usize) -> Option<Supplied> {
        self.remove_small(address).or_else(|| {
            let (entry, block) = self.live_large(address)?;
            entry.head.store(Large::tombstone(address), Relaxed);
            Some(block)
        })
    }

    /// Brings the entry of a small block that starts here into the processor's cache.
    #[inline(always)]
    pub fn prefetch(&self, address: usize) {
        self.small_at(address).inspect(|&entry| os::prefetch(entry));
    }

    #[inline(always)]
    pub fn starting_at(&self, address: usize) -> Option<Supplied> {
        let small = self.small_at(address).and_then(|entry| entry.block(address / SMALL_GRANULE));
        small.or_else(|| Some(self.live_large(address)?.1))
    }

    pub fn holding(&self, address: usize) -> Option<Supplied> {
        // Blocks do not overlap, so in each tier only the nearest one below can hold the address.
        let holds = |block: &Supplied| address - block.address() < block.size;
        let below = |_, entry: &Large| entry.block().filter(|block| block.address() <= address);
        let small = self.small.find_back(address / SMALL_GRANULE, REACH, |key, entry| entry.block(key));
        small.filter(holds).or_else(|| {
            Self::large_keys(address).find_map(|key| self.large.find_back(key, REACH, below).filter(holds))
        })
    }

    /// The size of a block that started here and was freed, if no other has taken its entry.
    pub fn tombstone(&self, address: usize) -> Option<usize> {
        let small = self.small_at(address).map(|entry| usize::from(entry.0.load(Relaxed)));
        let small = small.filter(|entry| entry % (1 << STATE_BITS) == TOMBSTONE);
        small.map(|entry| (entry >> STATE_BITS) + 1).or_else(|| {
            let entry =
                self.large_at(address).find(|it| it.head.load(Acquire) == Large::tombstone(address))?;
            Some(entry.size.load(Relaxed))
        })
    }

    #[inline(never)]
    pub fn for_each(&self, visit: &mut dyn FnMut(Supplied)) {
        self.small.for_each(|key, entry| entry.block(key).into_iter().for_each(&mut *visit));
        self.large.for_each(|_, entry| entry.block().into_iter().for_each(&mut *visit));
    }
}
