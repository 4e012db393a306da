//! Finds which of two allocators an address belongs to, for a pair or a takeover.
//!
//! One side is the judge: what lies in its territory is its own, and all else is the other side's. The
//! other side is asked only about an address that the judge has given back to a supplier, so it may be foreign.

use core::any::Any;
use core::ptr::{self, NonNull};

use crate::abi::status::{Error, VTH_INDISTINCT};
use crate::allocator::{Align, Allocator, Origin, Stats, is_foreign};
use crate::handle::{Handle, Lease};
use crate::heap::Heap;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    First,
    Second,
}

impl Side {
    #[inline(always)]
    fn other(self) -> Self {
        if self == Self::First { Self::Second } else { Self::First }
    }
}

/// How far an allocator's territory can be relied on.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Territory {
    Unknown,
    /// Somebody else may be given an address that it has freed.
    Borrowed,
    Exclusive,
}

/// Whether the test holds for an allocator, or for any that lies beneath it.
fn anywhere(allocator: &dyn Allocator, test: &dyn Fn(&dyn Allocator) -> bool) -> bool {
    test(allocator) || allocator.origin().sources().any(|source| anywhere(source, test))
}

/// `None` if the other draws on memory that counts as this one's territory.
fn territory(allocator: &dyn Allocator, other: &dyn Allocator) -> Option<Territory> {
    match allocator.origin() {
        Origin::Inner(inner) => territory(inner, other),
        Origin::Either(first, second) => territory(first, other).min(match territory(second, other) {
            // A table that was taken over has blocks that nobody has a record of.
            Some(Territory::Borrowed) if allocator.inherits() => Some(Territory::Unknown),
            known => known,
        }),
        _ if anywhere(other, &|beneath| beneath.address() == allocator.address()) => None,
        Origin::Foreign(_) => Some(Territory::Unknown),
        // A buffer inside its territory leaves only the buffer's side able to judge.
        _ if anywhere(
            other,
            &|beneath| matches!(beneath.origin(), Origin::Buffer(at) if allocator.in_territory(at)),
        ) =>
        {
            Some(Territory::Unknown)
        }
        Origin::Supplier(_) => Some(Territory::Borrowed),
        Origin::System | Origin::Buffer(_) | Origin::Parent(_) => Some(Territory::Exclusive),
    }
}

pub struct Router {
    /// Each side, if it is a heap that could judge. Its fast paths then need no other question.
    heaps: [Option<&'static Heap>; 2],
    sides: [&'static dyn Allocator; 2],
    territories: [Territory; 2],
    judge: Side,
    /// Whether the second side may have blocks that it has no record of.
    pub second_inherits: bool,
    /// They keep the references above alive, which are lent for no longer than `self`.
    _leases: [Lease; 2],
}

impl Router {
    pub fn new(first: Handle, second: Handle, second_inherits: bool) -> Result<Self, Error> {
        let leases = [first.lease(), second.lease()];
        // SAFETY: the leases are kept for as long as these are.
        let sides = leases.each_ref().map(|lease| unsafe { &*ptr::from_ref(lease.erased()) });
        let territories = territory(&first, &second).zip(territory(&second, &first));
        let territories = <[_; 2]>::from(territories.ok_or(Error(VTH_INDISTINCT))?);
        let judge = match territories {
            [Territory::Unknown, Territory::Unknown] => return Err(Error(VTH_INDISTINCT)),
            [Territory::Unknown, Territory::Borrowed] if second_inherits => {
                return Err(Error(VTH_INDISTINCT));
            }
            [first, second] if first >= second => Side::First,
            _ => Side::Second,
        };
        let heaps = [0, 1].map(|side| {
            (sides[side] as &dyn Any).downcast_ref().filter(|_| territories[side] == Territory::Exclusive)
        });
        Ok(Self { heaps, sides, territories, judge, second_inherits, _leases: leases })
    }

    #[inline(always)]
    pub fn heap(&self, side: Side) -> Option<&Heap> {
        self.heaps[side as usize]
    }

    #[inline(always)]
    pub fn side(&self, side: Side) -> &dyn Allocator {
        self.sides[side as usize]
    }

    /// Whether a side is free of foreign allocators, and so gives true sizes.
    pub fn trusts(&self, side: Side) -> bool {
        !is_foreign(self.side(side)) || self.territories[side as usize] != Territory::Unknown
    }

    #[inline(always)]
    fn judge_borrows(&self) -> bool {
        self.territories[self.judge as usize] == Territory::Borrowed
    }

    /// The side to free, resize or measure an address in.
    #[inline(never)]
    pub fn owner(&self, address: *const u8) -> Side {
        let judge = self.side(self.judge);
        self.verdict(if self.judge_borrows() {
            judge.size_of(address) > 0 || judge.in_territory(address) && !self.was_handed_out_again(address)
        } else {
            judge.in_territory(address)
        })
    }

    /// Whether the other side has an address that the judge has freed, as it may if they share a `malloc`.
    /// Its word counts only if it denies owning the router itself, since some allocators claim everything.
    #[cold]
    fn was_handed_out_again(&self, address: *const u8) -> bool {
        let (judge, other) = (self.side(self.judge), self.side(self.judge.other()));
        !judge.owns(address) && !other.owns(ptr::from_ref(self).cast()) && other.owns(address)
    }

    /// [`Router::owner`] with no call, if the judge is a heap.
    #[inline(always)]
    pub fn quick_owner(&self, address: *const u8) -> Option<Side> {
        self.heap(self.judge).map(|heap| self.verdict(heap.in_territory(address)))
    }

    #[inline(always)]
    fn verdict(&self, claimed: bool) -> Side {
        if claimed { self.judge } else { self.judge.other() }
    }

    /// Lets a side make or move a block. Two sides may share a `malloc`, so it may lie where the judge
    /// remembers a freed one.
    #[inline(always)]
    pub fn obtain(
        &self,
        side: Side,
        make: impl FnOnce(&dyn Allocator) -> Option<NonNull<u8>>,
    ) -> Option<NonNull<u8>> {
        if self.judge_borrows() && side != self.judge {
            self.obtain_and_disown(make)
        } else {
            make(self.side(side))
        }
    }

    #[inline(never)]
    fn obtain_and_disown(
        &self,
        make: impl FnOnce(&dyn Allocator) -> Option<NonNull<u8>>,
    ) -> Option<NonNull<u8>> {
        make(self.side(self.judge.other())).inspect(|&block| self.side(self.judge).disown(block))
    }

    pub fn allocate_zeroed(&self, side: Side, size: usize, align: Align) -> Option<NonNull<u8>> {
        self.obtain(side, |allocator| allocator.allocate_zeroed(size, align))
    }

    /// Asks the judge about any address, and then the other side if it may be that one's.
    fn ask<T>(&self, address: *const u8, question: impl Fn(&dyn Allocator) -> Option<T>) -> Option<T> {
        let judge = self.side(self.judge);
        let elsewhere = || self.judge_borrows() || !judge.in_territory(address);
        question(judge).or_else(|| elsewhere().then(|| question(self.side(self.judge.other())))?)
    }

    pub fn block_of(&self, address: *const u8) -> Option<NonNull<u8>> {
        self.ask(address, |allocator| allocator.block_of(address))
    }

    pub fn owns(&self, address: *const u8) -> bool {
        self.ask(address, |allocator| allocator.owns(address).then_some(())).is_some()
    }

    pub fn origin(&self) -> Origin<'_> {
        Origin::Either(self.side(Side::First), self.side(Side::Second))
    }

    /// The sums, but for the largest request, which is that of the side that takes requests.
    pub fn stats(&self, serving: Side) -> Stats {
        let [one, other] = [serving, serving.other()].map(|side| self.side(side).stats());
        let capacity = one.capacity.saturating_add(other.capacity);
        let live_bytes = one.live_bytes.saturating_add(other.live_bytes);
        let available_bytes = one.available_bytes.saturating_add(other.available_bytes);
        Stats {
            capacity,
            live_bytes,
            live_blocks: one.live_blocks.saturating_add(other.live_blocks),
            available_bytes: available_bytes.min(capacity.saturating_sub(live_bytes)),
            largest_request: one.largest_request,
        }
    }
}
