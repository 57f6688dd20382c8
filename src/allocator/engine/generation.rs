//! A counter that invalidates every thread's cache of streams.

use std::sync::atomic::{AtomicU64, Ordering};

/// The counter has a cache line of its own, which the hit path only reads.
#[repr(align(128))]
struct Generation(AtomicU64);

static GENERATION: Generation = Generation(AtomicU64::new(1));

/// Makes every thread ask the driver again about the streams that it has cached. Call it after the change.
pub(super) fn invalidate() {
    GENERATION.0.fetch_add(1, Ordering::SeqCst);
}

/// Read this before asking whether a stream can be served, and cache the answer under it.
#[inline(always)]
pub(super) fn current() -> u64 {
    GENERATION.0.load(Ordering::SeqCst)
}
