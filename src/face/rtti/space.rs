//! Room for one declaration's type information.

use core::ffi::{CStr, c_char};

const WORDS: usize = 256;

pub struct Space {
    words: [usize; WORDS],
    used: usize,
}

impl Default for Space {
    fn default() -> Self {
        Self { words: [0; _], used: 0 }
    }
}

impl Space {
    /// Zeroed room, directly after the last if that was a whole number of words.
    pub fn reserve<T>(&mut self, count: usize) -> Option<*mut T> {
        const { assert!(align_of::<T>() <= align_of::<usize>()) };
        let end = self.used + count.checked_mul(size_of::<T>())?.div_ceil(size_of::<usize>());
        let room = (&raw mut self.words).cast::<usize>().wrapping_add(self.used);
        (end <= WORDS).then(|| self.used = end).map(|()| room.cast())
    }

    #[inline(never)]
    pub fn put<T>(&mut self, value: T) -> Option<*mut T> {
        // SAFETY: the room is unused, and fits a `T`.
        self.reserve::<T>(1).inspect(|room| unsafe { room.write(value) })
    }

    pub fn put_text(&mut self, text: &CStr) -> Option<*const c_char> {
        let room = self.reserve::<c_char>(text.count_bytes() + 1)?;
        // SAFETY: the room is unused, and its last byte is zero already.
        unsafe { room.copy_from_nonoverlapping(text.as_ptr(), text.count_bytes()) };
        Some(room)
    }

    pub fn holds<T>(&self, pointer: *const T) -> bool {
        self.words.as_ptr_range().contains(&pointer.cast())
    }
}
