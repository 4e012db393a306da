//! Live memory by call stack, as a list of leaks or as folded stacks.

use core::cmp::Ordering;
use core::fmt::{self, Write};

use super::frame::{self, Writer};
use super::table::{self, Naming, Run, StackId};
use crate::base::collections::{self, List, Map, Text, list, map, push};

/// A call site's largest stacks are shown, and the others only counted.
const STACKS_PER_SITE: usize = 3;

/// The live blocks of one stack.
#[derive(Clone, Copy)]
struct Row {
    stack: StackId,
    /// The address and size of one of them.
    sample: (*const u8, usize),
    blocks: usize,
    bytes: usize,
    /// The stack as it is written.
    text: Run,
    /// The bytes of all rows with its call site.
    site_bytes: usize,
}

/// Adding to it calls only the system, so that may be done under a lock.
pub struct Profile {
    rows: List<Row>,
    row_of_stack: Map<u64, usize>,
}

/// Takes its order by reference, so that the library holds one copy of the sort.
fn sort(rows: &mut [Row], order: &dyn Fn(&Row, &Row) -> Ordering) {
    rows.sort_unstable_by(order);
}

#[inline(never)]
fn total(rows: &[Row]) -> (usize, usize) {
    rows.iter().fold((0, 0), |(blocks, bytes), row| (blocks + row.blocks, bytes + row.bytes))
}

impl Profile {
    pub const fn new() -> Self {
        Self { rows: list(), row_of_stack: map() }
    }

    /// Counts a block, or a sample that stands for `bytes` of blocks.
    pub fn add(&mut self, stack: StackId, block: *const u8, bytes: usize) -> Option<()> {
        let new =
            Row { stack, sample: (block, bytes), blocks: 0, bytes: 0, text: Run::default(), site_bytes: 0 };
        let row =
            *collections::intern(&mut self.row_of_stack, stack.bits().into(), || push(&mut self.rows, new))?;
        self.rows[row].blocks += 1;
        self.rows[row].bytes += bytes;
        Some(())
    }

    /// A row for each stack that reads differently, in the order of their texts.
    fn written(mut self, naming: Naming, writer: Writer) -> Option<(List<Row>, Text)> {
        let (mut stacks, mut text, mut merged) = (list(), Text::new(), list());
        self.rows.iter().try_for_each(|row| push(&mut stacks, row.stack).map(drop))?;
        table::look_up(&stacks, naming);
        for row in &mut self.rows {
            let start = text.len();
            table::write(&mut text, row.stack, naming, writer).ok()?;
            row.text = Run::new(start..text.len())?;
        }
        let text_of = |row: &Row| row.text.of(&text);
        sort(&mut self.rows, &|one, other| text_of(one).cmp(text_of(other)));
        for same in self.rows.chunk_by(|one, other| text_of(one) == text_of(other)) {
            let (blocks, bytes) = total(same);
            push(&mut merged, Row { blocks, bytes, ..same[0] })?;
        }
        Some((merged, text))
    }

    /// A line for each stack: its frames from the outermost in, with `;` between, then its bytes.
    pub fn folded(self, naming: Naming) -> Option<Text> {
        let ((rows, text), mut out) = (self.written(naming, frame::write_folded)?, Text::new());
        rows.iter().try_for_each(|row| writeln!(out, "{} {}", row.text.of(&text), row.bytes)).ok()?;
        Some(out)
    }

    /// Lists the blocks as leaks by call site, the largest first.
    pub fn write_leaks(self, out: &mut dyn Write, naming: Naming) -> fmt::Result {
        let (mut rows, text) = self.written(naming, frame::write_indented).ok_or(fmt::Error)?;
        // Each frame's line starts with a line break.
        let site_of =
            |row: &Row| row.text.of(&text).split('\n').nth(1).unwrap_or_default().trim_ascii_start();
        let same_site = |one: &Row, other: &Row| site_of(one) == site_of(other);
        sort(&mut rows, &|one, other| site_of(one).cmp(site_of(other)));
        for site in rows.chunk_by_mut(same_site) {
            let (_, bytes) = total(site);
            site.iter_mut().for_each(|row| row.site_bytes = bytes);
        }
        sort(&mut rows, &|one, other| {
            (other.site_bytes, site_of(one), other.bytes).cmp(&(one.site_bytes, site_of(other), one.bytes))
        });

        for site in rows.chunk_by(same_site) {
            let (blocks, bytes) = total(site);
            write!(out, "\n  leaked {bytes} bytes in {blocks} block(s) from {}", site_of(&site[0]))?;
            let (shown, others) = site.split_at(site.len().min(STACKS_PER_SITE));
            for Row { sample: (start, size), blocks, text: stack, .. } in shown {
                let stack = stack.of(&text);
                write!(out, "\n    {blocks} like block {:p} of {size} bytes, allocated in:{stack}", *start)?;
            }
            if !others.is_empty() {
                write!(out, "\n    {} from {} other call stack(s)", total(others).0, others.len())?;
            }
        }
        Ok(())
    }
}
