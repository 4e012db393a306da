//! What a heap's memory is used for: in total, by size class, and block by block.

use core::iter;
use core::ptr::NonNull;

use super::Heap;
use super::class::{CLASSES, Class, PerClass};
use super::page_map::PAGE;
use super::span::Span;
use crate::base::collections::{List, list, push};

/// A row for each class, and one for large blocks.
const SIZE_CLASSES: usize = CLASSES + 1;

/// The blocks of one size.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SizeClass {
    /// The usable size of each, or 0 for the blocks that have pages to themselves.
    pub block_size: usize,
    pub live_blocks: usize,
    pub live_bytes: usize,
    /// The pages in which they lie, with the free blocks among them.
    pub committed_bytes: usize,
}

/// What a heap holds. All but the peak is exact whenever no call on it is in flight.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Usage {
    pub live_bytes: usize,
    pub live_blocks: usize,
    /// The highest reading of `live_bytes`. docs/debugging.md gives its precision.
    pub peak_live_bytes: usize,
    /// The pages that the heap holds, with the free blocks in them.
    pub committed_bytes: usize,
    /// Free pages that the system has not yet had back. All heaps without a region share them.
    pub retained_bytes: usize,
    /// From the smallest up, and last the large blocks.
    pub classes: [SizeClass; SIZE_CLASSES],
}

/// Live blocks that follow one another.
#[derive(Clone, Copy)]
struct Row {
    first: NonNull<u8>,
    size: usize,
    count: usize,
}

impl Heap {
    pub fn usage(&self) -> Usage {
        let mut classes = [SizeClass::default(); SIZE_CLASSES];
        let (mut blocks, mut bytes) = (PerClass::<isize>::default(), PerClass::<usize>::default());
        let no_claim = self.caches.lock();
        for lists in self.all_lists() {
            for span in self.lock(lists).spans() {
                let in_bin = span.bin.get().map_or(0, |bin| bin.bin.len());
                blocks[span.class.get()] += span.blocks_out() as isize - in_bin as isize;
                bytes[span.class.get()] += span.bytes();
            }
        }
        for (_, class, bin) in self.caches.iter().flat_map(|cache| cache.bins()) {
            blocks[class] -= bin.len() as isize;
        }
        drop(no_claim);
        for (row, class) in iter::zip(&mut classes, Class::all()) {
            let (block_size, live_blocks) = (class.size(), blocks[class].max(0) as usize);
            let live_bytes = live_blocks * block_size;
            *row = SizeClass { block_size, live_blocks, live_bytes, committed_bytes: bytes[class] };
        }
        let large = self.large.lock();
        classes[CLASSES] = SizeClass {
            block_size: 0,
            live_blocks: large.live.blocks as usize,
            live_bytes: large.live.bytes as usize,
            committed_bytes: large.spans.iter().map(Span::bytes).sum(),
        };
        drop(large);
        let total = |column: fn(&SizeClass) -> usize| classes.iter().map(column).sum::<usize>();
        let live_bytes = total(|row| row.live_bytes);
        Usage {
            live_bytes,
            live_blocks: total(|row| row.live_blocks),
            peak_live_bytes: self.peak_bytes().max(live_bytes),
            committed_bytes: total(|row| row.committed_bytes),
            retained_bytes: self.source.pool().dirty_pages() * PAGE,
            classes,
        }
    }

    /// The blocks that are live at one moment, with their usable sizes. `None` without memory for the list.
    pub fn live_blocks(&self) -> Option<impl Iterator<Item = (NonNull<u8>, usize)> + use<>> {
        let (mut rows, mut free) = (list(), list());
        let mut is_whole = false;
        self.with_all_returned(|| {
            let mut add = |span| add_rows(&mut rows, span, &mut free);
            is_whole = self.all_lists().all(|lists| self.lock(lists).spans().all(|span| add(span).is_some()))
                && self.large.lock().spans.iter().all(|span| add(span).is_some());
            is_whole
        });
        let blocks = |Row { first, size, count }| {
            (0..count).map(move |index| (first.map_addr(|first| first.saturating_add(index * size)), size))
        };
        is_whole.then(|| rows.into_iter().flat_map(blocks))
    }
}

/// A span's live blocks are those that it has carved, less its chain. `free` is room to sort that in.
fn add_rows(rows: &mut List<Row>, span: &Span, free: &mut List<usize>) -> Option<()> {
    let (start, size) = (span.start.get(), span.block_size.get());
    free.clear();
    if span.is_large.get() {
        push(free, start.addr() + size)?;
    } else {
        let mut chain = span.free();
        iter::from_fn(|| chain.pop()).try_for_each(|block| push(free, block.address()).map(drop))?;
        free.sort_unstable();
        push(free, span.carved().end)?;
    }
    let mut next = start.addr();
    for &end in free.iter() {
        if next < end {
            push(
                rows,
                Row { first: NonNull::new(start.with_addr(next))?, size, count: (end - next) / size },
            )?;
        }
        next = end + size;
    }
    Some(())
}
