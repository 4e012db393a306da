//! Where to ask for huge pages. They pay where memory is dense, and multiply it where it is sparse.
//!
//! Small blocks are dense by construction. For larger ones, now and then a huge page's worth is left on small
//! pages as a sample. If the program touches most of it, that earns credit for the memory that comes next.

use core::num::NonZero;
use core::ops::Range;
use core::ptr::NonNull;

use super::bitmap::Fact;
use super::chunk::Chunk;
use super::{Density, Pool};
use crate::heap::area::HUGE_PAGE;
use crate::heap::page_map::PAGE;
use crate::heap::span::Span;
use crate::os;

/// A dense sample earns as many bytes as are in use, within these bounds.
const CREDIT: (usize, usize) = (8 << 20, 32 << 20);
/// A sparse sample halves that twice more, up to so many times in all, and a dense one undoes one halving. So
/// a few dense blocks among sparse ones earn little.
const MOST_HALVINGS: u8 = 5;

#[derive(Default)]
pub struct Evidence {
    sample: Option<(&'static Chunk, NonNull<u8>)>,
    credit: usize,
    halvings: u8,
}

impl Evidence {
    fn weigh(&mut self, is_dense: bool, used_bytes: usize) {
        (self.credit, self.halvings) = match is_dense {
            true => (used_bytes.clamp(CREDIT.0, CREDIT.1) >> self.halvings, self.halvings.saturating_sub(1)),
            false => (0, (self.halvings + 2).min(MOST_HALVINGS)),
        };
    }

    /// A sample that has been purged in part must not become a huge page.
    pub fn forget_sample_in(&mut self, span: &Span) {
        let overlaps = span.base() / HUGE_PAGE * HUGE_PAGE..span.end();
        self.sample.take_if(|(_, start)| overlaps.contains(&start.addr().get()));
    }
}

impl Pool {
    /// The whole huge pages to ask for, of those that start in a span that was just cut. The last may reach past
    /// the span, over pages that are free at the moment.
    pub(super) fn choose_huge_pages(&self, span: &Span, density: Density) -> Range<usize> {
        let wanted = span.base().next_multiple_of(HUGE_PAGE)..span.end().next_multiple_of(HUGE_PAGE);
        if wanted.is_empty() || density == Density::Sparse {
            return 0..0;
        }
        if density == Density::Dense {
            return wanted;
        }
        let verdict = self.judge_sample(span);
        let mut state = self.state();
        let (used_bytes, evidence) = (state.used_pages * PAGE, &mut state.evidence);
        verdict.inspect(|&is_dense| evidence.weigh(is_dense, used_bytes));
        let credit = evidence.credit;
        evidence.credit = credit.saturating_sub(wanted.len());
        if evidence.credit > 0 {
            return wanted;
        }
        evidence.sample =
            NonNull::new(span.start.get().with_addr(wanted.start)).map(|start| (Chunk::of(span), start));
        drop(state);
        self.advise(Chunk::of(span), wanted.start..wanted.start + HUGE_PAGE, false);
        if credit > 0 { wanted.start + HUGE_PAGE..wanted.end } else { 0..0 }
    }

    /// Whether the sample has proved dense, in which case it has served its purpose and becomes a huge page.
    /// The program has had no chance to touch the part that is in the new span.
    fn judge_sample(&self, new: &Span) -> Option<bool> {
        let _no_purge = self.system.try_lock()?;
        let (chunk, start) = self.state().evidence.sample.take()?;
        let before_new = new.base().wrapping_sub(start.addr().get());
        let is_dense = os::is_mostly_resident(start, NonZero::new(before_new)?.get().min(HUGE_PAGE));
        if is_dense {
            self.advise(chunk, start.addr().get()..start.addr().get() + HUGE_PAGE, true);
            os::collapse_huge_page(start, HUGE_PAGE);
        }
        Some(is_dense)
    }

    /// Asks for huge pages, or takes that back, for each huge page that a range touches.
    pub(super) fn advise(&self, chunk: &Chunk, addresses: Range<usize>, wanted: bool) {
        if addresses.is_empty() {
            return;
        }
        let state = self.state();
        let end = addresses.end.next_multiple_of(HUGE_PAGE).min(chunk.end());
        let (pages, bitmaps) =
            (chunk.pages_at(addresses.start / HUGE_PAGE * HUGE_PAGE..end), chunk.bitmaps.borrow());
        let changes = bitmaps.of(Fact::Huge).end_of_last(pages.clone(), !wanted).is_some();
        bitmaps.of(Fact::Huge).fill(pages.clone(), wanted);
        drop((bitmaps, state));
        if changes {
            os::advise_huge_pages(chunk.page(pages.start), pages.len() * PAGE, wanted);
        }
    }
}
