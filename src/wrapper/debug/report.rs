//! The wording of the debug allocator's reports. No lock may be held while one is made.

use core::fmt::{self, Display, Write};
use core::ptr::{self, NonNull};

use super::Debug;
use super::block::{Block, Damage, State};
use crate::base::collections::Text;
use crate::base::report::{self, VTH_REPORT_LEAK, VTH_REPORT_OVERRUN, VTH_REPORT_UNDERRUN, vth_report_kind};
use crate::base::stacks::{self, Naming, Profile, StackId};
use crate::base::sync;
use crate::handle::Handle;

impl Debug {
    fn naming(&self) -> Naming {
        if self.options.skip_symbols { Naming::Offsets } else { Naming::Symbols }
    }

    fn profile(&self) -> Option<Profile> {
        let (mut profile, mut is_whole) = (Profile::new(), true);
        let _shards = self.quarantine.lock_all();
        self.table.for_each(&mut |block| {
            is_whole &= profile.add(block.allocated, block.start().as_ptr(), block.size).is_some();
        });
        is_whole.then_some(profile)
    }

    pub fn records_stacks(&self) -> bool {
        !self.options.skip_stacks
    }

    /// `visit` runs under its locks.
    pub fn for_each_live_block(&self, visit: &mut dyn FnMut(NonNull<u8>, usize)) {
        let _shards = self.quarantine.lock_all();
        self.table.for_each(&mut |block| visit(block.start(), block.size));
    }

    pub fn folded(&self) -> Option<Text> {
        self.profile()?.folded(self.naming())
    }

    /// A block's life, and the call that was refused if there is one.
    fn write_history(&self, out: &mut dyn Write, block: Option<Block>, call: Option<StackId>) -> fmt::Result {
        if self.options.skip_stacks {
            return Ok(());
        }
        let freed = block.filter(|block| block.state != State::Live).map(|block| block.freed);
        let stacks = [("allocated", block.map(|block| block.allocated)), ("freed", freed), ("refused", call)];
        stacks::write_history(out, stacks, self.naming())
    }

    #[inline(never)]
    pub(super) fn report_damage(&self, block: Block, Damage { kind, offset }: Damage) {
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
        report::send_in_detail(kind, block.start().as_ptr(), &headline, &|out| {
            self.write_history(out, Some(block), None)
        });
    }

    pub(super) fn report_misuse(
        &self,
        kind: vth_report_kind,
        address: *const u8,
        block: Option<Block>,
        call: StackId,
    ) {
        report::send_in_detail(kind, address, &report::refusal(kind, self, address), &|out| {
            block.map_or(Ok(()), |block| {
                write!(out, "\n  block {:p} of {} bytes", block.start(), block.size)
            })?;
            self.write_history(out, block, Some(call))
        });
    }

    /// Reports the live blocks by call site.
    pub fn report_leaks(&self, headline: &dyn Display) {
        report::send_in_detail(VTH_REPORT_LEAK, ptr::null(), headline, &|out| {
            self.profile().ok_or(fmt::Error)?.write_leaks(out, self.naming())
        });
    }

    /// The last check of an allocator that is never destroyed, when the process ends.
    pub fn report_at_exit(&self) {
        let (blocks, bytes) = self.live();
        // Counting took every shard's lock, so a thread that was killed in one has been noticed.
        if sync::is_damaged() {
            return;
        }
        let _ = self.check();
        if blocks > 0 {
            self.report_leaks(&format_args!("{self} has {blocks} live block(s), {bytes} bytes, at exit"));
        }
    }
}

impl Display for Debug {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.own_heap().as_ref().and_then(Handle::heap_name) {
            Some(heap) => heap.fmt(out),
            None => write!(out, "debug allocator {:p}", self.handle.get()),
        }
    }
}
