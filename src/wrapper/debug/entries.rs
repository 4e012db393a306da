//! The functions through which callers enter the library. In a stripped plugin nothing else tells our
//! frames from the user's.

use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use crate::abi::vth_dl_msvc_vtable;
use crate::allocator::Allocator;
use crate::handle::Handle;

/// A set of addresses, with room for some twenty kinds of allocator.
static ENTRIES: [AtomicUsize; 1024] = [const { AtomicUsize::new(0) }; _];

fn probes(function: usize) -> impl Iterator<Item = &'static AtomicUsize> {
    (0..ENTRIES.len()).map(move |step| &ENTRIES[(function / 16 + step) % ENTRIES.len()])
}

#[inline(never)]
pub fn add(functions: &[usize]) {
    for &function in functions {
        probes(function).any(|slot| {
            slot.compare_exchange(0, function, Relaxed, Relaxed).err().is_none_or(|found| found == function)
        });
    }
}

pub fn contains(function: usize) -> bool {
    probes(function)
        .map(|slot| slot.load(Relaxed))
        .take_while(|&found| found != 0)
        .any(|found| found == function)
}

/// The C calls that allocate or free. They are known by their names, as the frames of any library are.
pub fn note_c_calls() {
    macro_rules! addresses {
        ($($name:ident)*) => {{
            unsafe extern "C" {
                $(fn $name();)*
            }
            [$(($name as *const ()).addr()),*]
        }};
    }
    add(&addresses!(vth_alloc vth_alloc_zeroed vth_alloc_aligned vth_realloc vth_realloc_aligned vth_free));
    add(&addresses!(vth_mt_alloc vth_mt_realloc vth_mt_free));
}

/// Notes a new allocator's entry points. Its own methods are among them, since a face may jump to one.
pub fn note<A: Allocator>(handle: Handle) {
    add(&[
        A::allocate as *const (),
        A::allocate_zeroed as *const (),
        A::reallocate as *const (),
        A::deallocate as *const (),
    ]
    .map(<*const ()>::addr));
    note_faces(handle);
}

fn note_faces(handle: Handle) {
    let header = handle.header();
    for object in &header.dl_objects {
        // SAFETY: each object points to a table of function addresses, and the MSVC table is the shortest.
        add(unsafe {
            &*object.get().cast::<[usize; size_of::<vth_dl_msvc_vtable>() / size_of::<usize>()]>()
        });
    }
    let table = header.mt_table;
    let (alloc, realloc) =
        (table.alloc.map(|entry| entry as usize), table.realloc.map(|entry| entry as usize));
    add(&[alloc, realloc, table.free.map(|entry| entry as usize)].map(Option::unwrap_or_default));
}
