//! The spans that one thread owns, or that no thread does, and how blocks leave them and come back.

use core::mem::offset_of;
use core::ops::{AddAssign, SubAssign};
use core::ptr::{self, NonNull};

use crate::base::records;
use crate::base::sync::{self, Field, HotGuard, HotLock, RawLock};
use crate::heap::bin::Bin;
use crate::heap::bin_map::BinMap;
use crate::heap::block::{Block, Chain, Run};
use crate::heap::class::{Class, Classes, PerClass};
use crate::heap::span::{Span, SpanBin, SpanList};

/// A span with fewer blocks still to come is not worth a bin of its own.
const FEWEST_TO_CATCH: usize = 4;

/// Blocks, and their usable bytes. A part of a total may be negative.
#[derive(Clone, Copy, Default, PartialEq, Debug)]
#[repr(C)]
pub struct Amount {
    pub blocks: isize,
    pub bytes: isize,
}

impl Amount {
    #[inline]
    pub fn of(blocks: usize, size: usize) -> Self {
        Self { blocks: blocks as isize, bytes: (blocks * size) as isize }
    }
}

impl AddAssign for Amount {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        (self.blocks, self.bytes) = (self.blocks + other.blocks, self.bytes + other.bytes);
    }
}

impl SubAssign for Amount {
    #[inline]
    fn sub_assign(&mut self, other: Self) {
        (self.blocks, self.bytes) = (self.blocks - other.blocks, self.bytes - other.bytes);
    }
}

/// What the bin map needs to know of a span's thread.
#[derive(Clone, Copy)]
pub struct Owner<'a> {
    pub key: usize,
    /// Its local bin for the span's class.
    pub bin: &'a Bin,
}

/// What a slow path has yet to do once it has left the span lists' lock.
#[derive(Default)]
pub struct Pending {
    /// Spans that are wholly free, for the pool.
    pub emptied: SpanList,
    pub emptied_pages: usize,
    /// Bytes that no longer count against the capacity.
    pub refund: usize,
    pub took_pages: bool,
}

#[derive(Default)]
pub struct SpanLists {
    lists: HotLock<Lists>,
    /// These three are written under the lock, and are hints without it.
    pub classes_with_room: Field<Classes>,
    pub pages_with_room: Field<usize>,
    pub span_bins: Field<usize>,
}

/// A span is in the first of these that describes it.
#[derive(Default)]
struct Lists {
    with_bin: PerClass<SpanList>,
    with_room: PerClass<SpanList>,
    full: SpanList,
    pages: PerClass<u32>,
    /// They stay with their thread, which may still be about to try one that has been shut.
    spare_bins: Option<&'static SpanBin>,
    /// Blocks that left spans under this lock, less those that came back under it.
    lent: Amount,
}

pub struct Locked<'a> {
    hints: &'a SpanLists,
    lists: HotGuard<'a, Lists>,
    map: &'a BinMap,
}

impl SpanLists {
    const LISTS: usize = offset_of!(Self, lists) + HotLock::<Lists>::VALUE;
    /// Offsets, for debuggers.
    pub const LENT: usize = Self::LISTS + offset_of!(Lists, lent);
    pub const WITH_BIN: usize = Self::LISTS + offset_of!(Lists, with_bin);

    #[inline]
    pub fn lock<'a>(&'a self, map: &'a BinMap) -> Locked<'a> {
        let mut locked = Locked { hints: self, lists: self.lists.lock(), map };
        if locked.lists.was_abandoned() {
            locked.forget();
        }
        locked
    }

    pub fn raw_lock(&self) -> &RawLock {
        self.lists.raw()
    }
}

impl Locked<'_> {
    /// Drops its spans without following a link.
    #[cold]
    fn forget(&mut self) {
        let lent = self.lists.lent;
        core::mem::forget(core::mem::take(&mut *self.lists));
        self.lists.lent = lent;
    }

    #[inline]
    pub fn has(&self, span: &Span) -> bool {
        ptr::addr_eq(self.hints, span.lists.get())
    }

    /// Adds a span to the list that describes it, or removes it from that one.
    #[inline]
    fn file<const ADD: bool>(&self, span: &'static Span) {
        let (lists, class) = (&*self.lists, span.class.get());
        let list = match span.bin.get() {
            Some(_) => &lists.with_bin[class],
            None if span.has_room() => &lists.with_room[class],
            None => return if ADD { lists.full.push(span) } else { lists.full.remove(span) },
        };
        if ADD {
            list.push(span)
        } else {
            list.remove(span)
        }
        let pages = span.pages.get() as usize;
        self.hints
            .pages_with_room
            .update(|total| if ADD { total + pages } else { total.wrapping_sub(pages) });
        self.hints
            .classes_with_room
            .update(|classes| classes.with(class, self.first_with_room(class).is_some()));
    }

    #[inline]
    fn refile<T>(&mut self, span: &'static Span, change: impl FnOnce(&mut Self) -> T) -> T {
        self.file::<false>(span);
        let result = change(self);
        self.file::<true>(span);
        result
    }

    /// Takes in a span that has no bin and no entries in the bin map.
    #[inline]
    pub fn insert(&mut self, span: &'static Span, owner: Option<Owner>) {
        debug_assert!(span.bin.get().is_none() && !span.is_large.get());
        span.lists.set(ptr::from_ref(self.hints).cast_mut().cast());
        self.lists.pages[span.class.get()] += span.pages.get();
        self.file::<true>(span);
        owner.inspect(|owner| self.map.enter(span, span.carved(), owner.bin, owner.key));
    }

    /// Gives up a span. If it has a bin, no call can be under way on that.
    #[inline]
    pub fn remove(&mut self, span: &'static Span, pending: &mut Pending) {
        debug_assert!(self.has(span));
        self.file::<false>(span);
        self.lists.pages[span.class.get()] -= span.pages.get();
        self.map.erase(span);
        self.detach_bin(span, pending);
    }

    #[inline]
    pub fn release(&mut self, span: &'static Span, pending: &mut Pending) {
        self.remove(span, pending);
        span.disown();
        pending.emptied.push(span);
        pending.emptied_pages += span.pages.get() as usize;
    }

    #[inline]
    pub fn first_with_room(&self, class: Class) -> Option<&'static Span> {
        self.lists.with_bin[class].first().or(self.lists.with_room[class].first())
    }

    #[inline]
    pub fn pages_of(&self, class: Class) -> usize {
        self.lists.pages[class] as usize
    }

    /// In this and the next two, the span last given may be removed as it goes.
    pub fn with_bins(&self, class: Class) -> impl Iterator<Item = (&'static Span, &'static Bin)> + use<> {
        self.lists.with_bin[class].iter().filter_map(|span| Some((span, &span.bin.get()?.bin)))
    }

    pub fn with_room(&self, class: Class) -> impl Iterator<Item = &'static Span> + use<> {
        self.lists.with_room[class].iter()
    }

    pub fn full(&self) -> impl Iterator<Item = &'static Span> + use<> {
        self.lists.full.iter()
    }

    pub fn classes(&self) -> Classes {
        self.hints.classes_with_room.get()
    }

    pub fn span_bins(&self) -> impl Iterator<Item = (&'static Span, &'static Bin)> {
        self.classes().flat_map(|class| self.with_bins(class))
    }

    pub fn spans(&self) -> impl Iterator<Item = &'static Span> {
        let with_room = self.classes().flat_map(|class| self.with_room(class));
        self.span_bins().map(|(span, _)| span).chain(with_room).chain(self.full())
    }

    /// Its part of the blocks that are live or in a thread's local and remote bins.
    pub fn lent(&self) -> Amount {
        let mut lent = self.lists.lent;
        self.span_bins().for_each(|(span, bin)| lent -= Amount::of(bin.len(), span.block_size.get()));
        lent
    }

    /// Counts blocks that have come back, or never will.
    #[inline]
    pub fn write_off(&mut self, blocks: usize, size: usize, pending: &mut Pending) {
        self.lists.lent -= Amount::of(blocks, size);
        pending.refund += blocks * size;
    }

    /// Up to `most` blocks of a span with room, for its owner. If none has come back, it carves up to `fresh`.
    /// If `pop` fails to cut a long chain, the span has lost its free blocks.
    #[inline]
    pub fn supply(
        &mut self,
        span: &'static Span,
        owner: Owner,
        (most, fresh): (usize, usize),
        pop: impl Fn(&mut Chain) -> Option<Block>,
        pending: &mut Pending,
    ) -> Chain {
        debug_assert!(self.has(span) && most > 0 && owner.bin.block_size() == span.block_size.get());
        let chain = self.refile(span, |this| {
            if this.detach_bin(span, pending) {
                this.map.redirect(span, owner.bin);
            }
            let mut free = span.free();
            if free.count == 0 {
                let (first, chain) = (span.carved().end, span.carve(most.min(fresh)));
                this.map.enter(span, first..span.carved().end, owner.bin, owner.key);
                return chain;
            }
            span.set_free(Chain::EMPTY);
            if free.count <= most {
                return free;
            }
            let first = free.first;
            match core::iter::from_fn(|| pop(&mut free)).nth(most - 1) {
                Some(last) => {
                    span.set_free(free);
                    Run { chain: Chain { first, count: most }, last }.before(Chain::EMPTY)
                }
                None => Chain::EMPTY,
            }
        });
        self.lists.lent += Amount::of(chain.count, span.block_size.get());
        chain
    }

    /// Returns blocks to their span, from any thread.
    #[inline]
    pub fn take_back(&mut self, span: &'static Span, run: Run, pending: &mut Pending) {
        debug_assert!(self.has(span) && span.grid().has_block_at(run.last.address()));
        self.write_off(run.chain.count, span.block_size.get(), pending);
        if sync::is_damaged() {
            return;
        }
        let bin = span.bin.get().map(|bin| &bin.bin);
        // If all the rest are in its bin, the owner has none left to be freeing.
        if span.blocks_out() <= run.chain.count + bin.map_or(0, Bin::len) {
            return self.release(span, pending);
        }
        bin.inspect(|bin| bin.reduce_room(run.chain.count));
        let add = |_: &mut Self| span.set_free(run.before(span.free()));
        if bin.is_some() || span.has_room() { add(self) } else { self.refile(span, add) }
    }

    /// The owner's free of a block that its local bin has no room for. Further frees go to a bin for the span,
    /// all but the last, which comes here and releases it.
    #[inline]
    pub fn catch(&mut self, span: &'static Span, block: Block, owner: Owner, pending: &mut Pending) {
        debug_assert!(self.has(span) && span.grid().has_block_at(block.address()));
        let to_come = span.blocks_out().saturating_sub(1 + span.bin.get().map_or(0, |bin| bin.bin.len()));
        let may_change = to_come > 0 && !sync::is_damaged();
        let is_worthwhile = may_change && to_come >= FEWEST_TO_CATCH && self.map.covers(span);
        if may_change && span.bin.get().is_some() {
            self.close_bin(span, owner, pending);
        }
        let Some(spare) = is_worthwhile.then(|| self.spare_bin()).flatten() else {
            return self.take_back(span, Run { chain: Chain::of(block), last: block }, pending);
        };
        spare.last.set(block.start().as_ptr());
        spare.bin.set_block_size(span.block_size.get());
        spare.bin.open(Chain::of(block), to_come - 1);
        self.refile(span, |_| span.bin.set(Some(spare)));
        self.hints.span_bins.update(|count| count + 1);
        self.map.redirect(span, &spare.bin);
    }

    fn spare_bin(&mut self) -> Option<&'static SpanBin> {
        let spare = self.lists.spare_bins.inspect(|spare| self.lists.spare_bins = spare.next_spare.get());
        // SAFETY: the record lasts until these lists are dropped.
        spare.or_else(|| records::new(SpanBin::default).map(|bin| unsafe { bin.as_ref() }))
    }

    /// Empties a span's bin into it, and sends later frees to the local bin. No call is under way on it.
    pub fn close_bin(&mut self, span: &'static Span, owner: Owner, pending: &mut Pending) {
        self.refile(span, |this| this.detach_bin(span, pending));
        self.map.redirect(span, owner.bin);
    }

    /// Returns whether it had one.
    #[inline]
    fn detach_bin(&mut self, span: &Span, pending: &mut Pending) -> bool {
        let Some(detached) = span.bin.get() else { return false };
        let chain = detached.bin.contents();
        detached.bin.shut();
        // SAFETY: it is the last block of the chain.
        let run = Run { chain, last: unsafe { Block::new(detached.last.get()) } };
        span.set_free(if span.free().count == 0 { chain } else { run.before(span.free()) });
        self.write_off(chain.count, span.block_size.get(), pending);
        span.bin.set(None);
        detached.next_spare.set(self.lists.spare_bins.replace(detached));
        self.hints.span_bins.update(|count| count.saturating_sub(1));
        true
    }
}

impl Drop for Lists {
    fn drop(&mut self) {
        for spare in core::iter::successors(self.spare_bins, |spare| spare.next_spare.get()) {
            // SAFETY: it came from `spare_bin`, and the iterator has read its link.
            unsafe { records::free(NonNull::from(spare)) };
        }
    }
}
