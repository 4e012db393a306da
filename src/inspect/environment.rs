//! `VTHEAP_DEBUG`, `VTHEAP_PROFILE`, `VTHEAP_STATS` and their settings, which do for a built plugin what the calls
//! do. A variable that cannot be heeded is named on standard error, once.

use core::ffi::CStr;
use core::fmt::Write;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU8};

use super::{Summary, show, write_usage};
use crate::abi::status::{Error, VTH_WRONG_KIND};
use crate::base::collections::Text;
use crate::handle::Handle;
use crate::heap::{self, ProfileOptions};
use crate::os::backtrace::{PathBuffer, is_set, variable};
use crate::os::{self, text};
use crate::wrapper::debug::{self, Debug};

const DEFAULT_SECONDS: usize = 10;

struct Variable {
    name: &'static CStr,
    has_complained: AtomicBool,
}

static DEBUG: Variable = Variable::new(c"VTHEAP_DEBUG");
static PROFILE: Variable = Variable::new(c"VTHEAP_PROFILE");
static SECONDS: Variable = Variable::new(c"VTHEAP_PROFILE_SECONDS");
static BYTES: Variable = Variable::new(c"VTHEAP_PROFILE_BYTES");
static GUARDS: Variable = Variable::new(c"VTHEAP_PROFILE_GUARDS");
static STATS: Variable = Variable::new(c"VTHEAP_STATS");
static TOOLS: Variable = Variable::new(c"VTHEAP_TOOLS");
static SKIP_FRAMES: Variable = Variable::new(c"VTHEAP_SKIP_FRAMES");

impl Variable {
    const fn new(name: &'static CStr) -> Self {
        Self { name, has_complained: AtomicBool::new(false) }
    }

    #[cold]
    #[inline(never)]
    fn ignore(&self, reason: &str) {
        if !self.has_complained.swap(true, Relaxed) {
            let name = self.name.to_str().unwrap_or_default();
            os::show(text::format(
                &mut [0; 256],
                format_args!("vtheap: {name} is ignored, because {reason}"),
            ));
        }
    }

    /// An empty value counts as none.
    #[inline(never)]
    fn value<'a>(&self, buffer: &'a mut PathBuffer) -> Option<&'a [u8]> {
        is_set(self.name).then_some(())?;
        let value = variable(self.name, buffer);
        if value.is_none() {
            self.ignore("it is too long");
        }
        value
    }

    #[inline(never)]
    fn number(&self) -> Option<usize> {
        let number = str::from_utf8(self.value(&mut [0; _])?).ok().and_then(|value| value.parse().ok());
        if number.is_none() {
            self.ignore("it is not a whole number");
        }
        number
    }

    #[inline(never)]
    fn is_on(&self) -> bool {
        match self.value(&mut [0; _]) {
            Some(b"1") => return true,
            None | Some(b"0") => {}
            Some(_) => self.ignore("it is neither 0 nor 1"),
        }
        false
    }
}

/// The debug allocator that a new heap is to be inside.
pub fn debugging() -> Option<debug::Options> {
    is_set(DEBUG.name).then_some(())?;
    let skip_stacks = match variable(DEBUG.name, &mut [0; 8]) {
        Some(b"0") => return None,
        Some(b"1") => false,
        Some(b"guards") => true,
        _ => {
            DEBUG.ignore("it is not 0, 1 or guards");
            return None;
        }
    };
    Some(debug::Options { skip_stacks, ..Default::default() })
}

/// What is switched on, or 0 before that is known. It is read once, since making a heap must be quick.
static SWITCHES: AtomicU8 = AtomicU8::new(0);
const IS_READ: u8 = 1;
const WANTS_PROFILE: u8 = 2;
const WANTS_USAGE: u8 = 4;

fn is_on(switch: u8) -> bool {
    if SWITCHES.load(Relaxed) == 0 {
        read_switches();
    }
    SWITCHES.load(Relaxed) & switch != 0
}

#[cold]
#[inline(never)]
fn read_switches() {
    let (mut switches, buffer) = (IS_READ, &mut [0; _]);
    if PROFILE.value(buffer).is_some_and(|path| path != b"0") {
        switches |= WANTS_PROFILE;
    } else {
        for setting in [&SECONDS, &BYTES, &GUARDS] {
            if is_set(setting.name) {
                setting.ignore("VTHEAP_PROFILE names no file");
            }
        }
    }
    if STATS.is_on() {
        switches |= WANTS_USAGE;
    }
    // Lower layers read these two, and say nothing.
    TOOLS.is_on();
    if SKIP_FRAMES.value(buffer).is_some_and(|names| str::from_utf8(names).is_err()) {
        SKIP_FRAMES.ignore("it is not UTF-8");
    }
    SWITCHES.store(switches, Relaxed);
}

/// For a heap that is new to its user. This may call the loader, so no lock may be held.
#[inline]
pub fn note_new(handle: Handle) {
    if is_on(WANTS_PROFILE) {
        profile(handle);
    }
}

#[cold]
fn profile(handle: Handle) -> Option<()> {
    let inner = handle.downcast().and_then(Debug::own_heap).unwrap_or(handle);
    let Some(heap) = inner.as_heap() else {
        PROFILE.ignore("a sanitizer or Valgrind is watching");
        SWITCHES.fetch_and(!WANTS_PROFILE, Relaxed);
        return None;
    };
    let seconds = SECONDS.number().unwrap_or(DEFAULT_SECONDS);
    heap::start_journal(PROFILE.value(&mut [0; _])?, (seconds as u64).saturating_mul(1000));
    let options = ProfileOptions {
        bytes_per_sample: BYTES.number().unwrap_or(0),
        guarded_blocks: GUARDS.number().unwrap_or(0),
    };
    // A debug allocator's own guards and quarantine would take every bad access first.
    let reason = if options.guarded_blocks > 0 && debugging().is_some() {
        "VTHEAP_DEBUG is on"
    } else {
        match heap.start_profile(options) {
            Err(Error(VTH_WRONG_KIND)) => "a heap in a region has no guard pages. Other heaps heed it",
            Err(_) if options.guarded_blocks > 0 => "the system refused",
            result => return result.ok(),
        }
    };
    GUARDS.ignore(reason);
    heap.start_profile(ProfileOptions { guarded_blocks: 0, ..options }).ok()
}

pub fn wants_usage() -> bool {
    is_on(WANTS_USAGE)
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
