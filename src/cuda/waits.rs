//! Keeps a call that may block apart from something that must not overtake it, without a lock.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

/// A call that lasts longer than this is by then blocked inside the driver, where it can be overtaken. It may
/// be waiting for a kernel that waits for the very thread that would wait for it.
const PATIENCE: Duration = Duration::from_secs(1);

/// How many such calls are under way.
#[derive(Default)]
pub struct Waits(AtomicUsize);

pub struct Waiting<'a>(&'a Waits);

impl Waits {
    pub const fn new() -> Self {
        Self(AtomicUsize::new(0))
    }

    /// Call before checking that the call may be made.
    pub fn begin(&self) -> Waiting<'_> {
        self.0.fetch_add(1, SeqCst);
        Waiting(self)
    }

    /// Call after making that check fail.
    pub fn let_end(&self) {
        let start = Instant::now();
        while self.0.load(SeqCst) > 0 && start.elapsed() < PATIENCE {
            std::thread::sleep(Duration::from_micros(50));
        }
    }

    /// For a forked child, which has none of the waiting threads.
    pub fn forget(&self) {
        self.0.store(0, SeqCst);
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.0.fetch_sub(1, SeqCst);
    }
}
