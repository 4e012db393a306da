//! Serves the C and C++ runtimes' allocation calls from a heap.
//!
//! Redirecting a module takes two steps:
//!
//! 1. The *gates* go in, once. They are detours on the few functions that every free and resize in the process
//!    ends in: glibc's `free`, or `RtlFreeHeap`. A gate keeps our blocks and passes all others on, so it does
//!    not matter which module frees a block, when it was loaded, or how it came by the function's address.
//! 2. The module's imports of `malloc`, `new` and the rest are pointed at thunks, which add the heap to the
//!    arguments and jump to the functions here.
//!
//! The preloadable library exports the same functions under the runtime's names, and needs neither step.

mod binding;
mod blocks;
mod family;
mod glibc;
mod microsoft;
mod operators;
mod plan;
#[cfg(feature = "preload")]
mod preload;

use core::ptr;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use crate::abi::status::{Error, VTH_CANNOT_PATCH, VTH_FOREIGN_RUNTIME, VTH_NO_MODULE, VTH_WRONG_KIND};
use crate::allocator::{Allocator, Origin};
use crate::base::stacks;
use crate::handle::Handle;
use crate::os::patch::{self, Address, C_RUNTIME, CRuntime, Module};
use crate::os::{self, Stage, tools};
use crate::registry;
use crate::wrapper::debug::Debug;
use binding::Bound;
use plan::Plan;

/// It changes only inside [`while_patching`].
static HAS_GATES: AtomicBool = AtomicBool::new(false);

/// Moves the allocations of the module that holds the address onto the heap, or changes nothing.
pub fn redirect(address: Address, heap: Handle) -> Result<(), Error> {
    // The tool's `malloc` is not the standard one.
    if tools::active().is_some() {
        return Err(Error(VTH_FOREIGN_RUNTIME));
    }
    // A gate finds a block's allocator by its address, and that finds only heaps.
    let stands_for_heap = |debug: &Debug| !matches!(debug.origin(), Origin::Inner(_));
    if heap.as_heap().is_none() && !heap.downcast::<Debug>().is_some_and(stands_for_heap) {
        return Err(Error(VTH_WRONG_KIND));
    }
    // A gate must outlast every block, and this module is about to go.
    if os::stage() == Stage::Unloading {
        return Err(Error(VTH_CANNOT_PATCH));
    }
    let module = Module::at(address).ok_or(Error(VTH_NO_MODULE))?;
    let image = module.image().ok_or(Error(VTH_NO_MODULE))?;
    for frames in [&blocks::FRAMES[..], &family::frames::<Bound>(), &operators::frames::<Bound>()] {
        stacks::note_entries(frames);
    }
    match C_RUNTIME {
        CRuntime::Glibc => {
            let plan = Plan::new(&module, &image, glibc::FUNCTIONS, heap)?;
            install_gates(glibc::gates(&module).ok_or(Error(VTH_FOREIGN_RUNTIME))?)?;
            glibc::gates_work().then_some(()).ok_or(Error(VTH_FOREIGN_RUNTIME))?;
            registry::fork::postpone(|| registry::fork::IS_TOLD_LATE.store(true, Relaxed));
            plan.carry_out()
        }
        CRuntime::Microsoft => {
            stacks::note_entries(&microsoft::FRAMES);
            let plan = Plan::new(&module, &image, microsoft::FUNCTIONS, heap)?;
            install_gates(microsoft::gates().ok_or(Error(VTH_FOREIGN_RUNTIME))?)?;
            plan.carry_out()
        }
    }
}

fn install_gates<const N: usize>(gates: [patch::Detour; N]) -> Result<(), Error> {
    if !HAS_GATES.load(Relaxed) {
        stacks::note_entries(&gates.each_ref().map(|gate| ptr::without_provenance(gate.hook)));
        patch::keep_own_module().ok_or(Error(VTH_CANNOT_PATCH))?;
    }
    while_patching(|| {
        if !HAS_GATES.load(Relaxed) {
            // SAFETY: each gate has its function's type, and passes on every call that is not for our block.
            unsafe { patch::detour(gates)? };
            HAS_GATES.store(true, Relaxed);
        }
        Some(())
    })
}

/// Keeps out other copies of the library, and `fork`, whose child would find the work half done.
fn while_patching(work: impl FnOnce() -> Option<()>) -> Result<(), Error> {
    registry::fork::postpone(|| patch::exclusively(work)).ok_or(Error(VTH_CANNOT_PATCH))
}

/// The loader and the system's heap free blocks under the lock that patching takes, and a gate may then search
/// the registry.
#[test]
fn a_thread_that_waits_to_patch_leaves_the_registry_free() {
    use core::sync::atomic::AtomicUsize;
    let step = AtomicUsize::new(0);
    // It allocates nothing, since the lock may be the system heap's.
    let reaches = |wanted| (0..10_000).any(|_| (os::sleep(1000), step.load(Relaxed) >= wanted).1);
    let was_free = std::thread::scope(|scope| {
        scope.spawn(|| {
            step.fetch_add(1, Relaxed);
            reaches(3);
            while_patching(|| Some(()))
        });
        scope.spawn(|| {
            step.fetch_add(1, Relaxed);
            reaches(3);
            os::sleep(200_000);
            registry::find(|_| false);
            step.fetch_add(1, Relaxed);
        });
        reaches(2);
        patch::exclusively(|| Some((step.fetch_add(1, Relaxed), reaches(4)).1))
    });
    assert_eq!(was_free, Some(true));
}
