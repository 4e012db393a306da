//! One frame of a stack: whose it is, and how it is written.

use core::fmt::{self, Write};

/// How the names of our own functions and modules begin.
const OURS: &[&str] = &["vtheap::", "<vtheap::", "vth_", "vth::"];
const OUR_MODULES: &[&[u8]] = &[b"libvtheap.so", b"libvtheap_preload.so", b"vtheap.dll"];
/// How the names of functions that only pass an allocation on begin: the standard libraries' and libER's.
const RUNTIME: &[&str] = &[
    "std::",
    "__gnu_cxx::",
    "from::",
    "liber::",
    "core::",
    "alloc::",
    "<std::",
    "<core::",
    "<alloc::",
    "__rust",
    "enum2$<core::",
];
/// An inlined function may have a bare name, and is then known by two parts of its file's path.
const RUNTIME_FOLDERS: &[(&str, &str)] =
    &[("include", "c++"), ("include", "vtheap"), ("Tools", "MSVC"), ("memory", "from_allocator.hpp")];
const RUNTIME_MODULES: &[&[u8]] = &[b"libstdc++", b"libc++"];
const RUNTIME_CALLS: &[&str] = &["operator new", "operator delete"];
const C_CALLS: &[&str] =
    &["malloc", "calloc", "realloc", "free", "memalign", "aligned_alloc", "posix_memalign"];

const FRAMES_SHOWN: usize = 12;

#[derive(Clone, Copy)]
pub struct Frame<'a> {
    /// Empty if it is unknown, as `source` may be too.
    pub function: &'a str,
    pub source: &'a str,
    /// A file name. Code in no module has none, and its address for an offset.
    pub module: &'a [u8],
    pub offset: usize,
    pub is_entry: bool,
    /// Whether the user has asked for it to be looked past.
    pub is_skipped: bool,
}

/// Writes a stack, given innermost frame first.
pub type Writer = fn(&mut dyn Write, &[Frame]) -> fmt::Result;

impl Frame<'_> {
    pub fn is_named_like(&self, beginnings: &[&str]) -> bool {
        let name = without_return_type(self.function);
        beginnings.iter().any(|beginning| !beginning.is_empty() && name.starts_with(beginning))
    }

    fn is_in(&self, modules: &[&[u8]]) -> bool {
        modules.iter().any(|name| self.module.starts_with(name))
    }

    fn is_ours(&self) -> bool {
        self.is_entry || self.is_named_like(OURS) || self.is_in(OUR_MODULES)
    }

    fn is_runtime(&self) -> bool {
        let folders = self.source.split(['/', '\\']);
        self.is_skipped
            || self.is_named_like(RUNTIME)
            || self.is_named_like(RUNTIME_CALLS)
            || self.is_in(RUNTIME_MODULES)
            || C_CALLS.contains(&self.function)
            || folders.clone().zip(folders.skip(1)).any(|pair| RUNTIME_FOLDERS.contains(&pair))
    }

    fn write_address(&self, out: &mut dyn Write) -> fmt::Result {
        write!(
            out,
            "{}{}{:#x}",
            Escaped(self.module),
            if self.module.is_empty() { "" } else { "+" },
            self.offset
        )
    }

    /// As a part of a folded line, where `;` ends a frame, a space and a number end the line, and `#`
    /// starts a comment.
    fn write_folded(&self, out: &mut dyn Write) -> fmt::Result {
        struct Folded<'a>(&'a mut dyn Write);

        impl Write for Folded<'_> {
            fn write_str(&mut self, text: &str) -> fmt::Result {
                text.chars().try_for_each(|letter| match letter {
                    ';' | '#' => write!(self.0, "\\x{:02x}", letter as u8),
                    _ => self.0.write_char(letter),
                })
            }
        }

        let is_number = |word: &str| word.bytes().all(|byte| b"0123456789.".contains(&byte));
        match self.function.rsplit_once(' ') {
            _ if self.function.is_empty() => self.write_address(&mut Folded(out)),
            Some((name, last)) if is_number(last) => write!(Folded(out), "{name}\\x20{last}"),
            _ => Folded(out).write_str(self.function),
        }
    }
}

impl fmt::Display for Frame<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.function.is_empty() {
            write!(out, "{} at ", self.function)?;
        }
        if self.source.is_empty() { self.write_address(out) } else { out.write_str(self.source) }
    }
}

/// A demangled template function opens with its return type.
fn without_return_type(function: &str) -> &str {
    let (mut depth, mut start) = (0, 0);
    for (at, byte) in function.bytes().enumerate() {
        match byte {
            b'<' => depth += 1,
            b'>' => depth -= 1,
            b'(' if depth == 0 => break,
            b' ' if depth == 0 && function.as_bytes()[..at].ends_with(b"operator") => break,
            b' ' if depth == 0 => start = at + 1,
            _ => {}
        }
    }
    function.get(start..).unwrap_or(function)
}

/// A stack from the call into the library outwards.
fn callers<'a, 'b>(frames: &'a [Frame<'b>]) -> &'a [Frame<'b>] {
    // The library's helpers lie within its entry point, whatever they are called.
    let inside = frames.iter().position(|frame| frame.is_entry).unwrap_or(0);
    let is_users = |frame: &Frame| !frame.function.is_empty() && !frame.is_ours() && !frame.is_runtime();
    let rest = &frames[inside..];
    let before_user = rest.iter().position(is_users).unwrap_or(rest.len());
    &rest[rest[..before_user].iter().rposition(Frame::is_ours).map_or(0, |last| last + 1)..]
}

/// A stack from the user's own code outwards, past containers and `operator new`.
fn users<'a, 'b>(frames: &'a [Frame<'b>]) -> &'a [Frame<'b>] {
    let callers = callers(frames);
    &callers[callers.iter().position(|frame| !frame.is_runtime()).unwrap_or(0)..]
}

/// For a report: the first frames that are the user's, each on a new line.
pub fn write_indented(out: &mut dyn Write, frames: &[Frame]) -> fmt::Result {
    match users(frames) {
        [] => out.write_str("\n      [unknown]"),
        frames => frames.iter().take(FRAMES_SHOWN).try_for_each(|frame| write!(out, "\n      {frame}")),
    }
}

/// For a flame graph: from the outermost frame in, with `;` between.
pub fn write_folded(out: &mut dyn Write, frames: &[Frame]) -> fmt::Result {
    let Some((outermost, rest)) = callers(frames).split_last() else { return out.write_str("[unknown]") };
    outermost.write_folded(out)?;
    rest.iter().rev().try_for_each(|frame| out.write_char(';').and_then(|()| frame.write_folded(out)))
}

/// Shows control characters and what is not UTF-8 as `\xNN`, so that a name stays on its line.
pub struct Escaped<'a>(pub &'a [u8]);

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for chunk in self.0.utf8_chunks() {
            for letter in chunk.valid().chars() {
                if letter.is_control() {
                    write!(out, "\\x{:02x}", letter as u8)
                } else {
                    out.write_char(letter)
                }?;
            }
            chunk.invalid().iter().try_for_each(|byte| write!(out, "\\x{byte:02x}"))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn named(function: &str) -> Frame<'_> {
        Frame { function, source: "", module: b"game.exe", offset: 16, is_entry: false, is_skipped: false }
    }

    #[test]
    fn a_folded_name_ends_neither_its_frame_nor_its_line() {
        for (function, folded) in
            [("f<[u8; 4]>", r"f<[u8\x3b 4]>"), ("step 1.5", r"step\x201.5"), ("", "game.exe+0x10")]
        {
            assert_eq!(fmt::from_fn(|out| named(function).write_folded(out)).to_string(), folded);
        }
        assert_eq!(Escaped(b"caf\xC3\xA9\n\xFF").to_string(), r"café\x0a\xff");
    }

    #[test]
    fn a_function_is_the_runtimes_by_its_own_name_and_not_its_result() {
        assert!(named("void std::vector<int, A<int> >::grow<int>(int)").is_runtime());
        assert!(named("operator new[](unsigned long)").is_runtime());
        assert!(!named("std::vector<int, A<int> > game::load<int>(int)").is_runtime());
        assert!(!named("free_camera").is_runtime());
    }
}
