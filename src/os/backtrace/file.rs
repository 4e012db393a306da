//! Files on Linux.

use core::ffi::{CStr, c_int};
use core::{ptr, slice};

use crate::os;

/// An open descriptor, which a program that is started does not inherit.
pub struct File(pub c_int);

impl File {
    fn own(descriptor: c_int) -> Option<Self> {
        (descriptor >= 0).then(|| Self(descriptor))
    }

    pub fn open(path: &CStr, flags: c_int) -> Option<Self> {
        // SAFETY: the path is a C string.
        Self::own(unsafe { libc::open(path.as_ptr(), flags | libc::O_CLOEXEC, 0o666) })
    }

    /// A file in memory. Its descriptor lies above the standard streams even if those are closed.
    pub fn scratch() -> Option<Self> {
        // SAFETY: the name is a C string.
        unsafe {
            let file = Self::own(
                libc::syscall(libc::SYS_memfd_create, c"vtheap".as_ptr(), libc::MFD_CLOEXEC) as c_int,
            )?;
            Self::own(libc::fcntl(file.0, libc::F_DUPFD_CLOEXEC, 3))
        }
    }

    pub fn write(&self, mut bytes: &[u8]) -> Option<()> {
        while !bytes.is_empty() {
            // SAFETY: the bytes are readable.
            let written = retrying(|| unsafe { libc::write(self.0, bytes.as_ptr().cast(), bytes.len()) });
            bytes = &bytes[usize::try_from(written).ok()?..];
        }
        Some(())
    }

    /// Returns the new position.
    pub fn seek(&self, whence: c_int) -> Option<usize> {
        // SAFETY: it has no preconditions.
        unsafe { libc::lseek(self.0, 0, whence) }.try_into().ok()
    }

    /// # Safety
    /// Any bytes are a valid `T`.
    pub unsafe fn read_at<T>(&self, offset: u64) -> Option<T> {
        let mut value = core::mem::MaybeUninit::<T>::uninit();
        // SAFETY: the value is writable, and is used only if all of it was read.
        unsafe {
            let read = libc::pread(self.0, value.as_mut_ptr().cast(), size_of::<T>(), offset as i64);
            (read == size_of::<T>() as isize).then(|| value.assume_init())
        }
    }

    /// # Safety
    /// Nothing else changes the file meanwhile.
    pub unsafe fn with_contents(&self, read: impl FnOnce(&[u8])) -> Option<()> {
        let size = self.seek(libc::SEEK_END)?;
        // SAFETY: the mapping is read only until it is removed.
        unsafe {
            let start = libc::mmap(ptr::null_mut(), size, libc::PROT_READ, libc::MAP_PRIVATE, self.0, 0);
            (start != libc::MAP_FAILED).then(|| {
                read(slice::from_raw_parts(start.cast(), size));
                libc::munmap(start, size);
            })
        }
    }
}

impl Drop for File {
    fn drop(&mut self) {
        // SAFETY: the descriptor is this file's own.
        unsafe { libc::close(self.0) };
    }
}

/// Repeats a call that a signal interrupts.
pub fn retrying(call: impl Fn() -> isize) -> isize {
    loop {
        let result = call();
        if result >= 0 || os::system::last_error() != libc::EINTR {
            return result;
        }
    }
}

/// Keeps `pthread_cancel` from ending the thread inside the library, and leaves `errno` as it was.
pub fn without_cancelling<T>(work: impl FnOnce() -> T) -> T {
    const PTHREAD_CANCEL_DISABLE: c_int = 1;
    unsafe extern "C" {
        safe fn pthread_setcancelstate(state: c_int, previous: &mut c_int) -> c_int;
    }
    let mut previous = 0;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &mut previous);
    let result = os::quietly(work);
    pthread_setcancelstate(previous, &mut 0);
    result
}
