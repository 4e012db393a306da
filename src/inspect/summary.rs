//! What is said of an allocator in a list, and in the printed table.

use core::ffi::CStr;
use core::fmt::{self, Display, Write};

use arrayvec::ArrayString;

use crate::allocator::{Origin, is_foreign};
use crate::base::stacks::Escaped;
use crate::handle::Handle;
use crate::heap::{SizeClass, Usage};
use crate::os::{self, text};
use crate::wrapper::debug::Debug;

/// One live allocator, as it was when it was listed.
#[derive(Clone, Copy)]
pub struct Summary {
    pub handle: Handle,
    /// Its kind, and its name or address.
    pub description: ArrayString<{ Summary::LONGEST_DESCRIPTION }>,
    /// Its live blocks and their bytes, unless a foreign allocator would have to be asked.
    pub live: Option<(usize, usize)>,
}

impl Summary {
    pub const LONGEST_DESCRIPTION: usize = 79;

    /// Calls no foreign code, and so may run under the registry's lock.
    pub fn of(handle: Handle) -> Self {
        let mut description = ArrayString::new();
        let _ = describe(&mut description, handle);
        let stats = (!is_foreign(&*handle)).then(|| handle.stats());
        Self { handle, description, live: stats.map(|stats| (stats.live_blocks, stats.live_bytes)) }
    }
}

fn describe(out: &mut dyn Write, handle: Handle) -> fmt::Result {
    let name = handle.heap_name();
    let kind = match (name.or(handle.downcast::<Debug>().map(|debug| debug as _)), handle.origin()) {
        (Some(name), _) => return write!(out, "{name}"),
        (_, Origin::Parent(_) | Origin::Buffer(_)) => "arena",
        (_, Origin::Either(..)) if crate::allocator::inherits(&*handle) => "takeover",
        (_, Origin::Either(..)) => "pair",
        _ => "adapter",
    };
    write!(out, "{kind} {:p}", handle.as_ptr::<()>())
}

/// A line for an allocator, and for a heap its table of sizes.
pub fn write_usage(out: &mut dyn Write, summary: &Summary) -> fmt::Result {
    write!(out, "  {}: ", Escaped(summary.description.as_bytes()))?;
    let Some((blocks, bytes)) = summary.live else {
        return out.write_str("a foreign allocator keeps its counts\n");
    };
    write!(out, "{bytes} live bytes in {blocks} block(s)")?;
    let Some(heap) = summary.handle.as_heap() else { return out.write_char('\n') };
    let Usage { peak_live_bytes, committed_bytes, retained_bytes, classes, .. } = heap.usage();
    writeln!(out, ", peak {peak_live_bytes}, committed {committed_bytes}, retained {retained_bytes}")?;
    let mut row = |[size, blocks, live, committed]: [&dyn Display; 4]| {
        writeln!(out, "    {size:>10} {blocks:>12} {live:>14} {committed:>14}")
    };
    if committed_bytes > 0 {
        row([&"block size", &"live blocks", &"live bytes", &"committed"])?;
    }
    for SizeClass { block_size, live_blocks, live_bytes, committed_bytes } in &classes {
        if *committed_bytes > 0 {
            row([
                if *block_size == 0 { &"larger" } else { block_size },
                live_blocks,
                live_bytes,
                committed_bytes,
            ])?;
        }
    }
    Ok(())
}

/// Hands each line of a text to `print`, as a C string with no line break.
pub fn for_each_line(text: &str, mut print: impl FnMut(&CStr)) {
    text.lines().for_each(|line| print(text::format(&mut [0; 512], format_args!("{line}"))));
}

/// Shows a text to the developer.
pub fn show(text: &str) {
    for_each_line(text, os::show);
}
