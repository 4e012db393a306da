//! Lists, maps and text on pages straight from the system, since `malloc` may be the allocator that is calling.
//! Running out of memory is an answer here, so they grow only through the methods of this module.

use core::alloc::Layout;
use core::fmt;
use core::hash::Hash;
use core::ops::{Deref, Range};
use core::ptr::NonNull;

use allocator_api2_02::alloc::{AllocError, Allocator};
use allocator_api2_02::vec::Vec;
use foldhash::fast::FixedState;

use crate::os;

const PAGE: usize = 4096;

#[derive(Clone, Copy, Default)]
pub struct Pages;

fn mapped_size(layout: Layout) -> usize {
    layout.size().max(1).next_multiple_of(PAGE)
}

// SAFETY: each block is a mapping of its own, which only `deallocate` releases.
unsafe impl Allocator for Pages {
    #[inline(never)]
    fn allocate(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        let start = (layout.align() <= PAGE).then(|| os::map(mapped_size(layout))).flatten();
        Ok(NonNull::slice_from_raw_parts(start.ok_or(AllocError)?, layout.size()))
    }

    #[inline(never)]
    unsafe fn deallocate(&self, start: NonNull<u8>, layout: Layout) {
        // SAFETY: `allocate` mapped this much, and the caller gives it up.
        unsafe { os::release(start, mapped_size(layout)) }
    }
}

pub type List<T> = Vec<T, Pages>;
pub type Map<K, V> = hashbrown::HashMap<K, V, FixedState, Pages>;

pub const fn list<T>() -> List<T> {
    List::new_in(Pages)
}

pub const fn map<K, V>() -> Map<K, V> {
    Map::with_hasher_in(FixedState::with_seed(0), Pages)
}

/// Adds items to a list, and returns where they are. If it fails, nothing changes.
#[inline(never)]
pub fn append<T: Copy>(list: &mut List<T>, items: &[T]) -> Option<Range<usize>> {
    let first_page = if list.is_empty() { PAGE / size_of::<T>() } else { 0 };
    list.try_reserve(items.len().max(first_page)).ok()?;
    list.extend_from_slice(items);
    Some(list.len() - items.len()..list.len())
}

/// Adds an item to a list, and returns its index.
pub fn push<T: Copy>(list: &mut List<T>, item: T) -> Option<usize> {
    append(list, &[item]).map(|place| place.start)
}

/// The value under a key, which `make` supplies if there is none.
pub fn intern<K: Eq + Hash, V>(
    map: &mut Map<K, V>,
    key: K,
    make: impl FnOnce() -> Option<V>,
) -> Option<&mut V> {
    map.try_reserve(1).ok()?;
    Some(match map.entry(key) {
        hashbrown::hash_map::Entry::Occupied(entry) => entry.into_mut(),
        hashbrown::hash_map::Entry::Vacant(entry) => entry.insert(make()?),
    })
}

/// A growing string.
pub struct Text(List<u8>);

impl Text {
    pub const fn new() -> Self {
        Self(list())
    }
}

impl Deref for Text {
    type Target = str;

    fn deref(&self) -> &str {
        // SAFETY: only whole strings are appended.
        unsafe { str::from_utf8_unchecked(&self.0) }
    }
}

impl fmt::Write for Text {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        append(&mut self.0, text.as_bytes()).map(drop).ok_or(fmt::Error)
    }
}
