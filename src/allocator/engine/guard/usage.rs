//! Keeps zones and the quarantine out of the bytes that a pool says are in use.

use super::super::Engine;
use super::super::pools::DevicePool;
use super::{Span, ZONE, is_on};
use crate::pool::Usage;

/// Guarded blocks, counted as the pool would count them with no guards.
#[derive(Clone, Copy, Default)]
pub(super) struct Live {
    bytes: u64,
    peak: u64,
}

impl Live {
    pub fn add(&mut self, span: Span) {
        self.bytes += span.bytes.next_multiple_of(ZONE);
        self.peak = self.peak.max(self.bytes);
    }

    pub fn remove(&mut self, span: Span) {
        self.bytes -= span.bytes.next_multiple_of(ZONE);
    }
}

impl Engine {
    pub(in crate::allocator::engine) fn usage_of(&self, home: &DevicePool) -> Usage {
        let guard = is_on().then(|| self.guard.lock());
        let usage = home.pool.usage();
        let Some((guard, live)) =
            guard.as_ref().and_then(|guard| Some((guard, guard.live.get(&home.ordinal)?)))
        else {
            return usage;
        };
        let ours = guard.blocks.values().filter(|block| block.home.is_some_and(|of| std::ptr::eq(of, home)));
        let taken: u64 = ours.map(|block| block.span.whole_bytes()).sum();
        // Blocks from before guard mode was turned on.
        let unguarded = usage.used.saturating_sub(taken);
        Usage { used: unguarded + live.bytes, peak_used: unguarded + live.peak, ..usage }
    }

    pub(in crate::allocator::engine) fn reset_guarded_peak(&self, home: &DevicePool) {
        if let Some(mut guard) = is_on().then(|| self.guard.lock())
            && let Some(live) = guard.live.get_mut(&home.ordinal)
        {
            live.peak = live.bytes;
        }
    }
}
