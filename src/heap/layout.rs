//! Tells the files in `debugger/` where a heap's name and counters are. They repeat the sum in `stats.rs`, and
//! `tests/debugger.rs` checks that they agree with it.

use core::mem::offset_of;

use super::Heap;
use super::bin::Bin;
use super::class::CLASSES;
use super::large::LargeBlocks;
use super::span::{Span, SpanBin};
use super::thread::{Cache, SpanLists};
use crate::base::sync::Lock;

/// The debuggers know these fields by their order. All but three are offsets in bytes.
#[repr(C)]
pub struct Layout {
    /// It must change with any change to the fields' meaning.
    magic: usize,
    classes: usize,

    // From the heap's handle.
    name: usize,
    limit: usize,
    /// The `Amount` of large blocks.
    large: usize,
    /// The `SpanLists` that no thread owns.
    orphans: usize,
    first_cache: usize,

    // In a `Cache`. The bins and their bit sets are each a pair: local, then remote.
    next_cache: usize,
    cache_lists: usize,
    cache_bins: usize,
    cache_bins_in_use: usize,

    // In `SpanLists`: an `Amount`, and a list for each class.
    lent: usize,
    spans_with_bin: usize,

    // In a `Span`.
    next_span: usize,
    span_bin: usize,
    span_block_size: usize,

    /// A `Bin`'s size. Its fields that follow have 32 bits.
    bin_size: usize,
    bin_pushes: usize,
    bin_pops: usize,
    bin_block_size: usize,
}

// The debuggers take a span's `SpanBin` for its `Bin`.
const _: () = assert!(offset_of!(SpanBin, bin) == 0);

impl Layout {
    /// For a heap that lies this far after its handle.
    pub const fn new(heap: usize) -> Self {
        Self {
            magic: 0x7674_6865_6170_0001,
            classes: CLASSES,
            name: heap + offset_of!(Heap, name),
            limit: heap + offset_of!(Heap, budget.limit),
            large: heap
                + offset_of!(Heap, large)
                + Lock::<LargeBlocks>::VALUE
                + offset_of!(LargeBlocks, live),
            orphans: heap + offset_of!(Heap, orphans),
            first_cache: heap + offset_of!(Heap, caches.newest),
            next_cache: offset_of!(Cache, links.next_in_heap),
            cache_lists: offset_of!(Cache, spans),
            cache_bins: offset_of!(Cache, bins),
            cache_bins_in_use: offset_of!(Cache, in_use),
            lent: SpanLists::LENT,
            spans_with_bin: SpanLists::WITH_BIN,
            next_span: offset_of!(Span, next),
            span_bin: offset_of!(Span, bin),
            span_block_size: offset_of!(Span, block_size),
            bin_size: size_of::<Bin>(),
            bin_pushes: offset_of!(Bin, pushes),
            bin_pops: offset_of!(Bin, pops),
            bin_block_size: offset_of!(Bin, block_size),
        }
    }
}
