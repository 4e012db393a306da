//! The sampling profiler: starting it, taking a sample, and reading the result.

use core::num::NonZero;
use core::ptr::{self, NonNull};

use super::{SAMPLER, guard, journal, samples};
use crate::abi::status::{Error, VTH_NO_MEMORY, VTH_NOT_PROFILING, VTH_WRONG_KIND};
use crate::base::collections::Text;
use crate::base::stacks::{self, DEEP, Naming, StackId};
use crate::heap::Heap;
use crate::heap::class::Class;
use crate::heap::span::Span;
use crate::heap::thread::{Cache, Side};
use crate::os;

/// Options for a profile.
#[derive(Clone, Copy, Debug, Default)]
pub struct ProfileOptions {
    /// The mean number of allocated bytes between two samples. 0 is the default rate.
    pub bytes_per_sample: usize,
    /// How many sampled blocks, live or freed, have a guard page at any time.
    pub guarded_blocks: usize,
}

impl Heap {
    /// Starts to sample, or changes the options and keeps the samples.
    pub fn start_profile(&self, options: ProfileOptions) -> Result<(), Error> {
        if options.guarded_blocks > 0 {
            // The pages of a region are the user's to protect.
            self.source.region.is_none().then_some(()).ok_or(Error(VTH_WRONG_KIND))?;
            guard::catch_faults().ok_or(Error(VTH_NO_MEMORY))?;
        }
        // The fast paths jump to these, and so leave no frame of their own.
        stacks::note_entries(&[Self::allocate_slow as _, Self::allocate_watched as _, Self::move_small as _]);
        stacks::note_entries(&[Self::allocate_large as _, Self::note_large as _, Self::reallocate_slow as _]);
        stacks::note_entries(&[Self::deallocate_slow as _, Self::deallocate_unusual as _]);
        let sampler = self.open_cache(SAMPLER).ok_or(Error(VTH_NO_MEMORY))?;
        self.change_watch(|watch| {
            watch.sampler.set(Some(sampler));
            watch.guarded_blocks.set(options.guarded_blocks);
            samples::with(|_| watch.rate.start(NonZero::new(options.bytes_per_sample)));
        });
        Ok(())
    }

    /// Forgets the samples too.
    pub fn stop_profile(&self) {
        if self.is_profiled() {
            self.change_watch(|watch| _ = samples::with(|_| watch.rate.stop()));
            samples::remove_all(self.identity(), false);
        }
    }

    pub fn is_profiled(&self) -> bool {
        self.watch.rate.interval() > 0
    }

    /// The estimated live bytes by call stack.
    pub fn folded_profile(&self) -> Result<Text, Error> {
        self.is_profiled().then_some(()).ok_or(Error(VTH_NOT_PROFILING))?;
        let profile = samples::with(|samples| samples.profile(Some(self.identity()))).flatten();
        profile.and_then(|profile| profile.folded(Naming::Symbols)).ok_or(Error(VTH_NO_MEMORY))
    }

    /// Tells the profiler of a reading of the live bytes.
    pub(in crate::heap) fn note_live(&self, bytes: usize) {
        if self.is_profiled() {
            samples::with(|_| self.watch.rate.note_live(bytes));
        }
    }

    /// Lets an open bin serve the blocks before its next sample, given its number of pops when the countdown was
    /// last right. The cache's lock is held.
    #[inline]
    pub(super) fn resume_countdown(&self, cache: &Cache, class: Class, served: u32) {
        let (bin, countdown) = (cache.bin(Side::Local, class), &cache.watch.countdowns[class]);
        let interval = self.watch.rate.interval();
        if self.watch.is_observed.get() {
            bin.allow_pops(0);
        } else if interval > 0 {
            let left = match countdown.interval.get() as usize == interval {
                true => countdown.due.get().saturating_sub(served) as usize,
                false => cache.watch.random.blocks_to_skip(class.size(), interval),
            };
            countdown.due.set(bin.allow_pops(left));
            countdown.interval.set(interval as u32);
        }
    }

    /// Decides on an allocation that a bin has refused. Returns the interval if it is to be sampled.
    #[inline]
    pub(super) fn take_turn(&self, cache: &Cache, class: Class) -> Option<usize> {
        let countdown = &cache.watch.countdowns[class];
        let (running, current) = (countdown.interval.get() as usize, self.watch.rate.interval());
        if running == 0 {
            cache.watch.random.chooses(class.size(), current).then_some(())?;
        } else if cache.bin(Side::Local, class).pops() < countdown.due.get() {
            // A refill follows, whose first block is no pop.
            countdown.due.update(|due| due - 1);
            return None;
        }
        let _owner = cache.habits.lock();
        countdown.clear();
        if cache.len(Side::Local, class) > 0 {
            self.resume_countdown(cache, class, 0);
        }
        Some(if running == 0 { current } else { running })
    }

    /// A block and its usable size. `None` if memory is short, which the ordinary path knows how to deal with.
    #[inline(always)]
    pub(super) fn allocate_sample(
        &self,
        class: Class,
        aligned_size: usize,
        interval: usize,
    ) -> Option<(NonNull<u8>, usize)> {
        let (sampler, stack) = (self.watch.sampler.get()?, stacks::capture(DEEP));
        let (block, usable) = match self.allocate_guarded(aligned_size, stack) {
            Some(block) => (block, aligned_size),
            None => (self.allocate_from_sampler(sampler, class)?, class.size()),
        };
        self.record(block, stack, class.size().max(interval));
        Some((block, usable))
    }

    /// A large block is in no span lists, so its record names the sampler's to say that it is sampled.
    #[inline(always)]
    pub(super) fn sample_large(&self, span: &Span, start: NonNull<u8>) {
        span.lists.set(ptr::null_mut());
        let Some(sampler) = self.watch.sampler.get() else { return };
        if self.watch.rate.is_news(self.peak.estimate()) {
            self.note_live(self.peak.estimate());
        }
        let (size, interval) = (span.block_size.get(), self.watch.rate.interval());
        if self.cache().is_some_and(|cache| cache.watch.random.chooses(size, interval)) {
            span.lists.set(ptr::from_ref(&sampler.spans).cast_mut().cast());
            self.record(start, stacks::capture(DEEP), size.max(interval));
        }
    }

    fn record(&self, block: NonNull<u8>, stack: StackId, bytes: usize) {
        let now = os::milliseconds();
        samples::with(|samples| {
            self.watch.rate.note_sample(now);
            self.is_profiled().then(|| samples.insert(self.identity(), block, stack, bytes))
        });
        journal::write_if_due(now);
    }
}

#[test]
fn a_heap_that_is_profiled_from_the_start_still_favours_its_first_thread() {
    use crate::allocator::Allocator;
    let options = crate::heap::Options::default();
    let heap = Heap::new(crate::heap::Source::new(&options).unwrap(), &options);
    heap.settle(ptr::null_mut());
    heap.start_profile(ProfileOptions::default()).unwrap();
    let own = heap.cache().unwrap();
    let is_favoured = heap.caches.favourite().is_some_and(|favourite| ptr::eq(favourite, own));
    // SAFETY: no call follows.
    unsafe { heap.dispose() }.unwrap();
    assert!(is_favoured);
}
