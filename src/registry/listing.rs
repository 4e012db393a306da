//! The live allocators, as their users know them.

use core::fmt::Write;

use super::{REGISTRY, Registry};
use crate::abi::status::{Error, VTH_NO_MEMORY};
use crate::base::collections::{List, Text, intern, list, map, push};
use crate::base::sync;
use crate::handle::Handle;
use crate::inspect::{self, Summary};
use crate::wrapper::debug::Debug;

impl Registry {
    /// Oldest first. A debug allocator's own heap is left out, and so is an ended heap that holds no block.
    fn summaries(&self) -> Option<List<Summary>> {
        // A type of map that the library has already.
        let (mut summaries, mut own_heaps) = (list(), map::<u64, usize>());
        let key = |handle: Handle| handle.as_ptr::<()>().addr() as u64;
        // A debug allocator is newer than its heap.
        for handle in self.newest_first().take_while(|_| !sync::is_damaged()) {
            if let Some(heap) = handle.downcast().and_then(Debug::own_heap) {
                intern(&mut own_heaps, key(heap), || Some(0))?;
            }
            let is_gone = handle.header().ended.is_linked() && handle.stats().live_blocks == 0;
            if !is_gone && !own_heaps.contains_key(&key(handle)) {
                push(&mut summaries, Summary::of(handle))?;
            }
        }
        summaries.reverse();
        Some(summaries)
    }
}

pub fn summaries() -> Result<List<Summary>, Error> {
    REGISTRY.lock().summaries().ok_or(Error(VTH_NO_MEMORY))
}

/// What every allocator holds, in lines for people.
pub fn usage_text() -> Result<Text, Error> {
    // The lock keeps each allocator from being destroyed meanwhile.
    let (registry, mut text) = (REGISTRY.lock(), Text::new());
    let written = registry.summaries().and_then(|summaries| {
        writeln!(text, "vtheap: memory in use by {} allocator(s)", summaries.len()).ok()?;
        let mut intact = summaries.iter().take_while(|_| !sync::is_damaged());
        intact.try_for_each(|summary| inspect::write_usage(&mut text, summary)).ok()
    });
    written.map(|()| text).ok_or(Error(VTH_NO_MEMORY))
}
