//! Guard pages for a few sampled blocks, so that a bad access faults at once.
//!
//! Such a block is a large block in all but size. It ends where a closed page begins, and once it is freed all its
//! pages stay closed until a newer block needs its place.

use core::fmt::{self, Write};
use core::ops::Range;
use core::ptr::{self, NonNull};

use crate::base::collections::{List, list, push};
use crate::base::report::{self, VTH_REPORT_OVERRUN, VTH_REPORT_USE_AFTER_FREE};
use crate::base::stacks::{self, Naming, SHALLOW, StackId};
use crate::base::sync::{self, Lock, VisitLock};
use crate::heap::Heap;
use crate::heap::page_map::{self, PAGE};
use crate::heap::pool::{Density, Request};
use crate::heap::span::Span;
use crate::os::faults::{self, Access, FaultHooks};
use crate::os::{self, backtrace::Registers};

#[derive(Clone, Copy)]
struct Guarded {
    heap: &'static Heap,
    span: &'static Span,
    size: usize,
    allocated: StackId,
    freed: Option<StackId>,
}

/// Those of all heaps, oldest first. A heap takes its own out before it is destroyed.
static GUARDED: Lock<List<Guarded>> = Lock::new(list());

impl Guarded {
    fn start(&self) -> usize {
        self.span.end() - PAGE - self.size
    }

    fn closed(&self) -> Range<usize> {
        (if self.freed.is_some() { self.span.base() } else { self.span.end() - PAGE })..self.span.end()
    }

    fn protect(&self, access: Access) -> bool {
        let pages = self.closed();
        let start = NonNull::new(self.span.start.get().with_addr(pages.start));
        // SAFETY: the pages are the span's, and no live block lies in them.
        start.is_some_and(|start| unsafe { os::protect(start, pages.len(), access) })
    }

    /// The pages may have been those of any heap that keeps freed memory readable, or follow one of its blocks.
    /// Writes are then still caught.
    fn close(&self) -> bool {
        self.protect(if self.heap.source.pool().has_readable_heaps() { Access::Read } else { Access::None })
    }

    /// Gives a freed block's pages back. Any that cannot be opened are lost.
    fn release(&self) {
        if self.protect(Access::ReadWrite) {
            self.heap.source.pool().give_back([self.span]);
        }
    }
}

impl Heap {
    /// What the record of a guarded block has for its span lists.
    fn guard_mark(&self) -> *mut () {
        ptr::from_ref(&self.watch).cast_mut().cast()
    }

    #[inline]
    pub(in crate::heap) fn is_guarded(&self, span: &Span) -> bool {
        span.lists.get() == self.guard_mark()
    }

    /// Releases the block that was freed first, if that is needed to make room for another.
    fn make_room_for_guard(&self) -> Option<()> {
        let (most, mut all) = (self.watch.guarded_blocks.get(), GUARDED.lock());
        let is_mine = |block: &Guarded| ptr::eq(block.heap, self);
        while all.iter().filter(|block| is_mine(block)).count() >= most {
            let oldest = all.iter().position(|block| is_mine(block) && block.freed.is_some())?;
            all.remove(oldest).release();
        }
        Some(())
    }

    /// The size is a multiple of the alignment, which is at most a page. So the block's start is one too.
    pub(super) fn allocate_guarded(&self, size: usize, allocated: StackId) -> Option<NonNull<u8>> {
        let is_wanted =
            self.watch.guarded_blocks.get() > 0 && self.watch.rate.affords_guard(os::milliseconds());
        (is_wanted && !sync::is_damaged()).then(|| self.make_room_for_guard())??;
        self.budget.charge(size, 1).ok()?;
        let request = Request { pages: size.div_ceil(PAGE) + 1, align: PAGE, density: Density::Sparse };
        let guarded = self.take_span(request).and_then(|(span, _)| {
            // SAFETY: `release_guards` drops the reference before the heap goes.
            let heap = unsafe { &*ptr::from_ref(self) };
            let block = Guarded { heap, span, size, allocated, freed: None };
            let mut all = GUARDED.lock();
            if push(&mut all, block).is_none() {
                self.source.pool().give_back([span]);
                return None;
            }
            // Where the system refuses to close the page, the block just goes without.
            block.close();
            Some(block)
        });
        let Some(block @ Guarded { span, .. }) = guarded else {
            self.budget.refund(size);
            return None;
        };
        span.start.update(|start| start.with_addr(block.start()));
        span.lists.set(self.guard_mark());
        self.enlist_large(span, size);
        NonNull::new(span.start.get())
    }

    /// Takes the span of a guarded block that has been freed.
    #[cold]
    #[inline(never)]
    pub(in crate::heap) fn quarantine(&self, span: &'static Span) {
        let (freed, mut all) = (Some(stacks::capture(SHALLOW)), GUARDED.lock());
        span.lists.set(ptr::null_mut());
        span.disown();
        if let Some(index) = all.iter().position(|block| ptr::eq(block.span, span)) {
            all[index].freed = freed;
            all[index].close();
            all[index..].rotate_left(1);
        }
    }

    /// For a heap that is being destroyed, which gives its live blocks back itself.
    pub(super) fn release_guards(&self) {
        GUARDED.lock().retain(|block| {
            match block.freed {
                _ if !ptr::eq(block.heap, self) => return true,
                Some(_) => block.release(),
                None if block.protect(Access::ReadWrite) => block.span.lists.set(ptr::null_mut()),
                None => self.large.lock().spans.remove(block.span),
            }
            false
        });
    }
}

/// For when a heap has come to keep its freed memory readable.
pub fn let_guards_be_read() {
    GUARDED.lock().iter().for_each(|block| _ = block.close());
}

pub fn catch_faults() -> Option<()> {
    faults::catch_faults(&FaultHooks { is_ours: is_closed, explain })
}

fn closed_block_at(address: usize) -> Option<Guarded> {
    // Most of a host's own faults need no lock.
    page_map::get(address)?;
    GUARDED.lock().iter().find(|block| block.closed().contains(&address)).copied()
}

fn is_closed(address: usize) -> bool {
    closed_block_at(address).is_some()
}

/// # Safety
/// The registers are those of the frame of this thread that faulted.
unsafe fn explain(address: usize, is_write: bool, frame: Registers) {
    let Some(block) = closed_block_at(address) else { return };
    // SAFETY: the contract is the same.
    let accessed = unsafe { stacks::capture_from(frame, SHALLOW) };
    let (kind, fault) = match block.freed {
        Some(_) => (VTH_REPORT_USE_AFTER_FREE, "a use after free"),
        None => (VTH_REPORT_OVERRUN, "an overrun"),
    };
    let (start, verb) = (ptr::without_provenance(block.start()), if is_write { "written" } else { "read" });
    let (Guarded { heap, size, .. }, offset) = (block, address.wrapping_sub(block.start()).cast_signed());
    let history = |out: &mut dyn Write| -> fmt::Result {
        let stacks = [(verb, Some(accessed)), ("allocated", Some(block.allocated)), ("freed", block.freed)];
        stacks::write_history(out, stacks, Naming::Symbols)
    };
    let headline =
        format_args!("{heap} found {fault}: block {start:p} of {size} bytes was {verb} at offset {offset}");
    report::send_in_detail(kind, start, &headline, &history);
}

pub fn visit_locks(visit: VisitLock) {
    visit(GUARDED.raw());
}

pub fn unload() {
    *GUARDED.lock() = list();
}
