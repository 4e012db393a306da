//! What only Microsoft's family has, and the table of it all.
//!
//! `_msize`, `_expand`, `_aligned_msize` and `_aligned_free` stay the runtime's. They make no new block, and
//! end in the gates.
//!
//! # Safety
//! Each unsafe function has the contract of the C function that it is named after.

mod aligned;
mod system_heap;

pub use aligned::{AlignedLayout, FRAMES, allocate_for_aligned_new};
pub use system_heap::gates;

use super::binding::{Bound, Function, functions};
use super::family::{self, Route};
use super::{blocks, operators};

/// Visual C++ links its operators into each module, where they call `malloc`. Those here are the ones that
/// older runtimes and MinGW's libstdc++ export.
pub const FUNCTIONS: &[&[Function]] = &[
    functions! {
        Three;
        Allocate family::malloc::<Bound>: c"malloc" c"_malloc_base";
        Allocate family::calloc::<Bound>: c"calloc" c"_calloc_base";
        Allocate family::realloc::<Bound>: c"realloc" c"_realloc_base";
        Allocate recalloc: c"_recalloc";
        Allocate family::strdup::<Bound>: c"_strdup";
        Allocate wcsdup: c"_wcsdup";
        Free family::free::<Bound>: c"free" c"_free_base";
        Allocate system_heap::heap_alloc: c"HeapAlloc";
        Free system_heap::heap_free: c"HeapFree";
        New operators::new::<Bound>: c"_Znwy" c"_Znay" c"??2@YAPEAX_K@Z" c"??_U@YAPEAX_K@Z";
        New operators::new_nothrow::<Bound>: c"_ZnwyRKSt9nothrow_t" c"_ZnayRKSt9nothrow_t";
        New operators::new_aligned::<Bound>: c"_ZnwySt11align_val_t" c"_ZnaySt11align_val_t";
        New operators::new_aligned_nothrow::<Bound>:
            c"_ZnwySt11align_val_tRKSt9nothrow_t" c"_ZnaySt11align_val_tRKSt9nothrow_t";
        Delete family::free::<Bound>:
            c"_ZdlPv" c"_ZdlPvy" c"_ZdaPv" c"_ZdaPvy" c"??3@YAXPEAX@Z" c"??_V@YAXPEAX@Z";
    },
    functions! {
        Five;
        Allocate aligned::malloc: c"_aligned_malloc";
        Allocate aligned::offset_malloc: c"_aligned_offset_malloc";
        Allocate aligned::realloc: c"_aligned_realloc";
        Allocate aligned::offset_realloc: c"_aligned_offset_realloc";
        Allocate aligned::recalloc: c"_aligned_recalloc";
        Allocate aligned::offset_recalloc: c"_aligned_offset_recalloc";
    },
];

unsafe extern "C-unwind" fn recalloc(block: *mut u8, count: usize, size: usize, route: Bound) -> *mut u8 {
    if block.is_null() {
        return family::calloc(count, size, 0, route);
    }
    // SAFETY: the caller gives the block up.
    unsafe {
        match (route.owner(block), count.saturating_mul(size)) {
            (Some(owner), 0) => family::free_and_null(owner, block),
            (Some(owner), size) => {
                family::or_enomem(route, size, |_| blocks::zeroing(blocks::reallocate, owner, block, size))
            }
            (None, _) => family::forward(route, [block.expose_provenance(), count, size]),
        }
    }
}

unsafe extern "C-unwind" fn wcsdup(text: *const u16, _: usize, _: usize, route: Bound) -> *mut u8 {
    // SAFETY: the text is null or ends with a terminator.
    unsafe {
        if text.is_null() {
            family::forward(route, [0; 3])
        } else {
            family::duplicate(route, text, family::length(text, usize::MAX))
        }
    }
}
