//! The live samples of all heaps. Nothing but the system is called under their lock.

use core::ptr::{self, NonNull};

use crate::base::collections::{Map, intern, map};
use crate::base::stacks::{Profile, StackId};
use crate::base::sync::{self, Lock, VisitLock};

pub struct Samples {
    /// A stack and the bytes that the sample stands for, by its heap and its address.
    live: Map<(usize, usize), (StackId, usize)>,
    /// Bytes that were live when their heap was destroyed, by stack.
    leaked: Map<u64, usize>,
}

const NONE: Samples = Samples { live: map(), leaked: map() };
static SAMPLES: Lock<Samples> = Lock::new(NONE);

/// Runs `work` under the lock, unless a thread was killed in the middle of a change.
pub fn with<T>(work: impl FnOnce(&mut Samples) -> T) -> Option<T> {
    let mut samples = SAMPLES.lock();
    (!sync::is_damaged()).then(|| work(&mut samples))
}

impl Samples {
    /// Without memory, the sample is left out.
    pub fn insert(&mut self, heap: *mut (), block: NonNull<u8>, stack: StackId, bytes: usize) -> Option<()> {
        self.live.try_reserve(1).ok()?;
        self.live.insert((heap.addr(), block.addr().get()), (stack, bytes));
        Some(())
    }

    /// That of one heap, or of all.
    pub fn profile(&self, heap: Option<*mut ()>) -> Option<Profile> {
        let mut profile = Profile::new();
        for (&(owner, block), &(stack, bytes)) in &self.live {
            if heap.is_none_or(|heap| heap.addr() == owner) {
                profile.add(stack, ptr::without_provenance(block), bytes)?;
            }
        }
        Some(profile)
    }

    /// That of all heaps, with what destroyed ones leaked.
    pub fn final_profile(&self) -> Option<Profile> {
        let mut profile = self.profile(None)?;
        for (&stack, &bytes) in &self.leaked {
            profile.add(StackId::from_bits(stack as u32), ptr::null(), bytes)?;
        }
        Some(profile)
    }
}

pub fn remove(heap: *mut (), block: NonNull<u8>) {
    with(|samples| samples.live.remove(&(heap.addr(), block.addr().get())));
}

pub fn remove_all(heap: *mut (), as_leaks: bool) {
    with(|Samples { live, leaked }| {
        for (_, (stack, bytes)) in live.extract_if(|&(owner, _), _| owner == heap.addr()) {
            if as_leaks && let Some(total) = intern(leaked, stack.bits().into(), || Some(0)) {
                *total += bytes;
            }
        }
    });
}

pub fn visit_locks(visit: VisitLock) {
    visit(SAMPLES.raw());
}

pub fn unload() {
    with(|samples| *samples = NONE);
}
