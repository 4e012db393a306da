//! The files of `VTHEAP_PROFILE`: all heaps' samples, at intervals and at the end. There is no thread to write
//! them, so the first sample after each interval does.

use core::ffi::CStr;
use core::fmt::Arguments;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};

use super::samples::{self, Samples};
use crate::base::collections::{List, append, list};
use crate::base::stacks::{Escaped, Naming, Profile};
use crate::base::sync::{Lock, VisitLock};
use crate::os::backtrace::{PathBuffer, folder_of, needs_busy_loader, write_file};
use crate::os::{self, text};

/// Empty until the journal starts, and again once it has finished.
static PATH: Lock<List<u8>> = Lock::new(list());
/// How much of the path is the folder that was current. A `%p` there stands for itself.
static FOLDER_LENGTH: AtomicUsize = AtomicUsize::new(0);
/// The process that started the journal. Any other is a forked child.
static PROCESS: AtomicU32 = AtomicU32::new(0);
/// How many copies of the library started a journal before this one.
static EARLIER_COPIES: AtomicUsize = AtomicUsize::new(0);
static PERIOD_MS: AtomicU64 = AtomicU64::new(0);
/// When the next file is due, or 0: none is, or one is being written.
static DUE: AtomicU64 = AtomicU64::new(0);
static WRITTEN: AtomicUsize = AtomicUsize::new(0);

/// Only the first call counts. With a period of 0, only the last file is written.
pub fn start_journal(path: &[u8], period_ms: u64) {
    let mut kept = PATH.lock();
    if !kept.is_empty() {
        return;
    }
    let buffer: &mut PathBuffer = &mut [0; _];
    let (folder, mut whole) = (folder_of(path, buffer).unwrap_or_default(), list());
    if append(&mut whole, folder).and_then(|_| append(&mut whole, path)).is_some() {
        *kept = whole;
        FOLDER_LENGTH.store(folder.len(), Relaxed);
        PROCESS.store(os::process_id(), Relaxed);
        EARLIER_COPIES.store(take_turn().unwrap_or(0), Relaxed);
        PERIOD_MS.store(period_ms, Relaxed);
        schedule();
    }
}

/// Copies of the library share no symbol, so each maps the first free page of a row that all know. The page is
/// never unmapped, since the files of a plugin that has unloaded must be kept too.
fn take_turn() -> Option<usize> {
    // Above the heaps' chunks, and far from where either system puts anything by itself.
    const ROW: usize = 0x3776_7468_0000;
    const STEP: usize = 64 << 10;
    (0..4096).find(|turn| os::patch::map_at(ROW + turn * STEP, 1).is_some())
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
    // The holder of the loader's lock may be waiting for this thread, so a later sample writes the file.
    if (1..=now).contains(&due)
        && !needs_busy_loader()
        && DUE.compare_exchange(due, 0, Relaxed, Relaxed).is_ok()
    {
        write_numbered();
    }
}

/// The plain name is written too, for a process that is killed.
#[cold]
#[inline(never)]
fn write_numbered() {
    let mut path = list();
    append(&mut path, &PATH.lock());
    write(&path, |samples| samples.profile(None), &[Some(WRITTEN.fetch_add(1, Relaxed) + 1), None]);
    schedule();
}

/// Writes the last file.
pub fn finish_journal() {
    PERIOD_MS.store(0, Relaxed);
    schedule();
    let path = core::mem::replace(&mut *PATH.lock(), list());
    write(&path, Samples::final_profile, &[None]);
}

fn write(path: &[u8], profile: fn(&Samples) -> Option<Profile>, numbers: &[Option<usize>]) {
    let Some((folder, pattern @ [_, ..])) = path.split_at_checked(FOLDER_LENGTH.load(Relaxed)) else {
        return;
    };
    let folded = samples::with(|samples| profile(samples))
        .flatten()
        .and_then(|profile| profile.folded(Naming::Symbols));
    let write = |&number| {
        let path = file_name(folder, pattern, number)?;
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

/// As a C string, with the process's id for each `%p`, and endings that keep other writers' files apart.
fn file_name(folder: &[u8], mut pattern: &[u8], number: Option<usize>) -> Option<List<u8>> {
    let (mut path, digits, process) = (list(), &mut [0; 32], os::process_id());
    let mut needs_process = process != PROCESS.load(Relaxed);
    append(&mut path, folder)?;
    while let [first, rest @ ..] = pattern {
        let (part, rest) = match pattern.strip_prefix(b"%p") {
            Some(rest) => {
                needs_process = false;
                (text::format(digits, format_args!("{process}")).to_bytes(), rest)
            }
            None => (core::slice::from_ref(first), rest),
        };
        append(&mut path, part)?;
        pattern = rest;
    }
    let mut end_with = |ending: Arguments| append(&mut path, text::format(digits, ending).to_bytes());
    if let earlier @ 1.. = EARLIER_COPIES.load(Relaxed) {
        end_with(format_args!(".copy{}", earlier + 1))?;
    }
    if needs_process {
        end_with(format_args!(".pid{process}"))?;
    }
    if let Some(number) = number {
        end_with(format_args!(".{number:04}"))?;
    }
    append(&mut path, &[0]).map(|_| path)
}

pub fn visit_locks(visit: VisitLock) {
    visit(PATH.raw());
}
