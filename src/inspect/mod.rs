//! Questions about an allocator's memory, for any handle. What stands in for a heap under a debugging tool
//! answers those that it can.

pub mod environment;
mod summary;

use core::ptr::NonNull;

use crate::abi::status::{Error, VTH_NO_MEMORY, VTH_WRONG_KIND};
use crate::base::collections::{Text, list, push};
use crate::handle::Handle;
use crate::heap::{Heap, ProfileOptions};
use crate::sanitized::SanitizedHeap;
use crate::wrapper::debug::Debug;
pub use summary::{Summary, for_each_line, show, write_usage};

pub fn heap(handle: &Handle) -> Result<&Heap, Error> {
    handle.as_heap().ok_or(Error(VTH_WRONG_KIND))
}

/// A debug allocator that records stacks has an exact profile already.
fn exact_profiler(handle: &Handle) -> Option<&Debug> {
    handle.downcast::<Debug>().filter(|debug| debug.records_stacks())
}

pub fn start_profile(handle: Handle, options: ProfileOptions) -> Result<(), Error> {
    if exact_profiler(&handle).is_some() { Ok(()) } else { heap(&handle)?.start_profile(options) }
}

pub fn stop_profile(handle: Handle) -> Result<(), Error> {
    if exact_profiler(&handle).is_some() { Ok(()) } else { heap(&handle).map(Heap::stop_profile) }
}

pub fn folded_profile(handle: Handle) -> Result<Text, Error> {
    match exact_profiler(&handle) {
        Some(debug) => debug.folded().ok_or(Error(VTH_NO_MEMORY)),
        None => heap(&handle)?.folded_profile(),
    }
}

/// Lists the live blocks, and then shows each to `visit` with no lock held, for as long as that returns true.
pub fn walk(handle: Handle, visit: &mut dyn FnMut(NonNull<u8>, usize) -> bool) -> Result<(), Error> {
    if let Some(heap) = handle.as_heap() {
        heap.live_blocks().ok_or(Error(VTH_NO_MEMORY))?.all(|(block, size)| visit(block, size));
        return Ok(());
    }
    let (mut blocks, mut is_whole) = (list(), true);
    let add = &mut |block, size| is_whole &= push(&mut blocks, (block, size)).is_some();
    match handle.downcast::<SanitizedHeap>() {
        Some(heap) => heap.for_each_block(|block| add(block.start, block.size)),
        None => handle.downcast::<Debug>().ok_or(Error(VTH_WRONG_KIND))?.for_each_live_block(add),
    }
    is_whole.then_some(()).ok_or(Error(VTH_NO_MEMORY))?;
    blocks.into_iter().all(|(block, size)| visit(block, size));
    Ok(())
}

/// For a heap whose owner has gone, and whose record will serve as a new heap's.
pub fn forget_history(handle: Handle) {
    if let Some(heap) = handle.as_heap() {
        environment::note_end(handle);
        heap.stop_observing();
        heap.stop_profile();
        heap.reset_peak();
    }
}
