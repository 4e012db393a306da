//! `VTHEAP_PROFILE`, `VTHEAP_STATS` and their settings, which do for a built plugin what the calls do.

use core::ffi::CStr;
use core::fmt::Write;
use core::sync::atomic::AtomicU8;
use core::sync::atomic::Ordering::Relaxed;

use super::{Summary, show, write_usage};
use crate::base::collections::Text;
use crate::handle::Handle;
use crate::heap::{self, ProfileOptions};
use crate::os::backtrace::{PathBuffer, variable};
use crate::os::{self, text};
use crate::wrapper::debug::Debug;

const DEFAULT_SECONDS: usize = 10;

/// Whether a variable is set. It is read once, since making a heap must be quick.
struct Switch(&'static CStr, AtomicU8);

static PROFILE: Switch = Switch(c"VTHEAP_PROFILE", AtomicU8::new(Switch::UNREAD));
static STATS: Switch = Switch(c"VTHEAP_STATS", AtomicU8::new(Switch::UNREAD));

impl Switch {
    const UNREAD: u8 = 2;

    fn is_on(&self) -> bool {
        if self.1.load(Relaxed) == Self::UNREAD {
            self.read();
        }
        self.1.load(Relaxed) == 1
    }

    #[cold]
    fn read(&self) {
        let buffer: &mut PathBuffer = &mut [0; _];
        self.1.store(
            variable(self.0, buffer).is_some_and(|value| !matches!(value, b"" | b"0")).into(),
            Relaxed,
        );
    }
}

fn complain(problem: core::fmt::Arguments) {
    os::show(text::format(&mut [0; 256], format_args!("vtheap: {problem}")));
}

fn number(name: &CStr) -> Option<usize> {
    let buffer: &mut PathBuffer = &mut [0; _];
    let value = variable(name, buffer).filter(|value| !value.is_empty())?;
    let number = str::from_utf8(value).ok().and_then(|value| value.parse().ok());
    if number.is_none() {
        let name = name.to_str().unwrap_or_default();
        complain(format_args!("\"{name}\" is ignored, because it is not a whole number"));
    }
    number
}

/// For a heap that is new to its user. This may call the loader, so no lock may be held.
#[inline]
pub fn note_new(handle: Handle) {
    if PROFILE.is_on() {
        profile(handle);
    }
}

#[cold]
fn profile(handle: Handle) -> Option<()> {
    let inner = handle.downcast().and_then(Debug::own_heap).unwrap_or(handle);
    let Some(heap) = inner.as_heap() else {
        complain(format_args!("VTHEAP_PROFILE is ignored under a sanitizer or Valgrind"));
        PROFILE.1.store(0, Relaxed);
        return None;
    };
    let buffer: &mut PathBuffer = &mut [0; _];
    let seconds = number(c"VTHEAP_PROFILE_SECONDS").unwrap_or(DEFAULT_SECONDS);
    heap::start_journal(variable(PROFILE.0, buffer)?, (seconds as u64).saturating_mul(1000));
    let options = ProfileOptions {
        bytes_per_sample: number(c"VTHEAP_PROFILE_BYTES").unwrap_or(0),
        guarded_blocks: number(c"VTHEAP_PROFILE_GUARDS").unwrap_or(0),
    };
    // A heap in a region can have no guard pages.
    let unguarded = |_| heap.start_profile(ProfileOptions { guarded_blocks: 0, ..options });
    heap.start_profile(options).or_else(unguarded).ok()
}

pub fn wants_usage() -> bool {
    STATS.is_on()
}

/// For a heap that will not be there at exit. One that was never used goes unmentioned.
#[inline]
pub fn note_end(handle: Handle) {
    if wants_usage() && handle.as_heap().is_some_and(|heap| heap.usage().peak_live_bytes > 0) {
        let mut text = Text::new();
        let _ = writeln!(text, "vtheap: memory in use when a heap ended")
            .and_then(|()| write_usage(&mut text, &Summary::of(handle)));
        show(&text);
    }
}
