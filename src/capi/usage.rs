//! What is using the memory.

use core::ffi::{c_char, c_void};
use core::iter;

use super::boundary::{handle, output, read_sized, vth_allocator};
use crate::abi::status::{Error, VTH_NULL_OUTPUT, status_of, vth_status};
use crate::heap::{Heap, SizeClass};
use crate::inspect::{self, Summary};
use crate::{os, registry};

/// What a heap holds. Start from `VTH_USAGE_INIT`.
#[repr(C)]
pub struct vth_usage {
    pub struct_size: usize,
    pub live_bytes: usize,
    pub live_blocks: usize,
    /// The highest reading of `live_bytes`. For each thread, it may be too low by 1/64 or about 1 MiB,
    /// and by the free blocks that the thread had at hand. docs/debugging.md has the details.
    pub peak_live_bytes: usize,
    /// The pages that the heap holds, with the free blocks in them.
    pub committed_bytes: usize,
    /// Free pages that the system has not yet had back. All heaps without a region share them.
    pub retained_bytes: usize,
}

/// A heap's blocks of one size.
#[repr(C)]
pub struct vth_size_class {
    /// The usable size of each, or 0 in the last row, for the larger blocks that have pages to themselves.
    pub block_size: usize,
    pub live_blocks: usize,
    pub live_bytes: usize,
    /// The pages in which they lie, with the free blocks among them.
    pub committed_bytes: usize,
}

/// One live allocator.
#[repr(C)]
pub struct vth_allocator_info {
    /// Usable for as long as its owner does not destroy it.
    pub allocator: *mut vth_allocator,
    /// Its kind, and its name or address, such as: heap "audio"
    pub description: [c_char; 80],
    /// Both are 0 over a foreign `DLAllocator`, which is not asked.
    pub live_blocks: usize,
    pub live_bytes: usize,
}

/// Is shown a block and its usable size, and returns whether to go on.
pub type vth_block_visitor =
    Option<unsafe extern "C" fn(block: *mut c_void, size: usize, context: *mut c_void) -> bool>;

/// Is given one line of text, with no line break.
pub type vth_line_printer = Option<unsafe extern "C" fn(line: *const c_char, context: *mut c_void)>;

/// Writes as many rows as fit, and returns how many there are.
unsafe fn fill<T>(
    rows: *mut T,
    capacity: usize,
    all: impl ExactSizeIterator<Item = T>,
) -> Result<usize, Error> {
    let count = all.len();
    if rows.is_null() && capacity > 0 {
        return Err(Error(VTH_NULL_OUTPUT));
    }
    // SAFETY: the caller passes room for so many rows.
    all.take(capacity).enumerate().for_each(|(index, row)| unsafe { rows.add(index).write(row) });
    Ok(count)
}

/// Reads what a heap holds. Unlike `vth_get_stats`, it takes longer as the heap grows.
///
/// `VTH_WRONG_KIND`: it is not a heap, or a debugging tool stands in for it.
#[cfg_attr(exported, unsafe(no_mangle))]
pub unsafe extern "C" fn vth_get_usage(heap: *mut vth_allocator, out: *mut vth_usage) -> vth_status {
    // SAFETY: the pointers are as this module's contract says.
    unsafe {
        output(out, || {
            let (struct_size, usage) = (read_sized(out)?.struct_size, inspect::heap(&handle(heap)?)?.usage());
            Ok(vth_usage {
                struct_size,
                live_bytes: usage.live_bytes,
                live_blocks: usage.live_blocks,
                peak_live_bytes: usage.peak_live_bytes,
                committed_bytes: usage.committed_bytes,
                retained_bytes: usage.retained_bytes,
            })
        })
    }
}

/// Has a heap's peak start again from the bytes that are live now.
#[cfg_attr(exported, unsafe(no_mangle))]
pub unsafe extern "C" fn vth_reset_peak(heap: *mut vth_allocator) -> vth_status {
    // SAFETY: the handle is null or live.
    status_of(unsafe { handle(heap) }.and_then(|heap| inspect::heap(&heap).map(Heap::reset_peak)))
}

/// Writes up to `capacity` rows of a heap's table by size, from the smallest up. `count` gets the number of rows
/// that there are, which may be more.
#[cfg_attr(exported, unsafe(no_mangle))]
pub unsafe extern "C" fn vth_get_size_classes(
    heap: *mut vth_allocator,
    rows: *mut vth_size_class,
    capacity: usize,
    count: *mut usize,
) -> vth_status {
    let row = |SizeClass { block_size, live_blocks, live_bytes, committed_bytes }| vth_size_class {
        block_size,
        live_blocks,
        live_bytes,
        committed_bytes,
    };
    // SAFETY: the pointers are as this module's contract says.
    unsafe {
        output(count, || {
            fill(rows, capacity, inspect::heap(&handle(heap)?)?.usage().classes.into_iter().map(row))
        })
    }
}

/// Writes up to `capacity` of the live allocators of this copy of the library, oldest first. `count` gets the
/// number that there are, which may be more.
#[cfg_attr(exported, unsafe(no_mangle))]
pub unsafe extern "C" fn vth_list_allocators(
    rows: *mut vth_allocator_info,
    capacity: usize,
    count: *mut usize,
) -> vth_status {
    let row = |summary: Summary| {
        let (live_blocks, live_bytes) = summary.live.unwrap_or_default();
        let mut description = [0; Summary::LONGEST_DESCRIPTION + 1];
        iter::zip(&mut description, summary.description.bytes()).for_each(|(to, from)| *to = from as c_char);
        vth_allocator_info { allocator: summary.handle.as_ptr(), description, live_blocks, live_bytes }
    };
    // SAFETY: the pointers are as this module's contract says.
    unsafe { output(count, || fill(rows, capacity, registry::summaries()?.into_iter().map(row))) }
}

/// Shows each live block of a heap or a debug allocator to `visitor`, in no particular order.
///
/// The blocks are listed first, while other threads' calls wait. The visitor then runs with no lock held, and may
/// allocate and free. So a block that another thread frees meanwhile is still shown.
#[cfg_attr(exported, unsafe(no_mangle))]
pub unsafe extern "C" fn vth_walk(
    allocator: *mut vth_allocator,
    visitor: vth_block_visitor,
    context: *mut c_void,
) -> vth_status {
    let walk = |allocator| {
        let visitor = visitor.ok_or(Error(VTH_NULL_OUTPUT))? as *const ();
        inspect::walk(allocator, &mut |block, size| {
            let arguments = [block.expose_provenance().get(), size, context.expose_provenance()];
            // SAFETY: the visitor takes these arguments, and its result fills the lowest byte.
            unsafe { os::foreign::call(visitor, arguments) as u8 != 0 }
        })
    };
    // SAFETY: the handle is null or live.
    status_of(unsafe { handle(allocator) }.and_then(walk))
}

/// Prints every live allocator, and each heap's peak, committed bytes and table by size. With a NULL `printer`,
/// the lines go to standard error and to the Windows debugger. `VTHEAP_STATS=1` prints them at exit.
#[cfg_attr(exported, unsafe(no_mangle))]
pub unsafe extern "C" fn vth_print_usage(printer: vth_line_printer, context: *mut c_void) -> vth_status {
    status_of(registry::usage_text().map(|text| match printer {
        None => inspect::show(&text),
        Some(printer) => inspect::for_each_line(&text, |line| {
            let arguments = [line.as_ptr().expose_provenance(), context.expose_provenance()];
            // SAFETY: the printer takes these arguments.
            unsafe { os::foreign::call(printer as *const (), arguments) };
        }),
    }))
}
