//! Records each distinct call stack once, and looks up names only when a report needs them.
//!
//! A frame is kept as a module's path and an offset, so it can be named after the module has unloaded.

use core::ffi::CStr;
use core::fmt::{self, Write};
use core::ops::Range;

use super::entries;
use super::frame::{Escaped, Frame, Writer};
use crate::base::collections::{self, List, Map, Text, append, list, map, push};
use crate::base::sync::{Lock, VisitLock};
use crate::os::backtrace::{self, Module, PathBuffer, Registers, fingerprint};

/// The most frames that are kept of a stack.
pub const DEEP: usize = 128;

/// One more than a stack's index, so that the default is a stack that was not recorded.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct StackId(u32);

impl StackId {
    pub const BITS: u32 = 26;

    /// Takes the low [`StackId::BITS`], which [`StackId::bits`] gave.
    #[inline(always)]
    pub fn from_bits(bits: u32) -> Self {
        Self(bits & ((1 << Self::BITS) - 1))
    }

    #[inline(always)]
    pub fn bits(self) -> u32 {
        self.0
    }
}

/// How frames are shown.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Naming {
    /// By function, file and line, as far as there is debug information.
    Symbols,
    /// By module and offset, which reads no file and starts no program.
    Offsets,
}

/// Where some items lie in a list.
#[derive(Clone, Copy, Default)]
pub struct Run(u32, u32);

impl Run {
    /// Indexing would bring in the Unicode tables, for its panic message.
    pub fn of(self, text: &str) -> &str {
        text.get(self.range()).expect("a run is of whole characters")
    }

    pub fn new(range: Range<usize>) -> Option<Self> {
        Some(Self(range.start as u32, range.end.try_into().ok()?))
    }

    pub fn range(self) -> Range<usize> {
        self.0 as usize..self.1 as usize
    }
}

/// A module as it was loaded. One that is rebuilt, or loaded elsewhere, is another.
#[derive(Clone, Copy)]
struct Image {
    /// In `paths`, with a zero after it.
    path: Run,
    build: Option<u64>,
}

/// A call instruction.
#[derive(Clone, Copy)]
struct Site {
    image: usize,
    offset: usize,
    is_entry: bool,
    /// Once looked up, a line for each function there: its name, a tab, and `file:line` if that is known.
    names: Option<Run>,
}

struct Table {
    /// Leads from the fingerprint of an image, a site or a stack to its index.
    indices: Map<u64, usize>,
    images: List<Image>,
    paths: List<u8>,
    sites: List<Site>,
    /// Runs of `frames`, which are indices of sites.
    stacks: List<Run>,
    frames: List<u32>,
    names: Text,
    /// How the names of the user's own allocation helpers begin, a line for each.
    skipped: Text,
}

impl Table {
    #[inline(never)]
    fn index(&self, key: u64) -> Option<usize> {
        self.indices.get(&key).copied()
    }

    #[inline(never)]
    fn note_index(&mut self, key: u64, index: usize) -> Option<usize> {
        collections::intern(&mut self.indices, key, || Some(index)).copied()
    }

    const fn new() -> Self {
        Self {
            indices: map(),
            images: list(),
            paths: list(),
            sites: list(),
            stacks: list(),
            frames: list(),
            names: Text::new(),
            skipped: Text::new(),
        }
    }

    fn sites_of(&self, stack: StackId) -> &[u32] {
        let run = stack.0.checked_sub(1).and_then(|index| self.stacks.get(index as usize));
        run.map_or(&[], |run| &self.frames[run.range()])
    }

    fn path(&self, image: usize) -> &[u8] {
        &self.paths[self.images[image].path.range()]
    }
}

static TABLE: Lock<Table> = Lock::new(Table::new());

/// The index under a fingerprint. If there is none, `prepare` runs with no lock held, and `add` then takes
/// what it gave.
fn index_of<T>(
    key: u64,
    prepare: impl FnOnce() -> Option<T>,
    add: impl FnOnce(&mut Table, T) -> Option<usize>,
) -> Option<usize> {
    let known = TABLE.lock().index(key);
    known.or_else(|| {
        let prepared = prepare()?;
        let mut table = TABLE.lock();
        let index = table.index(key).or_else(|| add(&mut table, prepared))?;
        table.note_index(key, index)
    })
}

/// # Safety
/// As for [`backtrace::walk`].
#[cold]
#[inline(never)]
pub unsafe fn intern(key: u64, innermost: Registers, depth: usize) -> Option<StackId> {
    let find_sites = || {
        let (mut sites, mut count, mut is_whole) = ([0; DEEP], 0, true);
        // SAFETY: the contract is the same, and each address is on this thread's stack.
        unsafe {
            backtrace::walk(innermost, depth.min(DEEP), |address, stamp| {
                // A return address may belong to the next line, but the byte before it is part of the call.
                let site = intern_site(address - 1, stamp);
                (sites[count], is_whole) = (site.unwrap_or(0) as u32, is_whole && site.is_some());
                count += 1;
            });
        }
        is_whole.then_some((sites, count))
    };
    let index = index_of(key, find_sites, |table, (sites, count)| {
        let run = Run::new(append(&mut table.frames, &sites[..count])?)?;
        push(&mut table.stacks, run).filter(|index| (index + 1) >> StackId::BITS == 0)
    })?;
    Some(StackId(index as u32 + 1))
}

/// # Safety
/// The address is that of a frame on this thread's stack.
unsafe fn intern_site(address: usize, stamp: u64) -> Option<usize> {
    let describe = || {
        // SAFETY: a module with a frame on this thread's stack stays loaded.
        let module = unsafe { Module::at(address) };
        let module = module.as_ref();
        Some(Site {
            image: intern_image(module)?,
            offset: address - module.map_or(0, Module::base),
            is_entry: module.is_some_and(|module| entries::holds(module, address)),
            names: None,
        })
    };
    index_of(fingerprint([address as u64, stamp]), describe, |table, site| push(&mut table.sites, site))
}

/// Code in no module has an image with an empty path.
#[inline(never)]
fn intern_image(module: Option<&Module>) -> Option<usize> {
    let (identity, buffer): (_, &mut PathBuffer) = (module.map(Module::identity), &mut [0; _]);
    let path = module.map_or(&[][..], |module| module.path(buffer));
    index_of(
        identity.map_or(0, |identity| identity.fingerprint),
        || Some(()),
        |table, ()| {
            let start = append(&mut table.paths, path)?.start;
            let path = Run::new(start..push(&mut table.paths, 0)? + 1)?;
            push(&mut table.images, Image { path, build: identity.and_then(|identity| identity.build) })
        },
    )
}

/// Looks up the names in some stacks, which is quicker for all at once. Without memory, frames stay offsets.
pub fn look_up(wanted: &[StackId], naming: Naming) {
    while naming == Naming::Symbols && backtrace::can_describe() && look_up_in_one_image(wanted).is_some() {}
}

/// `None` once no image has names left to look up.
fn look_up_in_one_image(wanted: &[StackId]) -> Option<()> {
    let (mut path, mut chosen, mut offsets) = (list(), map::<u64, usize>(), list());
    let table = TABLE.lock();
    let mut image = None;
    for &index in wanted.iter().flat_map(|&stack| table.sites_of(stack)) {
        let site = table.sites[index as usize];
        if site.names.is_none() && *image.get_or_insert(site.image) == site.image {
            collections::intern(&mut chosen, index.into(), || push(&mut offsets, site.offset))?;
        }
    }
    let image = image?;
    append(&mut path, table.path(image))?;
    let build = table.images[image].build;
    drop(table);

    let path = CStr::from_bytes_until_nul(&path).ok()?;
    // A file that has been rebuilt would give the names of other code.
    let is_current = build.is_none() || backtrace::build_of_file(path) == build;
    let (text, runs) = names_at(path, if is_current { &offsets } else { &[] })?;
    let mut table = TABLE.lock();
    for (&site, &position) in &chosen {
        let start = table.names.len();
        table.names.write_str(runs.get(position).map_or("", |run| run.of(&text))).ok()?;
        table.sites[site as usize].names = Run::new(start..table.names.len());
    }
    Some(())
}

/// The `names` of each offset's site.
fn names_at(path: &CStr, offsets: &[usize]) -> Option<(Text, List<Run>)> {
    let (mut text, mut runs, mut is_whole) = (Text::new(), list(), true);
    let mut add = |symbol: backtrace::Symbol| {
        while runs.len() <= symbol.index {
            push(&mut runs, Run::new(text.len()..text.len())?)?;
        }
        write!(text, "{}\t", Escaped(symbol.function)).ok()?;
        symbol.source.map_or(Ok(()), |(file, line)| write!(text, "{}:{line}", Escaped(file))).ok()?;
        text.write_char('\n').ok()?;
        runs[symbol.index].1 = text.len().try_into().ok()?;
        Some(())
    };
    if !offsets.is_empty() {
        backtrace::describe(path, offsets, &mut |symbol| is_whole &= add(symbol).is_some());
    }
    is_whole.then_some((text, runs))
}

/// Has `writer` write a stack's frames, innermost first, with those of inlined functions. It runs under the
/// table's lock.
pub fn write(out: &mut dyn Write, stack: StackId, naming: Naming, writer: Writer) -> fmt::Result {
    let buffer: &mut PathBuffer = &mut [0; _];
    let from_environment =
        backtrace::variable(c"VTHEAP_SKIP_FRAMES", buffer).and_then(|it| str::from_utf8(it).ok());
    let table = TABLE.lock();
    let prefixes = table.skipped.split('\n').chain(from_environment.unwrap_or_default().split(','));
    let mut frames = list();
    for &index in table.sites_of(stack) {
        let Site { image, offset, is_entry, names } = table.sites[index as usize];
        let path = table.path(image).strip_suffix(b"\0").unwrap_or_default();
        let module = path.rsplit(|byte| b"/\\".contains(byte)).next().unwrap_or_default();
        let names = names.filter(|_| naming == Naming::Symbols).map_or("", |names| names.of(&table.names));
        for line in if names.is_empty() { "\t" } else { names }.split_terminator('\n') {
            let (function, source) = line.split_once('\t').unwrap_or_default();
            let mut frame = Frame { function, source, module, offset, is_entry, is_skipped: false };
            frame.is_skipped =
                prefixes.clone().any(|prefix| frame.is_named_like(&[prefix.trim_ascii_start()]));
            push(&mut frames, frame).ok_or(fmt::Error)?;
        }
    }
    writer(out, &frames)
}

/// From now on, reports look past functions whose names begin so, as they do past the standard library's.
pub fn skip_frames(prefix: &[u8]) -> Option<()> {
    let mut line = Text::new();
    writeln!(line, "{}", Escaped(prefix)).ok()?;
    let skipped = &mut TABLE.lock().skipped;
    let is_known = skipped.split_inclusive('\n').any(|known| known == &*line);
    if is_known { Some(()) } else { skipped.write_str(&line).ok() }
}

pub fn visit_locks(visit: VisitLock) {
    visit(TABLE.raw());
}

/// Returns whether there were any stacks.
pub fn clear() -> bool {
    !core::mem::replace(&mut *TABLE.lock(), Table::new()).stacks.is_empty()
}
