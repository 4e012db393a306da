//! A pair or a takeover: two allocators as one. It owns no blocks, and only decides where each call goes.
//!
//! One side is the judge: what lies in its territory is its own, and all else is the other side's. The
//! other side is asked only about an address that the judge has given back to a supplier, so it may be foreign.

mod territory;

use core::any::Any;
use core::iter;
use core::ptr::{self, NonNull};

use crate::abi::status::{Error, VTH_INDISTINCT, VTH_WRONG_KIND};
use crate::adapter::DlAdapter;
use crate::allocator::{
    Align, Allocator, Claim, Origin, Route, Routing, Stats, by_default_route, inherits, is_foreign,
};
use crate::base::sync::Field;
use crate::handle::{Handle, Lease};
use crate::heap::{self, Heap};
use territory::Territory;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Join {
    /// The `*2` slots allocate from the second side.
    Pair,
    /// The first side steps in for the second, which is already in use, and can step out again.
    Takeover,
}

/// Its references last as long as its lease, and are lent for no longer.
struct Side {
    allocator: &'static dyn Allocator,
    /// The same, if routes are passed on to it. A pair calls the first set of slots of each side.
    routing: Option<&'static dyn Routing>,
    /// Whether it is the allocator that was taken over.
    is_previous: bool,
    territory: Territory,
    _lease: Lease,
}

impl Side {
    fn new(join: Join, handle: Handle, other: Handle, is_second: bool) -> Result<Self, Error> {
        // SAFETY: the lease forbids destroying the allocator while this side exists.
        let allocator: &'static dyn Allocator = unsafe { &*ptr::from_ref(&*handle) };
        let territory = Territory::of(allocator, &*other).ok_or(Error(VTH_INDISTINCT))?;
        Ok(Self {
            allocator,
            routing: allocator.routing().filter(|_| join == Join::Takeover),
            is_previous: join == Join::Takeover && is_second,
            territory,
            _lease: handle.lease(),
        })
    }

    #[inline(always)]
    fn onward(&self, route: Route) -> Route {
        Route { inherited: self.is_previous, ..route }
    }

    #[inline(always)]
    fn allocate(&self, route: Route, size: usize, align: Align) -> Option<NonNull<u8>> {
        match self.routing.filter(|_| route.second) {
            Some(routing) => routing.allocate_via(route, size, align),
            None => self.allocator.allocate(size, align),
        }
    }

    /// # Safety
    /// As for [`Allocator::reallocate`], and the block is not the other side's.
    #[inline(always)]
    unsafe fn reallocate(
        &self,
        route: Route,
        block: NonNull<u8>,
        size: usize,
        align: Align,
    ) -> Option<NonNull<u8>> {
        // SAFETY: the contract is the same.
        unsafe {
            match self.routing {
                Some(routing) => routing.reallocate_via(self.onward(route), block, size, align),
                None => {
                    let route = Route { in_place: route.in_place, ..Route::default() };
                    route.reallocate(self.allocator, block, size, align)
                }
            }
        }
    }

    /// # Safety
    /// As for [`Allocator::deallocate`], and the block is not the other side's.
    #[inline(always)]
    unsafe fn deallocate(&self, route: Route, block: *mut u8) {
        // SAFETY: the contract is the same.
        unsafe {
            match self.routing {
                Some(routing) => routing.deallocate_via(self.onward(route), block),
                None => self.allocator.deallocate(block),
            }
        }
    }

    fn claim(&self, inherited: bool, address: *const u8) -> Claim {
        Route { inherited: inherited || self.is_previous, ..Route::default() }.claim(self.allocator, address)
    }

    fn downcast<A: Allocator>(&self) -> Option<&'static A> {
        (self.allocator as &dyn Any).downcast_ref()
    }

    /// Whether its sizes are true, so that a block can be copied by them. A foreign `msize` may not be.
    fn knows_sizes(&self) -> bool {
        self.territory != Territory::Unknown || !is_foreign(self.allocator)
    }
}

/// Which side makes the blocks of one set of slots. Only retiring changes it. A call that misses the change
/// makes one more block of the first side, which is routed as any other.
#[derive(Default)]
struct Maker {
    is_second: Field<bool>,
    /// That side, if it is a heap that could judge. Its fast paths then need no other question.
    heap: Field<Option<&'static Heap>>,
    /// That side, if it is a wrapped DLAllocator beside a heap, and is called through its first set of slots.
    foreign: Field<Option<&'static DlAdapter>>,
}

pub struct Router {
    makers: [Maker; 2],
    sides: [Side; 2],
    second_judges: bool,
    join: Join,
}

impl Router {
    pub fn new(join: Join, first: Handle, second: Handle) -> Result<Self, Error> {
        let sides = [Side::new(join, first, second, false)?, Side::new(join, second, first, true)?];
        let second_judges = match sides.each_ref().map(|side| side.territory) {
            [Territory::Unknown, Territory::Unknown] => return Err(Error(VTH_INDISTINCT)),
            [Territory::Unknown, Territory::Borrowed] if join == Join::Takeover => {
                return Err(Error(VTH_INDISTINCT));
            }
            [first, second] => second > first,
        };
        let router = Self { makers: Default::default(), sides, second_judges, join };
        router.set_makers([false, join == Join::Pair]);
        Ok(router)
    }

    fn set_makers(&self, is_second: [bool; 2]) {
        for (slots, (maker, is_second)) in iter::zip(&self.makers, is_second).enumerate() {
            let (side, other) = (self.side(is_second), self.side(!is_second));
            let is_direct = other.downcast::<Heap>().is_some() && (slots == 0 || self.join == Join::Pair);
            maker.is_second.set(is_second);
            maker.heap.set(side.downcast().filter(|_| side.territory == Territory::Exclusive));
            maker.foreign.set(side.downcast().filter(|_| is_direct));
        }
    }

    /// From now on a takeover's new blocks come from the previous allocator.
    pub fn retire(&self) -> Result<(), Error> {
        (self.join == Join::Takeover).then_some(()).ok_or(Error(VTH_WRONG_KIND))?;
        self.set_makers([true; 2]);
        Ok(())
    }

    #[inline(always)]
    fn side(&self, second: bool) -> &Side {
        &self.sides[usize::from(second)]
    }

    #[inline(always)]
    fn maker(&self, route: Route) -> &Side {
        self.side(self.makers[usize::from(route.second)].is_second.get())
    }

    /// The judge, and the other side.
    #[inline(always)]
    fn court(&self) -> (&Side, &Side) {
        (self.side(self.second_judges), self.side(!self.second_judges))
    }

    /// The side to free, resize or measure an address in. Two sides may share a `malloc`, so an address that
    /// the judge has freed is a double free only if one of them can prove that the other has no block there.
    fn owner(&self, address: *const u8) -> &Side {
        let (judge, other) = self.court();
        let is_judges = match judge.territory {
            Territory::Exclusive => judge.allocator.in_territory(address),
            _ => match judge.claim(false, address) {
                Claim::Freed => match other.claim(false, address) {
                    Claim::None | Claim::Freed => true,
                    Claim::Possible => judge.claim(true, address) == Claim::Freed,
                    Claim::Certain => false,
                },
                claim => claim != Claim::None,
            },
        };
        if is_judges { judge } else { other }
    }

    /// Asks the judge about any address, and then the other side if it may be that one's.
    fn ask<T>(&self, address: *const u8, question: impl Fn(&dyn Allocator) -> Option<T>) -> Option<T> {
        let (judge, other) = self.court();
        let elsewhere = || judge.territory == Territory::Borrowed || !judge.allocator.in_territory(address);
        question(judge.allocator).or_else(|| elsewhere().then(|| question(other.allocator))?)
    }

    /// `extern "C"` cannot unwind, which lets the fast path jump here.
    ///
    /// # Safety
    /// As for [`Allocator::deallocate`].
    #[inline(never)]
    unsafe extern "C" fn deallocate_slow(&self, block: *mut u8, second: bool) {
        // SAFETY: the caller gives the block up, and this is its side.
        unsafe { self.owner(block).deallocate(Route::slots(second), block) }
    }

    /// Reallocates a block of a retired takeover's first side, in the previous allocator if that has room.
    ///
    /// # Safety
    /// As for [`Side::reallocate`].
    #[inline(never)]
    unsafe fn hand_back(
        &self,
        route: Route,
        block: NonNull<u8>,
        size: usize,
        align: Align,
    ) -> Option<NonNull<u8>> {
        let [ours, previous] = &self.sides;
        // Without its size a block cannot be copied: it is inherited, or no block at all.
        let old_size = ours.allocator.size_of(block.as_ptr());
        // SAFETY: the caller gives the block up, and it is read only once it has proved to be live.
        unsafe {
            if old_size > 0 {
                // Checked first, since an arena could not take the new block back.
                ours.reallocate(Route { in_place: true, ..route }, block, old_size, Align::MIN)?;
                if let Some(new) = previous.allocate(route, size, align) {
                    block.copy_to_nonoverlapping(new, size.min(old_size));
                    ours.deallocate(route, block.as_ptr());
                    return Some(new);
                }
            }
            ours.reallocate(route, block, size, align)
        }
    }
}

// SAFETY: each block is made by one of the two sides, and goes back to that one.
unsafe impl Routing for Router {
    #[inline(always)]
    fn allocate_via(&self, route: Route, size: usize, align: Align) -> Option<NonNull<u8>> {
        let maker = &self.makers[usize::from(route.second)];
        if let Some(heap) = maker.heap.get() {
            heap.allocate(size, align)
        } else if let Some(foreign) = maker.foreign.get() {
            foreign.allocate(size, align)
        } else {
            self.maker(route).allocate(route, size, align)
        }
    }

    #[inline(never)]
    unsafe fn reallocate_via(
        &self,
        route: Route,
        block: NonNull<u8>,
        size: usize,
        align: Align,
    ) -> Option<NonNull<u8>> {
        let owner = self.owner(block.as_ptr());
        let is_draining = self.maker(route).is_previous && !owner.is_previous;
        // SAFETY: the caller gives the block up, and this is its side.
        unsafe {
            if is_draining && !route.in_place && owner.knows_sizes() {
                self.hand_back(route, block, size, align)
            } else {
                owner.reallocate(route, block, size, align)
            }
        }
    }

    /// A block most likely belongs to the side that makes them.
    #[inline(always)]
    unsafe fn deallocate_via(&self, route: Route, block: *mut u8) {
        let maker = &self.makers[usize::from(route.second)];
        // SAFETY: the caller gives the block up. Beside a heap, what is in no heap's memory is the foreign side's.
        unsafe {
            if let Some(heap) = maker.heap.get() {
                heap.deallocate_or(block, |block| self.deallocate_slow(block, route.second));
            } else if let Some(foreign) = maker.foreign.get().filter(|_| !heap::is_heap_memory(block)) {
                foreign.deallocate(block);
            } else {
                self.deallocate_slow(block, route.second);
            }
        }
    }

    fn claim_via(&self, route: Route, address: *const u8) -> Claim {
        self.owner(address).claim(route.inherited, address)
    }

    fn inherits(&self) -> bool {
        self.join == Join::Takeover || self.origin().sources().any(inherits)
    }
}

// SAFETY: as above.
unsafe impl Allocator for Router {
    by_default_route!();

    fn allocate_zeroed(&self, size: usize, align: Align) -> Option<NonNull<u8>> {
        self.maker(Route::default()).allocator.allocate_zeroed(size, align)
    }

    #[inline(never)]
    fn size_of(&self, block: *const u8) -> usize {
        self.owner(block).allocator.size_of(block)
    }

    fn block_of(&self, address: *const u8) -> Option<NonNull<u8>> {
        self.ask(address, |allocator| allocator.block_of(address))
    }

    fn owns(&self, address: *const u8) -> bool {
        self.ask(address, |allocator| allocator.owns(address).then_some(())).is_some()
    }

    fn in_territory(&self, address: *const u8) -> bool {
        self.origin().sources().any(|side| side.in_territory(address))
    }

    fn origin(&self) -> Origin<'_> {
        Origin::Either(self.sides[0].allocator, self.sides[1].allocator)
    }

    /// The sums, but for the largest request, which is that of the side that takes requests.
    fn stats(&self) -> Stats {
        let second_makes = self.makers[0].is_second.get();
        let [maker, other] = [second_makes, !second_makes].map(|side| self.side(side).allocator.stats());
        let capacity = maker.capacity.saturating_add(other.capacity);
        let live_bytes = maker.live_bytes.saturating_add(other.live_bytes);
        let available_bytes = maker.available_bytes.saturating_add(other.available_bytes);
        Stats {
            capacity,
            live_bytes,
            live_blocks: maker.live_blocks.saturating_add(other.live_blocks),
            available_bytes: available_bytes.min(capacity.saturating_sub(live_bytes)),
            largest_request: maker.largest_request,
        }
    }
}
