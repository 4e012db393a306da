//! A number of bytes that threads draw on without a lock.

use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

/// With a limit of `usize::MAX` it counts nothing, so threads then share no cache line.
pub struct Budget {
    limit: usize,
    used: AtomicUsize,
}

impl Budget {
    pub const fn new(limit: usize) -> Self {
        Self { limit, used: AtomicUsize::new(0) }
    }

    #[inline(always)]
    pub fn limit(&self) -> Option<usize> {
        (self.limit < usize::MAX).then_some(self.limit)
    }

    /// Runs `work` if so many bytes are left, and keeps them taken if it succeeds.
    #[inline(always)]
    pub fn spend<T>(&self, bytes: usize, work: impl FnOnce() -> Option<T>) -> Option<T> {
        if let Some(limit) = self.limit() {
            self.used
                .try_update(Relaxed, Relaxed, |used| used.checked_add(bytes).filter(|&sum| sum <= limit))
                .ok()?;
        }
        let result = work();
        if result.is_none() {
            self.refund(bytes);
        }
        result
    }

    #[inline(always)]
    pub fn refund(&self, bytes: usize) {
        if self.limit().is_some() {
            self.used.fetch_sub(bytes, Relaxed);
        }
    }
}
