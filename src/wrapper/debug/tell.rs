//! The wording of the debug allocator's reports. No lock may be held while one is made.

use core::ffi::CStr;
use core::fmt::{self, Display, Write};
use core::ptr;

use super::Debug;
use super::block::{Block, Damage, State};
use super::frame::{self, Frame};
use super::list::Text;
use super::stacks::StackId;
use crate::base::report::{self, VTH_REPORT_LEAK, VTH_REPORT_OVERRUN, VTH_REPORT_UNDERRUN, vth_report_kind};

const FRAMES_SHOWN: usize = 12;

pub fn write_stack(out: &mut dyn Write, frames: &[Frame]) -> fmt::Result {
    match frame::users(frames) {
        [] => out.write_str("\n      [unknown]"),
        frames => frames.iter().take(FRAMES_SHOWN).try_for_each(|frame| write!(out, "\n      {frame}")),
    }
}

/// Without memory for the details, the headline goes alone.
fn send(
    kind: vth_report_kind,
    address: *const u8,
    headline: &dyn Display,
    details: &dyn Fn(&mut dyn Write) -> fmt::Result,
) {
    let mut text = Text::default();
    let _ = write!(text, "vtheap: {headline}")
        .and_then(|()| details(&mut text))
        .and_then(|()| text.write_char('\0'));
    match CStr::from_bytes_until_nul(text.as_bytes()) {
        Ok(message) => report::deliver(kind, address, message),
        Err(_) => report::send(kind, address, format_args!("{headline}")),
    }
}

impl Debug {
    pub(super) fn look_up(&self, stacks: &[StackId]) {
        if !self.options.skip_symbols {
            self.stacks.look_up(stacks);
        }
    }

    /// A block's life, and the call that was refused if there is one.
    fn write_history(&self, out: &mut dyn Write, block: Option<Block>, call: Option<StackId>) -> fmt::Result {
        let freed = block.filter(|block| block.state != State::Live).map(|block| block.freed);
        let stacks = [block.map(|block| block.allocated), freed, call];
        self.look_up(&stacks.map(Option::unwrap_or_default));
        for (heading, stack) in ["allocated", "freed", "refused"].into_iter().zip(stacks) {
            if let Some(stack) = stack {
                write!(out, "\n    {heading} in:")?;
                write_stack(out, &self.stacks.lock().frames_of(stack).ok_or(fmt::Error)?)?;
            }
        }
        Ok(())
    }

    pub(super) fn tell_damage(&self, block: Block, Damage { kind, offset }: Damage) {
        let fault = match kind {
            VTH_REPORT_OVERRUN => "an overrun",
            VTH_REPORT_UNDERRUN => "an underrun",
            _ => "a write after free",
        };
        let headline = fmt::from_fn(|out| {
            write!(
                out,
                "{self} found {fault}: block {:p} of {} bytes was written",
                block.start(),
                block.size
            )?;
            offset.map_or(Ok(()), |offset| write!(out, " at offset {offset}"))
        });
        send(kind, block.start().as_ptr(), &headline, &|out| self.write_history(out, Some(block), None));
    }

    pub(super) fn tell_misuse(
        &self,
        kind: vth_report_kind,
        address: *const u8,
        block: Option<Block>,
        call: StackId,
    ) {
        send(kind, address, &report::refusal(kind, self, address), &|out| {
            block.map_or(Ok(()), |block| {
                write!(out, "\n  block {:p} of {} bytes", block.start(), block.size)
            })?;
            self.write_history(out, block, Some(call))
        });
    }

    /// Reports the live blocks by call site.
    pub fn tell_leaks(&self, headline: &dyn Display) {
        send(VTH_REPORT_LEAK, ptr::null(), headline, &|out| self.write_leaks(out));
    }
}

impl Display for Debug {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.inner.own_heap() {
            Some(heap) => heap.fmt(out),
            None => write!(out, "debug allocator {:p}", self.handle.get()),
        }
    }
}
