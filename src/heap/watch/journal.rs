//! The files of `VTHEAP_PROFILE`: all heaps' samples, at intervals and at the end. There is no thread to write
//! them, so the first sample after each interval does.

use core::ffi::CStr;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU64, AtomicUsize};

use arrayvec::ArrayVec;

use super::samples::{self, Samples};
use crate::base::stacks::{Escaped, Naming, Profile};
use crate::base::sync::{Lock, VisitLock};
use crate::os::backtrace::{PathBuffer, write_file};
use crate::os::{self, text};

type Path = ArrayVec<u8, { size_of::<PathBuffer>() + 64 }>;

/// Empty until the journal starts, and again once it has finished.
static PATH: Lock<Path> = Lock::new(Path::new_const());
static PERIOD_MS: AtomicU64 = AtomicU64::new(0);
/// When the next file is due, or 0: none is, or one is being written.
static DUE: AtomicU64 = AtomicU64::new(0);
static WRITTEN: AtomicUsize = AtomicUsize::new(0);

/// Only the first call counts. With a period of 0, only the last file is written.
pub fn start_journal(path: &[u8], period_ms: u64) {
    let mut kept = PATH.lock();
    if kept.is_empty() && kept.try_extend_from_slice(path).is_ok() {
        PERIOD_MS.store(period_ms, Relaxed);
        schedule();
    }
}

pub fn is_kept() -> bool {
    !PATH.lock().is_empty()
}

fn schedule() {
    let period = PERIOD_MS.load(Relaxed);
    DUE.store(if period > 0 { os::milliseconds().saturating_add(period) } else { 0 }, Relaxed);
}

#[inline]
pub fn write_if_due(now: u64) {
    let due = DUE.load(Relaxed);
    if (1..=now).contains(&due) && DUE.compare_exchange(due, 0, Relaxed, Relaxed).is_ok() {
        write_numbered();
    }
}

/// The plain name is written too, for a process that is killed.
#[cold]
#[inline(never)]
fn write_numbered() {
    let path = PATH.lock().clone();
    write(&path, |samples| samples.profile(None), &[Some(WRITTEN.fetch_add(1, Relaxed) + 1), None]);
    schedule();
}

/// Writes the last file.
pub fn finish_journal() {
    PERIOD_MS.store(0, Relaxed);
    schedule();
    let path = PATH.lock().take();
    write(&path, Samples::final_profile, &[None]);
}

fn write(pattern: &[u8], profile: fn(&Samples) -> Option<Profile>, numbers: &[Option<usize>]) {
    if pattern.is_empty() {
        return;
    }
    let folded = samples::with(|samples| profile(samples))
        .flatten()
        .and_then(|profile| profile.folded(Naming::Symbols));
    let write = |&number| {
        let path = file_name(pattern, number)?;
        write_file(CStr::from_bytes_until_nul(&path).ok()?, folded.as_ref()?.as_bytes())
    };
    if numbers.iter().try_for_each(write).is_none() {
        let path = Escaped(pattern);
        os::show(text::format(
            &mut [0; 512],
            format_args!("vtheap: the profile could not be written to {path}"),
        ));
    }
}

/// As a C string, with the process's id for each `%p`.
fn file_name(mut pattern: &[u8], number: Option<usize>) -> Option<Path> {
    let (mut path, digits) = (Path::new(), &mut [0; 32]);
    while let [first, rest @ ..] = pattern {
        let (part, rest) = match pattern.strip_prefix(b"%p") {
            Some(rest) => (text::format(digits, format_args!("{}", os::process_id())).to_bytes(), rest),
            None => (core::slice::from_ref(first), rest),
        };
        path.try_extend_from_slice(part).ok()?;
        pattern = rest;
    }
    let ending = number.map_or(c"", |number| text::format(digits, format_args!(".{number:04}")));
    path.try_extend_from_slice(ending.to_bytes_with_nul()).ok()?;
    Some(path)
}

pub fn visit_locks(visit: VisitLock) {
    visit(PATH.raw());
}
