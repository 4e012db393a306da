//! Tells the stack table which functions an allocator is entered by, so that its reports start at the caller.

use super::dl::allocate_or_free;
use crate::abi::vth_dl_msvc_vtable;
use crate::allocator::Allocator;
use crate::base::stacks::{is_entry, note_entries};
use crate::handle::Handle;

/// Its own methods are among them, since a face may jump to one.
pub fn note<A: Allocator>(handle: Handle) {
    if !is_entry(A::allocate as _) {
        note_faces(handle);
        note_entries(&[allocate_or_free::<A, false> as _, allocate_or_free::<A, true> as _]);
        note_entries(&[A::allocate_zeroed as _, A::reallocate as _, A::deallocate as _, A::allocate as _]);
    }
}

fn note_faces(handle: Handle) {
    const SLOTS: usize = size_of::<vth_dl_msvc_vtable>() / size_of::<usize>();
    let header = handle.header();
    for object in &header.dl_objects {
        // SAFETY: each object points to a table of function addresses, and the MSVC table is the shortest.
        note_entries(unsafe { &*object.get().cast::<[*const (); SLOTS]>() });
    }
    let table = header.mt_table;
    let slots =
        [table.alloc.map(|it| it as _), table.realloc.map(|it| it as _), table.free.map(|it| it as _)];
    note_entries(&slots.map(Option::unwrap_or_default));
}
