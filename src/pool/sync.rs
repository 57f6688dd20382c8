//! The thread primitives that the pool uses. The model tests replace them with shuttle's versions.

pub use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

/// Waits a little, and longer each round. The thread that holds the lock may have been descheduled, so this
/// soon changes from spinning to yielding, and then to sleeping.
pub fn pause(round: u32) {
    match round {
        0..6 => (0..1 << round).for_each(|_| std::hint::spin_loop()),
        6..10 => std::thread::yield_now(),
        _ => std::thread::sleep(Duration::from_micros(25 << (round - 10).min(5))),
    }
}
