//! An [`Allocator`] as others see it. Tables are generated for each allocator type, so that a slot is
//! that allocator's fast path with no second dispatch.

pub mod dl;
pub mod mt;
pub mod rtti;

use crate::abi::status::{Error, VTH_NO_MEMORY};
use crate::allocator::Allocator;
use crate::handle::Handle;

/// Builds an allocator at its final address, behind every face.
#[inline]
pub fn dress<A: Allocator>(build: impl FnOnce() -> A) -> Result<Handle, Error> {
    let handle = Handle::place(mt::table::<A>(), build).ok_or(Error(VTH_NO_MEMORY))?;
    for (object, table) in handle.header().dl_objects.iter().zip(dl::tables::<A>()) {
        object.set(table.cast_mut());
    }
    Ok(handle)
}
