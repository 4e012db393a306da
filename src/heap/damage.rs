//! Free blocks that the program has written to: getting past them, and reporting them.

use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::Relaxed;

use super::Heap;
use super::block::{Block, Chain};
use super::class::Class;
use super::thread::Pending;
use crate::base::report::{self, VTH_REPORT_WRITE_AFTER_FREE};
use crate::base::sync;

impl Heap {
    /// Takes a chain's first block, mending it if need be. `None` at the end, and where the rest is lost.
    #[inline(always)]
    pub(super) fn pop(&self, chain: &mut Chain, class: Class) -> Option<Block> {
        chain.pop().or_else(|| (chain.count > 0 && self.mend(chain, class)).then(|| chain.pop())?)
    }

    /// A mark still tells its link if only the link was written to. That is certain when the link now leads
    /// nowhere. If it still looks like one, either word may be the wrong one, and neither can be followed.
    #[cold]
    fn mend(&self, chain: &Chain, class: Class) -> bool {
        let Some(block) = chain.first_block().filter(|_| !sync::is_damaged()) else { return false };
        self.note_damage(block.start());
        let is_certain =
            |&link: &usize| self.could_link_to(link, class) && !self.could_link_to(block.link(), class);
        // SAFETY: it is the link that the block had when it was marked.
        block.marked_link().filter(is_certain).inspect(|&link| unsafe { block.restore_link(link) }).is_some()
    }

    /// Gives up on what is left of a bin's chain, which is nothing unless it could not be mended.
    #[inline(always)]
    pub(super) fn abandon(&self, chain: Chain, class: Class, pending: &mut Pending) {
        if chain.count > 0 {
            core::hint::cold_path();
            self.lock(&self.orphans).write_off(chain.count, class.size(), pending);
        }
    }

    /// Remembers a free block that was written to, since no report can be made under a lock.
    #[cold]
    fn note_damage(&self, block: NonNull<u8>) {
        let note = |slot: &&core::sync::atomic::AtomicPtr<u8>| {
            slot.compare_exchange(ptr::null_mut(), block.as_ptr(), Relaxed, Relaxed).is_ok()
        };
        if !self.is_known_damaged(block) {
            self.damaged.iter().find(note);
        }
        self.has_damage.publish(true); // pairs with `report_damage`
    }

    pub(super) fn is_known_damaged(&self, block: NonNull<u8>) -> bool {
        self.damaged.iter().any(|slot| slot.load(Relaxed) == block.as_ptr())
    }

    #[inline(always)]
    pub(super) fn report_damage(&self) {
        if self.has_damage.acquire() {
            core::hint::cold_path();
            self.report_noted_damage();
        }
    }

    #[inline(never)]
    fn report_noted_damage(&self) {
        self.has_damage.set(false);
        for block in self.damaged.iter().filter_map(|slot| NonNull::new(slot.swap(ptr::null_mut(), Relaxed)))
        {
            let text = format_args!("{self} found a write after free: the block at {block:p} was changed");
            report::send(VTH_REPORT_WRITE_AFTER_FREE, block.as_ptr(), text);
        }
    }
}
