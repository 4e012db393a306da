//! How much free memory a pool keeps warm. Amounts are in pages.
//!
//! What exceeds the allowance is purged by the free that makes it surplus, so a process that goes idle holds
//! little. The allowance rises when the program comes back for memory that was purged, so a loop stays warm.
//! Within the allowance, what lies unused for a whole period is purged by later calls.

use crate::heap::page_map::PAGE;

/// Free memory that is not worth giving back unasked.
pub const FLOOR: usize = (4 << 20) / PAGE;
/// Kept besides one and a half times what is in use: at first, and at most.
const FIRST_ALLOWANCE: usize = (64 << 20) / PAGE;
const LARGEST_ALLOWANCE: usize = (192 << 20) / PAGE;
/// At least what freeing a page adds to the surplus: itself, and the one and a half that it allowed.
pub const SURPLUS_PER_FREED_PAGE: usize = 3;
/// A page that was purged and then needed earns this many, so that a loop pays for the lesson once.
const REGRET: usize = 4;
const PERIOD_MS: u64 = 500;

#[derive(Default)]
pub struct Retention {
    /// What has been added to the first allowance.
    earned: usize,
    /// Purged as surplus in this period and in the last, and not yet asked for again.
    regrettable: [usize; 2],
    period_start: u64,
    /// The fewest dirty pages at any moment of this period.
    unused: usize,
    /// What lay unused through the last period, and is still to be purged.
    due: usize,
}

impl Retention {
    #[inline]
    pub fn surplus(&self, dirty: usize, used: usize) -> usize {
        dirty.saturating_sub(used + used / 2 + FIRST_ALLOWANCE + self.earned)
    }

    pub fn purged_surplus(&mut self, pages: usize) {
        self.regrettable[0] += pages;
    }

    /// Notes that pages had to come from the system.
    pub fn faulted(&mut self, mut pages: usize) {
        for purged in &mut self.regrettable {
            let regretted = pages.min(*purged);
            (*purged, pages) = (*purged - regretted, pages - regretted);
            self.earned = (self.earned + REGRET * regretted).min(LARGEST_ALLOWANCE - FIRST_ALLOWANCE);
        }
    }

    #[inline]
    pub fn dirty_fell_to(&mut self, pages: usize) {
        self.unused = self.unused.min(pages);
    }

    /// How many pages to purge now, up to `most`.
    pub fn advance(&mut self, now: u64, dirty: usize, most: usize) -> usize {
        if now.saturating_sub(self.period_start) >= PERIOD_MS {
            self.due = self.unused.saturating_sub(FLOOR);
            (self.period_start, self.unused, self.regrettable) = (now, dirty, [0, self.regrettable[0]]);
        }
        let purge = self.due.min(most).min(self.unused.saturating_sub(FLOOR));
        self.due -= purge;
        self.earned = self.earned.saturating_sub(purge);
        purge
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unused_pages_go_in_small_steps_after_a_whole_period() {
        let (mut retention, mut dirty) = (Retention::default(), FLOOR + 3000);
        for now in (10_000..10_000 + 2 * PERIOD_MS).step_by(10) {
            let purge = retention.advance(now, dirty, 100);
            assert_eq!(purge, if now < 10_000 + PERIOD_MS || dirty == FLOOR { 0 } else { 100 });
            dirty -= purge;
            retention.dirty_fell_to(dirty);
        }
        assert_eq!(dirty, FLOOR);
    }

    #[test]
    fn pages_that_are_reused_stay() {
        let mut retention = Retention::default();
        for now in (10_000..20_000).step_by(100) {
            assert_eq!(retention.advance(now, 6000, 100), 0);
            retention.dirty_fell_to(0);
        }
    }

    #[test]
    fn coming_back_for_purged_pages_raises_the_allowance_up_to_a_limit() {
        for (peak, kept) in [(FIRST_ALLOWANCE + 100, FIRST_ALLOWANCE + 100), (1 << 20, LARGEST_ALLOWANCE)] {
            let mut retention = Retention::default();
            retention.faulted(peak);
            let surplus = retention.surplus(peak, 0);
            assert_eq!(peak - surplus, FIRST_ALLOWANCE);
            retention.purged_surplus(surplus);
            retention.faulted(surplus);
            assert_eq!(peak - retention.surplus(peak, 0), kept);
        }
    }
}
