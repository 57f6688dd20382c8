//! Keeps the pool's housekeeping from running during graph capture.
//!
//! Waiting, querying or unmapping while a capture is open would invalidate the capture. Checking a flag is
//! not enough, since a capture could begin just after the check.

use std::sync::atomic::Ordering::SeqCst;

use super::lock::wait_until;
use super::sync::AtomicUsize;

/// Counts the threads that are doing some piece of work, so that another can wait for them to finish.
#[derive(Default)]
pub struct ActiveThreads(AtomicUsize);

pub struct ActiveGuard<'a>(&'a ActiveThreads);

impl ActiveThreads {
    pub fn enter(&self) -> ActiveGuard<'_> {
        self.0.fetch_add(1, SeqCst);
        ActiveGuard(self)
    }

    pub fn wait_until_empty(&self) {
        wait_until(|| self.0.load(SeqCst) == 0);
    }
}

impl Drop for ActiveGuard<'_> {
    fn drop(&mut self) {
        self.0.0.fetch_sub(1, SeqCst);
    }
}

#[derive(Default)]
pub struct Gate {
    captures: AtomicUsize,
    housekeepers: ActiveThreads,
}

impl Gate {
    /// Returns `None` while a capture is open. Otherwise no capture begins until the result is dropped.
    pub fn enter(&self) -> Option<ActiveGuard<'_>> {
        // Checking before entering keeps a stream of refused callers from starving `close`.
        let is_open = || self.captures.load(SeqCst) == 0;
        is_open().then(|| self.housekeepers.enter()).filter(|_| is_open())
    }

    pub fn close(&self) {
        self.captures.fetch_add(1, SeqCst);
        self.housekeepers.wait_until_empty();
    }

    pub fn open(&self) {
        let _ = self.captures.fetch_update(SeqCst, SeqCst, |captures| captures.checked_sub(1));
    }
}
