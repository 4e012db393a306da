//! What becomes of an allocator whose owner goes out of scope. Nobody chose that moment, so nothing that
//! is known to be in use is released.

use core::any::Any;
use core::ptr;

use crate::allocator::{Allocator, Origin};
use crate::arena::Arena;
use crate::base::report::{self, VTH_REPORT_LEAK};
use crate::base::sync::atomic::AtomicU64;
use crate::base::sync::atomic::Ordering::Relaxed;
use crate::handle::Handle;
use crate::handle::attachments::LINGER_FOR;
use crate::heap::Heap;
use crate::os::{self, Stage};
use crate::registry;
use crate::wrapper::debug::Debug;

static LINGERED: AtomicU64 = AtomicU64::new(0);

/// Spares each `destroy` a search while no allocator waits. The list's lock orders it with a lease's end.
static WAITING: AtomicU64 = AtomicU64::new(0);

/// # Safety
/// The caller owns the allocator, and gives it up.
pub unsafe fn release(handle: Handle) {
    registry::set_tidier(tidy);
    if !handle.in_use() {
        // SAFETY: the contract is the same.
        unsafe { settle(handle) };
    } else if !handle.header().permanent.get() {
        WAITING.fetch_add(1, Relaxed);
        handle.header().attachments.waiting.set(true);
    }
    tidy();
    registry::release_module();
}

fn tidy() {
    if WAITING.load(Relaxed) > 0 {
        settle_waiting();
    }
    if os::stage() == Stage::Unloading {
        end_lingering(u64::MAX);
    }
}

fn settle_waiting() {
    let claim = |handle: &Handle| {
        let waiting = &handle.header().attachments.waiting;
        (waiting.get() && !handle.in_use()).then(|| waiting.set(false)).is_some()
    };
    while let Some(handle) = registry::find(claim) {
        WAITING.fetch_sub(1, Relaxed);
        // SAFETY: its owner gave it up, and the list's lock let only this thread claim it.
        unsafe { settle(handle) };
    }
}

/// # Safety
/// As for [`release`].
unsafe fn settle(handle: Handle) {
    let ((blocks, bytes), annex) = (unfreed(handle.erased()), &handle.header().attachments);
    if blocks > 0 {
        if !counts_foreign_blocks(&handle) {
            let name = Name(handle);
            let text = format_args!(
                "{name} went out of scope with {blocks} live block(s), {bytes} bytes: it stays usable"
            );
            match handle.downcast::<Debug>() {
                Some(debug) => debug.tell_leaks(&text),
                None => report::send(VTH_REPORT_LEAK, ptr::null(), text),
            }
        }
    } else if matches!(handle.origin(), Origin::System) {
        // A trim would also purge the pool that all heaps share.
        handle.as_heap().map_or_else(|| handle.trim(), Heap::reclaim);
        if !annex.kept.get() {
            linger(handle);
        }
    } else if !annex.kept.get() {
        // SAFETY: the owner gave it up. Whatever goes wrong is reported as it is found.
        let _ = unsafe { registry::destroy(handle) };
    }
}

/// Live blocks and their bytes, less those of arenas, which count freed blocks too.
fn unfreed(allocator: &dyn Allocator) -> (usize, usize) {
    match allocator.origin() {
        _ if (allocator as &dyn Any).is::<Arena>() => (0, 0),
        origin @ (Origin::Either(..) | Origin::Foreign(Some(_))) => origin
            .sources()
            .map(unfreed)
            .fold((0, 0), |sum, side| (sum.0.saturating_add(side.0), sum.1.saturating_add(side.1))),
        _ => {
            let stats = allocator.stats();
            (stats.live_blocks, stats.live_bytes)
        }
    }
}

/// Such a count takes in the host's own blocks, which are no leak of ours.
fn counts_foreign_blocks(allocator: &dyn Allocator) -> bool {
    match allocator.origin() {
        Origin::Foreign(_) => true,
        origin @ (Origin::Inner(_) | Origin::Either(..)) => origin.sources().any(counts_foreign_blocks),
        _ => false,
    }
}

fn linger(handle: Handle) {
    let turn = LINGERED.fetch_add(1, Relaxed) + 1;
    handle.header().attachments.lingering.set(turn);
    if turn.is_multiple_of(LINGER_FOR) {
        end_lingering(turn - LINGER_FOR);
    }
}

/// Destroys the heaps that have lingered since this turn or longer. One that is in use again stays.
fn end_lingering(last_turn: u64) {
    let claim = |handle: &Handle| {
        let turn = &handle.header().attachments.lingering;
        (1..=last_turn).contains(&turn.get()).then(|| turn.set(0)).is_some()
    };
    while let Some(handle) = registry::find(claim) {
        if handle.stats().live_blocks == 0 && !handle.header().attachments.kept.get() && !handle.in_use() {
            // SAFETY: its owner gave it up, and the list's lock let only this thread claim it.
            let _ = unsafe { registry::destroy(handle) };
        }
    }
}

struct Name(Handle);

impl core::fmt::Display for Name {
    fn fmt(&self, formatter: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        match (self.0.as_heap(), self.0.downcast::<Debug>()) {
            (Some(heap), _) => heap.fmt(formatter),
            (_, Some(debug)) => debug.fmt(formatter),
            _ => write!(formatter, "allocator {:p}", self.0.as_ptr::<()>()),
        }
    }
}
