//! The functions through which callers enter the library. In a stripped plugin nothing else tells our
//! frames from the user's.

use core::ptr;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use crate::os::backtrace::Module;

/// A set of addresses, with room for some twenty kinds of allocator.
static ENTRIES: [AtomicUsize; 1024] = [const { AtomicUsize::new(0) }; _];

fn probes(function: usize) -> impl Iterator<Item = &'static AtomicUsize> {
    (0..ENTRIES.len()).map(move |step| &ENTRIES[(function / 16 + step) % ENTRIES.len()])
}

/// Has these functions, and all that they call, left out of stacks. A function that an entry point jumps to
/// takes that one's frame, and so is an entry point too.
#[inline(never)]
pub fn note_entries(functions: &[*const ()]) {
    for function in functions.iter().filter(|&&function| !is_entry(function)).map(|function| function.addr())
    {
        probes(function).any(|slot| {
            slot.compare_exchange(0, function, Relaxed, Relaxed).err().is_none_or(|found| found == function)
        });
    }
}

pub fn is_entry(function: *const ()) -> bool {
    let function = function.addr();
    probes(function)
        .map(|slot| slot.load(Relaxed))
        .take_while(|&found| found != 0)
        .any(|found| found == function)
}

/// Whether an address in a module lies in an entry point.
pub fn holds(module: &Module, address: usize) -> bool {
    module.function_of(address).is_some_and(|start| is_entry(ptr::without_provenance(start)))
}
