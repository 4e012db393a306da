//! What becomes of an allocator whose owner goes out of scope. Nobody chose that moment, so nothing that
//! is known to be in use is released.

use core::{iter, ptr};

use super::{REGISTRY, member, release_module, remove};
use crate::abi::status::{Error, VTH_LEAK};
use crate::allocator::{Allocator, Origin};
use crate::arena::Arena;
use crate::base::report::{self, VTH_REPORT_LEAK};
use crate::handle::Handle;
use crate::heap::Heap;
use crate::inspect;
use crate::os::{self, Stage};
use crate::wrapper::debug::Debug;

/// # Safety
/// The caller owns the allocator, and gives it up.
pub unsafe fn release(handle: Handle) {
    if !handle.in_use() {
        // SAFETY: the contract is the same. Whatever goes wrong is reported as it is found.
        let _ = unsafe { finish(handle) };
    } else if !handle.header().permanent.get() && !handle.header().waiting.is_linked() {
        REGISTRY.lock().waiting.push_front(member(handle));
    }
    finish_waiting();
    release_module();
}

/// Finishes the allocators whose last user has gone, and while the library unloads, destroys the ended heaps.
pub(super) fn finish_waiting() {
    let next_unused = || {
        let waiting = &mut REGISTRY.lock().waiting;
        let handle = waiting.iter().map(|header| header.handle()).find(|handle| !handle.in_use())?;
        // SAFETY: it was found in this list.
        unsafe { waiting.cursor_mut_from_ptr(handle.as_ptr()).remove() };
        Some(handle)
    };
    let next_ended = || (os::stage() == Stage::Unloading).then(|| REGISTRY.lock().ended.take_any())?;
    // SAFETY: their owners gave them up, and the registry's lock let only this thread take each.
    unsafe {
        iter::from_fn(next_unused).for_each(|handle| _ = finish(handle));
        iter::from_fn(next_ended).for_each(|heap| _ = remove(heap));
    }
}

/// Ends an allocator that has no owner and that no other allocator uses, as far as that is safe.
///
/// # Safety
/// As for [`release`].
pub(super) unsafe fn finish(handle: Handle) -> Result<(), Error> {
    let ((blocks, bytes), kept) = (unfreed(&*handle), handle.header().fate.kept.get());
    if blocks > 0 {
        handle.downcast::<Debug>().inspect(|debug| _ = debug.check());
        if !counts_foreign_blocks(&*handle) {
            let name = Name(handle);
            let text = format_args!(
                "{name} went out of scope with {blocks} live block(s), {bytes} bytes: it stays usable"
            );
            match handle.downcast::<Debug>() {
                Some(debug) => debug.report_leaks(&text),
                None => report::send(VTH_REPORT_LEAK, ptr::null(), text),
            }
        }
        return Err(Error(VTH_LEAK));
    }
    if matches!(handle.origin(), Origin::System) {
        // A trim would also purge the pool that all heaps share.
        handle.as_heap().map_or_else(|| handle.trim(), Heap::reclaim);
        if !kept {
            inspect::forget_history(handle);
            REGISTRY.lock().ended.add(handle);
        }
        return Ok(());
    }
    // SAFETY: the owner gave it up.
    if kept { Ok(()) } else { unsafe { remove(handle) } }
}

/// Live blocks and their bytes, less those of arenas, which count freed blocks too.
fn unfreed(allocator: &dyn Allocator) -> (usize, usize) {
    match allocator.origin() {
        _ if Arena::within(allocator).is_some() => (0, 0),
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

struct Name(Handle);

impl core::fmt::Display for Name {
    fn fmt(&self, formatter: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        match (self.0.heap_name(), self.0.downcast::<Debug>()) {
            (Some(heap), _) => heap.fmt(formatter),
            (_, Some(debug)) => debug.fmt(formatter),
            _ => write!(formatter, "allocator {:p}", self.0.as_ptr::<()>()),
        }
    }
}
