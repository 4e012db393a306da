//! Blocks with known contents.

use std::ops::Range;
use std::sync::LazyLock;

use super::{Address, KIB};

const STRIPE: usize = 256;
const HEAD: usize = 4 * KIB;
const STRIDE: usize = 20 * KIB;
const PERIOD: usize = 65521;

/// Contents depend on the position, so that a copy that is shifted does not pass.
static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut noise = vec![0; PERIOD + HEAD];
    fastrand::Rng::with_seed(0).fill(&mut noise);
    noise.copy_within(..HEAD, PERIOD);
    noise
});

/// A live block, written to its last usable byte. A long one is written in stripes, to save time.
#[derive(Clone, Copy, Debug)]
pub struct Filled {
    pub start: Address,
    pub size: usize,
    /// Where in the noise its contents start. `None` for a block that is left as the allocator gave it.
    tag: Option<usize>,
}

impl Filled {
    pub fn new(start: Address, size: usize, tag: usize) -> Self {
        let tag = tag.wrapping_mul(7919) % PERIOD;
        let block = Self { start, size, tag: Some(tag) };
        for stripe in block.stripes(size) {
            // SAFETY: that a block is writable for its size is under test.
            unsafe { block.bytes(&stripe).as_mut() }.unwrap().copy_from_slice(noise(tag, &stripe));
        }
        block
    }

    /// A block that keeps whatever it held while it was free. Nothing is expected of its contents.
    pub fn unwritten(start: Address, size: usize) -> Self {
        Self { start, size, tag: None }
    }

    /// Checks that a block begins with `size` zeroes, without touching all of a long one.
    #[track_caller]
    pub fn expect_zeroes(start: Address, size: usize) {
        static ZEROES: [u8; HEAD] = [0; _];
        Self { start, size, tag: None }.compare(size, |stripe| &ZEROES[..stripe.len()]);
    }

    #[track_caller]
    pub fn verify(&self) {
        self.verify_moved(self.start, self.size);
    }

    /// Checks what a reallocation to `size` bytes had to keep.
    #[track_caller]
    pub fn verify_moved(&self, start: Address, size: usize) {
        if let Some(tag) = self.tag {
            Self { start, ..*self }.compare(size, |stripe| noise(tag, stripe));
        }
    }

    #[track_caller]
    fn compare(&self, limit: usize, expected: impl Fn(&Range<usize>) -> &'static [u8]) {
        for stripe in self.stripes(limit) {
            // SAFETY: that a block is readable for its size is under test.
            let found = unsafe { &*self.bytes(&stripe) };
            assert!(found == expected(&stripe), "bytes {stripe:?} of {self:?} are wrong");
        }
    }

    fn stripes(&self, limit: usize) -> impl Iterator<Item = Range<usize>> + use<> {
        let end = self.size.min(limit);
        let middle = (STRIDE..end).step_by(STRIDE).map(|start| start..start + STRIPE);
        let ends = [0..HEAD, self.size.saturating_sub(STRIPE).max(HEAD)..self.size];
        middle.chain(ends).map(move |all| all.start..all.end.min(end)).filter(|stripe| !stripe.is_empty())
    }

    fn bytes(&self, stripe: &Range<usize>) -> *mut [u8] {
        std::ptr::slice_from_raw_parts_mut((self.start + stripe.start).pointer().cast(), stripe.len())
    }
}

fn noise(tag: usize, stripe: &Range<usize>) -> &'static [u8] {
    &NOISE[(tag + stripe.start) % PERIOD..][..stripe.len()]
}
