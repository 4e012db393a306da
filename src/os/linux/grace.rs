//! Waits for threads that are about to call a key's destructor.
//!
//! The C library reads a destructor and then calls it, with no lock. Deleting the key does not stop a thread
//! that is between the two, and nothing in the library tells of it. But such a thread is not asleep, and a
//! little processor time takes it past that point.

use core::ffi::CStr;

use super::{milliseconds, nanoseconds, sleep};
use crate::os::text;

/// Far more than those few instructions and their page faults take.
const ENOUGH_NANOSECONDS: u64 = 1_000_000;
/// A thread may be stuck in a driver, or starved.
const PATIENCE_MILLISECONDS: u64 = 2000;

/// Returns once each other thread has been seen asleep, has run for a while, or has ended. The C library
/// allocates.
pub fn let_other_threads_move_on() {
    let deadline = milliseconds() + PATIENCE_MILLISECONDS;
    for_each_other_thread(|thread| {
        let Some(start) = processor_time(thread) else { return };
        while is_awake(thread)
            && processor_time(thread).is_some_and(|now| now < start + ENOUGH_NANOSECONDS)
            && milliseconds() < deadline
        {
            sleep(50);
        }
    });
}

fn for_each_other_thread(visit: impl Fn(libc::pid_t)) {
    // SAFETY: the directory is open while it is read, and an entry's name is a C string.
    unsafe {
        let threads = libc::opendir(c"/proc/self/task".as_ptr());
        if threads.is_null() {
            return;
        }
        let own = libc::syscall(libc::SYS_gettid) as libc::pid_t;
        while let Some(entry) = libc::readdir(threads).as_ref() {
            let name = CStr::from_ptr(entry.d_name.as_ptr()).to_str();
            name.into_iter().flat_map(str::parse).filter(|&thread| thread != own).for_each(&visit);
        }
        libc::closedir(threads);
    }
}

/// In nanoseconds. `None` once the thread has ended.
fn processor_time(thread: libc::pid_t) -> Option<u64> {
    // The kernel's name for the clock, as `pthread_getcpuclockid` forms it.
    nanoseconds(!thread << 3 | 6)
}

/// Whether it is running, waiting for a processor, or waiting for a page.
fn is_awake(thread: libc::pid_t) -> bool {
    let (mut path, mut line) = ([0; 48], [0u8; 48]);
    let path = text::format(&mut path, format_args!("/proc/self/task/{thread}/stat"));
    // SAFETY: `path` is a C string, and `line` is writable. If the open fails, so do the other two.
    unsafe {
        let file = libc::open(path.as_ptr(), libc::O_RDONLY | libc::O_CLOEXEC);
        libc::read(file, line.as_mut_ptr().cast(), line.len());
        libc::close(file);
    }
    // The line opens "id (name) state", and only numbers follow.
    matches!(line.rsplit(|&byte| byte == b')').next(), Some([b' ', b'R' | b'D', ..]))
}
