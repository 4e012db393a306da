//! Records each distinct call stack once, and looks up names only when a report needs them.
//!
//! A frame is kept as a module's path and an offset, so it can be named after the module has unloaded.

use core::ffi::CStr;
use core::fmt::Write;

use super::entries;
use super::frame::{Escaped, Frame};
use super::list::{Index, List, Slot, Text, fingerprint};
use super::seats::Seats;
use crate::base::sync::{Guard, Lock, VisitLock};
use crate::os::backtrace::{self, PathBuffer};

/// The most frames that are kept of an allocation, for flame graphs, and of a free, for reports.
pub const DEEP: usize = 128;
pub const SHALLOW: usize = 24;

/// One more than an index, so that 0 is a stack that could not be recorded.
#[derive(Clone, Copy, Default)]
pub struct StackId(pub u32);

/// A call instruction.
#[derive(Clone, Copy)]
struct Place {
    module: usize,
    offset: usize,
    is_entry: bool,
    /// Once looked up, a line for each function there: its name, a tab, and `file:line` if that is known.
    names: Option<Slot>,
}

#[derive(Default)]
pub struct Table {
    /// Leads from a path, a place or a stack to its number.
    index: Index,
    /// Paths, each with a zero after it. A module's number is where its path starts.
    paths: List<u8>,
    places: List<Place>,
    /// Runs of `frames`, which are numbers of places.
    stacks: List<Slot>,
    frames: List<u32>,
    names: Text,
}

#[derive(Default)]
pub struct Stacks {
    seats: Seats,
    table: Lock<Table>,
}

impl Stacks {
    /// The caller's stack. No lock may be held.
    #[inline(never)]
    pub fn capture(&self, depth: usize) -> StackId {
        let number = self.seats.take().and_then(|_seat| {
            let buffer = &mut [0; DEEP][..depth];
            let addresses = backtrace::return_addresses(buffer);
            let key = fingerprint(("stack", addresses));
            let known = self.table.lock().index.get(key);
            known.or_else(|| self.add(key, addresses))
        });
        StackId(number.map_or(0, |number| number as u32 + 1))
    }

    #[cold]
    fn add(&self, key: u64, addresses: &[usize]) -> Option<usize> {
        let (mut places, mut buffer) = ([0; DEEP], [0; size_of::<PathBuffer>()]);
        for (place, &address) in places.iter_mut().zip(addresses) {
            // A return address may belong to the next line, but the byte before it is part of the call.
            let call = address.wrapping_sub(1);
            let is_entry = entries::contains(backtrace::function_of(address));
            // SAFETY: the module is on this thread's stack.
            let (path, base) = unsafe { backtrace::module_of(call, &mut buffer) }.unwrap_or_default();
            *place = self.table.lock().place(path, call.wrapping_sub(base), is_entry)? as u32;
        }
        let Table { index, stacks, frames, .. } = &mut *self.table.lock();
        index.intern(key, &mut || stacks.push(frames.append(&places[..addresses.len()])?.into()))
    }

    /// Looks up the names in some stacks, one module at a time. No lock may be held.
    pub fn look_up(&self, wanted: &[StackId]) -> Option<()> {
        loop {
            let (mut path, mut places, mut offsets) = (List::default(), List::default(), List::default());
            let table = self.table.lock();
            let mut chosen = List::filled(false, table.places.len())?;
            let mut module = None;
            for &number in wanted.iter().flat_map(|&stack| table.places_of(stack)) {
                let (number, place) = (number as usize, table.places[number as usize]);
                if place.names.is_none()
                    && !chosen[number]
                    && *module.get_or_insert(place.module) == place.module
                {
                    chosen[number] = true;
                    places.push(number).zip(offsets.push(place.offset))?;
                }
            }
            let Some(module) = module else { return Some(()) };
            path.append(table.path(module).to_bytes_with_nul())?;
            drop(table);

            let names = names_at(CStr::from_bytes_until_nul(&path).ok()?, &offsets);
            let (mut table, mut names) = (self.table.lock(), names.split('\0'));
            for &number in places.iter() {
                let start = table.names.len();
                table.names.write_str(names.next().unwrap_or_default()).ok()?;
                table.places[number].names = Some(Slot(start, table.names.len()));
            }
        }
    }

    pub fn lock(&self) -> Guard<'_, Table> {
        self.table.lock()
    }

    pub fn visit_locks(&self, visit: VisitLock) {
        self.seats.visit_locks(visit);
        visit(self.table.raw());
    }
}

/// The `names` of each offset's place, with a zero between one and the next.
fn names_at(path: &CStr, offsets: &[usize]) -> Text {
    let (mut text, mut index) = (Text::default(), 0);
    let mut write = |symbol: backtrace::Symbol| {
        while index < symbol.index {
            text.write_char('\0')?;
            index += 1;
        }
        write!(text, "{}\t", Escaped(symbol.function))?;
        symbol.source.map_or(Ok(()), |(file, line)| write!(text, "{}:{line}", Escaped(file)))?;
        text.write_char('\n')
    };
    let mut written = Ok(());
    backtrace::describe(path, offsets, &mut |symbol| written = written.and_then(|()| write(symbol)));
    written.map(|()| text).unwrap_or_default()
}

impl Table {
    fn place(&mut self, path: &[u8], offset: usize, is_entry: bool) -> Option<usize> {
        let Self { index, paths, places, .. } = self;
        let module = index.intern(fingerprint(("module", path)), &mut || {
            let start = paths.append(path)?.start;
            paths.push(0).map(|_| start)
        })?;
        let place = Place { module, offset, is_entry, names: None };
        index.intern(fingerprint(("place", &[module, offset][..])), &mut || places.push(place))
    }

    fn path(&self, module: usize) -> &CStr {
        CStr::from_bytes_until_nul(&self.paths[module..]).unwrap_or_default()
    }

    fn places_of(&self, stack: StackId) -> &[u32] {
        let run = stack.0.checked_sub(1).map(|number| self.stacks[number as usize]);
        run.map_or(&[], |run| &self.frames[run.range()])
    }

    /// A stack's frames, innermost first, with those of inlined functions.
    pub fn frames_of(&self, stack: StackId) -> Option<List<Frame<'_>>> {
        let mut frames = List::default();
        for &number in self.places_of(stack) {
            let Place { module, offset, is_entry, names } = self.places[number as usize];
            let module = self.path(module).to_bytes().rsplit(|byte| b"/\\".contains(byte)).next()?;
            let names = names.map(|names| &self.names[names.range()]).filter(|names| !names.is_empty());
            for line in names.unwrap_or("\t").split_terminator('\n') {
                let (function, source) = line.split_once('\t')?;
                frames.push(Frame { function, source, module, offset, is_entry })?;
            }
        }
        Some(frames)
    }
}
