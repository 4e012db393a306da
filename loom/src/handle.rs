//! A stand-in for handles. The models use an arena in a buffer, which has no parent to hold one of.

use std::ops::Deref;

use crate::allocator::Allocator;

pub enum Handle {}
pub type Lease = Handle;

impl Handle {
    pub fn downcast<A>(&self) -> Option<&A> {
        match *self {}
    }

    pub fn allocator(&self) -> &dyn Allocator {
        match *self {}
    }
}

impl Deref for Handle {
    type Target = dyn Allocator;

    fn deref(&self) -> &dyn Allocator {
        match *self {}
    }
}
