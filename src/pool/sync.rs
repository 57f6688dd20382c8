//! All that the pool uses of threads. The model tests put shuttle's versions in its place.

pub use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

/// Waits a little, and longer each round. The thread we wait for may have lost its core, so spinning soon gives
/// way to yielding, and yielding to sleep.
pub fn pause(round: u32) {
    match round {
        0..6 => (0..1 << round).for_each(|_| std::hint::spin_loop()),
        6..10 => std::thread::yield_now(),
        _ => std::thread::sleep(Duration::from_micros(25 << (round - 10).min(5))),
    }
}
