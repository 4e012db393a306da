//! A second descriptor for standard error, so that reports outlast a program's closing of the first.

use core::ffi::c_int;
use core::mem::MaybeUninit;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicI32, AtomicU64};

use super::quietly;

/// Out of the way of the numbers that programs and scripts choose.
const LOWEST: c_int = 512;

static SPARE: AtomicI32 = AtomicI32::new(-1);
/// The device and inode that it was opened for.
static FILE: [AtomicU64; 2] = [const { AtomicU64::new(0) }; 2];

fn file_of(descriptor: c_int) -> Option<[u64; 2]> {
    let mut status = MaybeUninit::uninit();
    // SAFETY: a call that succeeds fills its output.
    let status =
        unsafe { (libc::fstat(descriptor, status.as_mut_ptr()) == 0).then(|| status.assume_init()) }?;
    Some([status.st_dev, status.st_ino])
}

/// Lets [`show`](super::show) outlast the closing of standard error. The library must never be unloaded.
pub fn keep_standard_error() {
    // SAFETY: it only makes a new descriptor, and the handler stays loaded.
    quietly(|| unsafe {
        let file = file_of(libc::STDERR_FILENO)?;
        core::iter::zip(&FILE, file).for_each(|(kept, number)| kept.store(number, Relaxed));
        SPARE.store(libc::fcntl(libc::STDERR_FILENO, libc::F_DUPFD_CLOEXEC, LOWEST), Relaxed);
        Some(libc::pthread_atfork(None, None, Some(close_in_child)))
    });
}

/// `None` also if the program has closed it, and perhaps got its number for a file of its own.
pub(super) fn descriptor() -> Option<c_int> {
    let spare = SPARE.load(Relaxed);
    (file_of(spare)? == FILE.each_ref().map(|kept| kept.load(Relaxed))).then_some(spare)
}

/// Otherwise a daemon would keep its caller's pipe open.
extern "C" fn close_in_child() {
    // SAFETY: the descriptor is still the one that was made here.
    quietly(|| descriptor().map(|spare| unsafe { libc::close(spare) }));
    SPARE.store(-1, Relaxed);
}
