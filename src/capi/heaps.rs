//! Making and finding heaps.

use core::ffi::{CStr, c_char, c_void};
use core::ptr;

use super::boundary::{handle_or_null, output, read_grown, vth_allocator};
use crate::abi::status::vth_status;
use crate::handle::Handle;
use crate::heap;
use crate::lifecycle::create;

/// Options for `vth_heap_new`. Start from `VTH_HEAP_OPTIONS_INIT`.
#[repr(C)]
pub struct vth_heap_options {
    pub struct_size: usize,
    /// The most that the usable sizes of live blocks may add up to. Default: no limit.
    pub capacity: usize,
    /// Readable and writable memory, of any alignment, in which every block will lie. It must outlive the
    /// heap. Default: memory from the system.
    pub region: *mut c_void,
    /// The size of `region`: at least 512 KiB.
    pub region_size: usize,
    /// UTF-8 text that names the heap in reports. Its first 64 bytes are copied.
    pub name: *const c_char,
    /// Keeps freed memory readable, for hosts that read it. A region, or `VTH_DL_GAME`, does so too.
    pub keep_freed_readable: bool,
    /// Unless 0, the heap never asks Linux for huge pages, which it otherwise does where memory is dense.
    pub no_huge_pages: usize,
}

/// The process-wide heap. It is never destroyed, so its first use keeps the library loaded for good.
/// NULL only while there is no memory to make it.
#[cfg_attr(exported, unsafe(no_mangle))]
pub extern "C" fn vth_default() -> *mut vth_allocator {
    handle_or_null(create::existing_default_heap().or_else(first_default))
}

#[cold]
#[inline(never)]
fn first_default() -> Option<Handle> {
    super::debugging::note_entries();
    create::default_heap()
}

/// Makes a heap.
#[cfg_attr(exported, unsafe(no_mangle))]
pub unsafe extern "C" fn vth_heap_new(
    options: *const vth_heap_options,
    out: *mut *mut vth_allocator,
) -> vth_status {
    super::debugging::note_entries();
    // SAFETY: the pointers are as this module's contract says, and a region is the caller's to lend.
    unsafe {
        output(out, || {
            let options = read_grown(options, &[core::mem::offset_of!(vth_heap_options, no_huge_pages)])?;
            let region = ptr::slice_from_raw_parts_mut(options.region.cast(), options.region_size);
            create::heap(&heap::Options {
                capacity: core::num::NonZero::new(options.capacity),
                region: (!region.is_null() || !region.is_empty()).then(|| heap::Region::new(region)),
                name: if options.name.is_null() { b"" } else { CStr::from_ptr(options.name).to_bytes() },
                keep_readable: options.keep_freed_readable,
                no_huge_pages: options.no_huge_pages != 0,
            })
            .map(Handle::as_ptr)
        })
    }
}

/// The heap with a block at this address, or NULL. Any address may be asked about. Where a region lies
/// inside another heap, the answer is the innermost.
#[cfg_attr(exported, unsafe(no_mangle))]
pub extern "C" fn vth_allocator_of(address: *const c_void) -> *mut vth_allocator {
    handle_or_null(create::heap_of(address.cast()))
}
