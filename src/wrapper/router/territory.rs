//! Whether two allocators' blocks can be told apart, and which of the two can say so.

use core::ptr;

use crate::allocator::{Allocator, Origin, inherits};

/// How far an allocator's word on its own memory can be relied on.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Territory {
    Unknown,
    /// Somebody else may be given an address that it has freed.
    Borrowed,
    Exclusive,
}

/// Whether the test holds for an allocator, or for any that lies beneath it.
fn anywhere(allocator: &dyn Allocator, test: &dyn Fn(&dyn Allocator) -> bool) -> bool {
    test(allocator) || allocator.origin().sources().any(|source| anywhere(source, test))
}

impl Territory {
    /// An allocator's territory beside another's. `None` if the other draws on that very memory.
    pub fn of(allocator: &dyn Allocator, other: &dyn Allocator) -> Option<Self> {
        let is_buffer_inside = |beneath: &dyn Allocator| match beneath.origin() {
            Origin::Buffer(address) => allocator.in_territory(address),
            _ => false,
        };
        match allocator.origin() {
            Origin::Inner(inner) => Self::of(inner, other),
            Origin::Either(first, second) => Self::of(first, other).min(match Self::of(second, other) {
                // A table that was taken over has blocks that nobody has a record of.
                Some(Self::Borrowed) if inherits(allocator) => Some(Self::Unknown),
                known => known,
            }),
            _ if anywhere(other, &|beneath| ptr::addr_eq(beneath, allocator)) => None,
            Origin::Foreign(_) => Some(Self::Unknown),
            // Only the buffer's side can judge then.
            _ if anywhere(other, &is_buffer_inside) => Some(Self::Unknown),
            Origin::Supplier(_) => Some(Self::Borrowed),
            Origin::System | Origin::Buffer(_) | Origin::Parent(_) => Some(Self::Exclusive),
        }
    }
}
