//! Lets an operation, such as destroying a context, wait for the blocking calls in progress, without a lock.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

/// How long to wait for those calls. One that takes longer is blocked inside the driver, where overtaking it
/// is safe. Waiting without a limit could deadlock, since its kernel may depend on the waiting thread.
const TIMEOUT: Duration = Duration::from_secs(1);

/// Counts the blocking calls in progress.
#[derive(Default)]
pub struct BlockingCalls(AtomicUsize);

pub struct BlockingCall<'a>(&'a BlockingCalls);

impl BlockingCalls {
    pub const fn new() -> Self {
        Self(AtomicUsize::new(0))
    }

    /// Counts a call until the result is dropped. Call this before checking that the call is allowed.
    pub fn begin(&self) -> BlockingCall<'_> {
        self.0.fetch_add(1, SeqCst);
        BlockingCall(self)
    }

    /// Waits for the calls in progress. Call this after disallowing new ones.
    pub fn wait_for_all(&self) {
        let start = Instant::now();
        while self.0.load(SeqCst) > 0 && start.elapsed() < TIMEOUT {
            std::thread::sleep(Duration::from_micros(50));
        }
    }

    /// Resets the count in a forked child, which has none of the calling threads.
    pub fn forget(&self) {
        self.0.store(0, SeqCst);
    }
}

impl Drop for BlockingCall<'_> {
    fn drop(&mut self) {
        self.0.0.fetch_sub(1, SeqCst);
    }
}
