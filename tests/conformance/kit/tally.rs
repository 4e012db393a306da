//! Calls whose results are checked, and what the counters should say after them.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use vtheap::capi::vth_allocator_of;

use super::reports::{self, Report};
use super::{Address, Client, Filled, Misuse, Source, Subject};

/// Any thread may use it. It orders no calls, which would hide a race from ThreadSanitizer.
pub struct Tally<'a> {
    pub subject: &'a Subject,
    blocks: AtomicUsize,
    bytes: AtomicUsize,
    serial: AtomicUsize,
    leaves_unwritten: AtomicBool,
}

impl<'a> Tally<'a> {
    pub fn new(subject: &'a Subject) -> Self {
        let (blocks, bytes, serial, leaves_unwritten) = Default::default();
        Self { subject, blocks, bytes, serial, leaves_unwritten }
    }

    /// Whether the blocks that are given out from now on keep the bytes that they come with.
    pub fn leave_unwritten(&self, leave: bool) {
        self.leaves_unwritten.store(leave, Relaxed);
    }

    #[track_caller]
    pub fn allocate(&self, client: Client, size: usize, alignment: Option<usize>) -> Option<Filled> {
        Some(self.accept(client, client.allocate(size, alignment)?, size, alignment))
    }

    /// Checks the size and alignment of a block that was just given out, and fills all that is usable.
    #[track_caller]
    pub fn accept(&self, client: Client, start: Address, size: usize, alignment: Option<usize>) -> Filled {
        let usable = if self.subject.source.knows_sizes() { client.size_of(start) } else { size };
        let alignment = (alignment.unwrap_or(0) as u32 as usize).max(16); // a game means the low half
        assert!(start.0.is_multiple_of(alignment), "{start:?} is not aligned to {alignment}");
        assert!(usable >= size, "{start:?} has {usable} of {size} bytes");
        self.blocks.fetch_add(1, Relaxed);
        self.bytes.fetch_add(usable, Relaxed);
        if self.leaves_unwritten.load(Relaxed) {
            return Filled::unwritten(start, usable);
        }
        Filled::new(start, usable, self.serial.fetch_add(1, Relaxed))
    }

    /// Not for size 0 through a DL face, which frees.
    #[track_caller]
    pub fn reallocate(
        &self,
        client: Client,
        old: Filled,
        size: usize,
        alignment: Option<usize>,
    ) -> Option<Filled> {
        let kept = self.subject.keeps(old.start);
        let moved = client.reallocate(old.start, size, alignment);
        let Some(start) = moved else {
            old.verify();
            return None;
        };
        old.verify_moved(start, size);
        self.count_out(old, kept && start != old.start);
        Some(self.accept(client, start, size, alignment))
    }

    #[track_caller]
    pub fn free(&self, client: Client, block: Filled) {
        self.free_by(block, || client.free(block.start));
    }

    #[track_caller]
    pub fn free_by(&self, block: Filled, call: impl FnOnce()) {
        block.verify();
        self.count_out(block, self.subject.keeps(block.start));
        call();
    }

    fn count_out(&self, block: Filled, kept: bool) {
        if !kept {
            self.blocks.fetch_sub(1, Relaxed);
            self.bytes.fetch_sub(block.size, Relaxed);
        }
    }

    /// Frees a pointer that is no live block, or reallocates it to a size, where that is safe to try.
    #[track_caller]
    pub fn misuse(&self, client: Client, address: Address, size: Option<usize>) -> Option<Report> {
        let outcome = self.subject.source.misuse();
        if outcome == Misuse::Fatal || self.subject.keeps(address) && client.size_of(address) > 0 {
            return None;
        }
        // A retired takeover takes the new block before it checks the old one, and an arena goes on counting that.
        let wastes = |source: &Source| matches!(source, Source::Retired(_, to) if to.shows(Source::is_arena));
        match size.filter(|_| !self.subject.source.shows(wastes)) {
            Some(size) => assert_eq!(client.reallocate(address, size, None), None),
            None => client.free(address),
        }
        let mut reports = reports::take();
        assert!(
            reports.len() == 1 || reports.is_empty() && outcome == Misuse::Harmless,
            "{address:?}: {reports:?}"
        );
        reports.pop().inspect(|report| assert_eq!(report.address, address.0))
    }

    /// Asks about a live block's first and last bytes, and one between.
    #[track_caller]
    pub fn check_answers(&self, client: Client, block: Filled, offset: usize) {
        let (source, last) = (&self.subject.source, block.size.saturating_sub(1));
        block.verify();
        assert!(client.size_of(block.start) == block.size || !source.knows_sizes(), "{block:?}");
        for address in [0, offset % (last + 1), last].map(|offset| block.start + offset) {
            assert!(client.owns(address) || !source.knows_owners(), "{address:?} in {block:?}");
            assert!(
                client.block_of(address) == Some(block.start) || !source.finds_blocks(),
                "{address:?} in {block:?}"
            );
            assert!(
                vth_allocator_of(address.pointer()) == client.handle() || !source.is_heap(),
                "{address:?}"
            );
        }
    }

    /// Asks about an address that never came from this allocator.
    #[track_caller]
    pub fn check_disowned(&self, client: Client, address: Address) {
        let answers = (client.size_of(address), client.owns(address), client.block_of(address));
        assert!(
            answers == (0, false, None) || !self.subject.source.knows_owners(),
            "{address:?}: {answers:?}"
        );
    }

    /// Compares the counters. No call may be in flight.
    #[track_caller]
    pub fn check(&self, client: Client) {
        if self.subject.source.knows_sizes() {
            let (blocks, bytes) = (self.blocks.load(Relaxed), self.bytes.load(Relaxed));
            assert_eq!(client.counters(), (blocks, bytes), "blocks and bytes");
            assert!(bytes <= client.stats().capacity);
        }
    }
}
