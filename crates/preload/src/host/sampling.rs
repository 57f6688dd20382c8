//! Unbiased sampling of blocks by size.
//!
//! Marks are laid along the stream of bytes that a thread allocates, `interval` apart on average. A block
//! stands for `interval` bytes for each mark that falls in it, so on average it stands for its own size. The
//! gaps are random, so that no pattern of sizes can keep step with them.

use super::interface::Sampler;

impl Sampler {
    /// The bytes that this block stands for; 0 for most. Blocks of at least `interval` stand for themselves.
    pub fn weigh(&mut self, size: usize, interval: usize) -> usize {
        if self.interval != interval {
            self.interval = interval;
            self.countdown = 1 + self.below(interval);
        }
        if size >= interval {
            return size;
        }
        let (mut left, mut weight) = (size, 0);
        while left >= self.countdown {
            left -= self.countdown;
            weight += interval;
            self.countdown = interval / 2 + self.below(interval + 1);
        }
        self.countdown -= left;
        weight
    }

    /// Keeps fewer blocks, each standing for at least `interval` bytes.
    pub fn thin(&mut self, weight: usize, interval: usize) -> usize {
        if self.below(interval) < weight { weight.max(interval) } else { 0 }
    }

    /// SplitMix64, from zero: a program that does the same things gets the same samples.
    fn below(&mut self, limit: usize) -> usize {
        self.random = self.random.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.random ^ self.random >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((u128::from(mixed ^ mixed >> 31) * limit as u128) >> 64) as usize
    }
}
