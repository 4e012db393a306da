//! What is using the memory: the counters in detail, the sampling profiler and the observer.

use core::ffi::c_void;
use core::fmt;
use core::ptr::{self, NonNull};

use super::Allocator;
use crate::abi::status::{Error, VTH_WRITE_FAILED};
use crate::capi::vth_allocator;
use crate::heap::{self, Heap};
pub use crate::heap::{ProfileOptions, SizeClass, Usage};
use crate::inspect::{self, Summary};
use crate::registry;

/// Is told of each block of a heap, with its usable size, as [`vth_observe`](crate::capi::vth_observe) describes.
/// A panic in either method aborts.
pub trait Observer: Sync {
    fn allocated(&self, block: NonNull<u8>, size: usize);
    fn freed(&self, block: NonNull<u8>, size: usize);
}

/// For a heap. Other allocators give `VTH_WRONG_KIND`, except where a method names them.
impl Allocator {
    /// The peak, the committed bytes and a table by size.
    ///
    /// ```
    /// let heap = vtheap::Heap::new()?;
    /// drop(allocator_api2::vec::Vec::<u8, _>::with_capacity_in(1 << 20, &heap));
    /// let number = allocator_api2::boxed::Box::new_in(7, &heap);
    /// let usage = heap.usage()?;
    /// assert_eq!((usage.live_bytes, usage.peak_live_bytes), (16, 1 << 20));
    /// assert_eq!((usage.classes[0].block_size, usage.classes[0].live_blocks), (16, 1));
    /// heap.reset_peak()?;
    /// assert_eq!(heap.usage()?.peak_live_bytes, 16);
    /// # Ok::<(), vtheap::Error>(())
    /// ```
    pub fn usage(&self) -> Result<Usage, Error> {
        inspect::heap(&self.handle()).map(Heap::usage)
    }

    /// Has the peak start again from the bytes that are live now.
    pub fn reset_peak(&self) -> Result<(), Error> {
        inspect::heap(&self.handle()).map(Heap::reset_peak)
    }

    /// Shows each block that is live at one moment, and its usable size, for as long as `visit` returns true.
    /// It also works for a debug allocator.
    ///
    /// ```
    /// let heap = vtheap::Heap::new()?;
    /// let number = allocator_api2::boxed::Box::new_in(7, &heap);
    /// let mut blocks = Vec::new();
    /// heap.walk(|block, size| {
    ///     blocks.push((block.as_ptr().cast_const(), size));
    ///     true
    /// })?;
    /// assert_eq!(blocks, [((&raw const *number).cast(), 16)]);
    /// # Ok::<(), vtheap::Error>(())
    /// ```
    pub fn walk(&self, mut visit: impl FnMut(NonNull<u8>, usize) -> bool) -> Result<(), Error> {
        inspect::walk(self.handle(), &mut visit)
    }

    /// Starts to sample allocations, as [`vth_profile_start_with`](crate::capi::vth_profile_start_with) does.
    ///
    /// ```
    /// let heap = vtheap::Heap::new()?;
    /// heap.start_profile(vtheap::ProfileOptions::default())?;
    /// let texture = allocator_api2::vec::Vec::<u8, _>::with_capacity_in(1 << 20, &heap);
    /// let mut stacks = String::new();
    /// heap.write_profile(&mut stacks)?;
    /// assert!(stacks.ends_with(" 1048576\n"));
    /// heap.stop_profile()?;
    /// assert!(heap.write_profile(&mut stacks).is_err());
    /// # Ok::<(), vtheap::Error>(())
    /// ```
    pub fn start_profile(&self, options: ProfileOptions) -> Result<(), Error> {
        inspect::start_profile(self.handle(), options)
    }

    /// Stops sampling, and forgets the samples.
    pub fn stop_profile(&self) -> Result<(), Error> {
        inspect::stop_profile(self.handle())
    }

    /// Writes the estimated live bytes by call stack, in the folded format that flame-graph viewers read.
    pub fn write_profile(&self, out: &mut impl fmt::Write) -> Result<(), Error> {
        write(out, &inspect::folded_profile(self.handle())?)
    }

    /// Replaces the heap's observer.
    ///
    /// ```
    /// use std::ptr::NonNull;
    /// use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
    ///
    /// struct Live(AtomicUsize);
    /// impl vtheap::Observer for Live {
    ///     fn allocated(&self, _: NonNull<u8>, size: usize) { self.0.fetch_add(size, Relaxed); }
    ///     fn freed(&self, _: NonNull<u8>, size: usize) { self.0.fetch_sub(size, Relaxed); }
    /// }
    /// static LIVE: Live = Live(AtomicUsize::new(0));
    ///
    /// let heap = vtheap::Heap::new()?;
    /// heap.observe(&LIVE)?;
    /// drop(allocator_api2::boxed::Box::new_in([0u8; 100], &heap));
    /// let number = allocator_api2::boxed::Box::new_in(7, &heap);
    /// heap.stop_observing()?;
    /// drop(number);
    /// assert_eq!(LIVE.0.load(Relaxed), 16);
    /// # Ok::<(), vtheap::Error>(())
    /// ```
    pub fn observe<O: Observer>(&self, observer: &'static O) -> Result<(), Error> {
        unsafe extern "C" fn call<O: Observer, const FREED: bool>(
            block: *mut c_void,
            size: usize,
            context: *mut c_void,
        ) {
            // SAFETY: the heap passes a block, and the context that it was given.
            let (observer, block) = unsafe { (&*context.cast::<O>(), NonNull::new_unchecked(block.cast())) };
            if FREED { observer.freed(block, size) } else { observer.allocated(block, size) }
        }
        let context = ptr::from_ref(observer).cast_mut().cast();
        let observer =
            heap::Observer { allocated: Some(call::<O, false>), freed: Some(call::<O, true>), context };
        // SAFETY: the observer lasts for good, and any thread may use it.
        inspect::heap(&self.handle()).map(|heap| unsafe { heap.observe(observer) })
    }

    pub fn stop_observing(&self) -> Result<(), Error> {
        inspect::heap(&self.handle()).map(Heap::stop_observing)
    }
}

/// One live allocator, as it was when [`allocators`] listed it.
#[derive(Clone, Copy)]
pub struct AllocatorInfo(Summary);

impl AllocatorInfo {
    /// Its handle, which its owner may have destroyed since.
    pub fn as_ptr(&self) -> *mut vth_allocator {
        self.0.handle.as_ptr()
    }

    /// Its kind, and its name or address.
    pub fn description(&self) -> &str {
        &self.0.description
    }

    /// `None` over a foreign `DLAllocator`, which is not asked.
    pub fn live_blocks(&self) -> Option<usize> {
        self.0.live.map(|(blocks, _)| blocks)
    }

    /// Likewise.
    pub fn live_bytes(&self) -> Option<usize> {
        self.0.live.map(|(_, bytes)| bytes)
    }
}

/// The live allocators of this copy of the library, oldest first.
///
/// ```
/// let heap = vtheap::Heap::with_options(vtheap::HeapOptions { name: "audio", ..Default::default() })?;
/// let listed = vtheap::allocators()?.find(|listed| listed.as_ptr() == heap.as_ptr()).unwrap();
/// assert_eq!((listed.description(), listed.live_bytes()), ("heap \"audio\"", Some(0)));
///
/// let mut text = String::new();
/// vtheap::write_usage(&mut text)?;
/// assert!(text.contains("heap \"audio\": 0 live bytes"));
/// # Ok::<(), vtheap::Error>(())
/// ```
pub fn allocators() -> Result<impl ExactSizeIterator<Item = AllocatorInfo>, Error> {
    Ok(registry::summaries()?.into_iter().map(AllocatorInfo))
}

/// Writes what [`vth_print_usage`](crate::capi::vth_print_usage) prints.
pub fn write_usage(out: &mut impl fmt::Write) -> Result<(), Error> {
    write(out, &registry::usage_text()?)
}

fn write(out: &mut impl fmt::Write, text: &str) -> Result<(), Error> {
    out.write_str(text).map_err(|fmt::Error| Error(VTH_WRITE_FAILED))
}
