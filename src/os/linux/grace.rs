//! Waits for threads to leave a few instructions that never block.
//!
//! One such place is where the C library has read a key's destructor and is about to call it, with no lock:
//! deleting the key does not stop a thread that is between the two. Nothing tells whether a thread is there.
//! But such a thread is not asleep, and a little processor time takes it past that point.

use core::ffi::CStr;
use core::mem::offset_of;

use super::{milliseconds, nanoseconds, sleep};
use crate::os::text;

/// Far more than those few instructions and their page faults take.
const ENOUGH_NANOSECONDS: u64 = 1_000_000;
/// How many threads are watched side by side.
const BATCH: usize = 128;

/// Returns true once each other thread has been seen asleep, has run for a while, or has ended. Returns false
/// if that takes too long, or the threads cannot be listed. It calls no allocator.
pub fn let_other_threads_move_on(patience_milliseconds: u64) -> bool {
    let deadline = milliseconds() + patience_milliseconds;
    let has_moved_on = |&(thread, start): &(libc::pid_t, Option<u64>)| {
        let has_run =
            || start.zip(processor_time(thread)).is_none_or(|(start, now)| now >= start + ENOUGH_NANOSECONDS);
        while is_awake(thread) && !has_run() {
            if milliseconds() > deadline {
                return false;
            }
            sleep(50);
        }
        true
    };
    all_other_threads(|threads| {
        let mut starts = [(0, None); BATCH];
        starts.iter_mut().zip(threads).for_each(|(start, thread)| *start = (thread, processor_time(thread)));
        starts.iter().take_while(|(thread, _)| *thread != 0).all(has_moved_on)
    })
}

/// Whether the threads can be listed, and each batch of them passes.
fn all_other_threads(passes: impl Fn(&mut dyn Iterator<Item = libc::pid_t>) -> bool) -> bool {
    const SHORTEST_ENTRY: usize = 24;
    let mut entries = [0u8; BATCH * SHORTEST_ENTRY];
    // SAFETY: the path is a C string, and `entries` is writable. If the open fails, so do the other calls.
    unsafe {
        let own = libc::syscall(libc::SYS_gettid) as libc::pid_t;
        let flags = libc::O_RDONLY | libc::O_DIRECTORY | libc::O_CLOEXEC;
        let directory = libc::syscall(libc::SYS_open, c"/proc/self/task".as_ptr(), flags);
        let all_passed = loop {
            match libc::syscall(libc::SYS_getdents64, directory, entries.as_mut_ptr(), entries.len()) {
                length @ 1.. if passes(&mut ids(&entries[..length as usize]).filter(|&id| id != own)) => {}
                length => break length == 0,
            }
        };
        libc::syscall(libc::SYS_close, directory);
        all_passed
    }
}

/// The names in a run of directory entries that are numbers.
fn ids(entries: &[u8]) -> impl Iterator<Item = libc::pid_t> {
    let each = core::iter::successors(Some(entries), |entry| {
        let length = entry.get(offset_of!(libc::dirent64, d_reclen)..)?.first_chunk()?;
        entry.get(u16::from_ne_bytes(*length).into()..)
    });
    each.filter_map(|entry| {
        let name = CStr::from_bytes_until_nul(entry.get(offset_of!(libc::dirent64, d_name)..)?).ok()?;
        name.to_str().ok()?.parse().ok()
    })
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
        let file = libc::syscall(libc::SYS_open, path.as_ptr(), libc::O_RDONLY | libc::O_CLOEXEC);
        libc::syscall(libc::SYS_read, file, line.as_mut_ptr(), line.len());
        libc::syscall(libc::SYS_close, file);
    }
    // The line opens "id (name) state", and only numbers follow.
    matches!(line.rsplit(|&byte| byte == b')').next(), Some([b' ', b'R' | b'D', ..]))
}
