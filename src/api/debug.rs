//! The debug allocator.

use core::fmt;

use super::{Allocator, Owned, kind};
use crate::abi::status::{Error, VTH_NO_MEMORY, VTH_WRITE_FAILED, VTH_WRONG_KIND};
use crate::base::stacks;
use crate::lifecycle::create;
use crate::wrapper::debug::Debug;
/// The fields mean what those of [`vth_debug_options`](crate::capi::vth_debug_options) do.
pub use crate::wrapper::debug::Options as DebugOptions;

/// Finds overruns, underruns, writes after free, double frees and leaks in the allocator that it wraps.
///
/// ```
/// use vtheap::{DebugAllocator, DebugOptions, Heap, capi};
///
/// let heap = Heap::new()?;
/// let debug = DebugAllocator::new(&heap, DebugOptions { skip_symbols: true, ..Default::default() })?;
/// let mut bytes = allocator_api2::vec::Vec::<u8, _>::with_capacity_in(32, &debug);
/// debug.check()?;
///
/// let mut stacks = String::new();
/// debug.write_folded(&mut stacks)?;
/// assert!(stacks.ends_with(" 32\n"));
///
/// unsafe { bytes.as_mut_ptr().add(32).write_volatile(1) }; // a bug
/// assert_eq!(debug.check().unwrap_err().status(), capi::VTH_CORRUPT);
/// # Ok::<(), vtheap::Error>(())
/// ```
pub type DebugAllocator<'a> = Owned<'a, kind::Debug>;

impl<'a> DebugAllocator<'a> {
    pub fn new(inner: &'a Allocator, options: DebugOptions) -> Result<Self, Error> {
        // SAFETY: the wrapper is new, and `inner` is borrowed for `'a`.
        unsafe { Self::adopt(create::debug(inner.handle(), options)) }
    }
}

/// For a [`DebugAllocator`], and for any heap under `VTHEAP_DEBUG`. Other allocators give `VTH_WRONG_KIND`.
impl Allocator {
    /// Checks every live and quarantined block now.
    ///
    /// # Errors
    /// `VTH_CORRUPT`: damage was found, and reported.
    pub fn check(&self) -> Result<(), Error> {
        self.handle().downcast().ok_or(Error(VTH_WRONG_KIND)).and_then(Debug::check)
    }

    /// Writes live bytes by call stack, in the folded format that flame-graph viewers read.
    pub fn write_folded(&self, out: &mut impl fmt::Write) -> Result<(), Error> {
        let text = self.handle().downcast().ok_or(Error(VTH_WRONG_KIND)).map(Debug::folded)?;
        out.write_str(&text.ok_or(Error(VTH_NO_MEMORY))?).map_err(|fmt::Error| Error(VTH_WRITE_FAILED))
    }
}

/// Has reports look past functions whose names begin so, as
/// [`vth_skip_frames`](crate::capi::vth_skip_frames) does.
pub fn skip_frames(prefix: &str) -> Result<(), Error> {
    stacks::skip_frames(prefix.as_bytes()).ok_or(Error(VTH_NO_MEMORY))
}
