//! An [`Allocator`] as others see it. Tables are generated for each allocator type, so that a slot is
//! that allocator's fast path with no second dispatch.

pub mod dl;
mod entries;
pub mod mt;
pub mod rtti;

use crate::allocator::Allocator;
use crate::handle::{EmptyNode, Handle};

/// Moves an allocator into its node, and points the node's objects to the tables for its type.
#[inline]
pub fn install_vtables<A: Allocator>(node: EmptyNode<A>, allocator: A) -> Handle {
    let handle = node.fill(allocator, mt::table::<A>());
    for (object, table) in handle.header().dl_objects.iter().zip(dl::tables::<A>()) {
        object.set(table);
    }
    entries::note::<A>(handle);
    handle
}
