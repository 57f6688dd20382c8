//! Giving cached memory back when a call to the driver runs out.

use super::Engine;
use super::pools::DevicePool;
use crate::cuda::Status;
use crate::cuda::types::Ordinal;
use crate::pool::WaitPolicy;

impl Engine {
    /// Makes a call in which the driver takes memory for itself. If that runs out, releases our caches and
    /// retries.
    #[inline(always)]
    pub fn call_with_retry(&self, forward: impl Fn() -> Status) -> Status {
        match forward() {
            Status::OUT_OF_MEMORY => self.retry_with_room(forward),
            status => status,
        }
    }

    /// The call may be for any device. Releasing a cache waits for its device, so try the current one first.
    #[cold]
    #[inline(never)]
    fn retry_with_room(&self, forward: impl Fn() -> Status) -> Status {
        let current = self.driver.current_device().ok();
        let others = (0..self.driver.device_count()).filter(|&device| Some(device) != current);
        let mut retries =
            current.into_iter().chain(others).filter(|&device| self.make_room(device)).map(|_| forward());
        retries.find(|&status| status != Status::OUT_OF_MEMORY).unwrap_or(Status::OUT_OF_MEMORY)
    }

    /// Gives the driver all that we cache on a device. Returns whether there was any.
    pub(super) fn make_room(&self, device: Ordinal) -> bool {
        let unguarded = self.release_quarantine(device);
        let trimmed = self.pools.get(device).map_or(0, |home| home.pool.trim(0, WaitPolicy::Wait));
        self.release_cache(device) | (trimmed > 0) | unguarded
    }

    /// For a pool that has already released its own cache. Returns whether trying again may help.
    pub(super) fn make_room_for_pool(&self, home: &DevicePool) -> bool {
        let driver = self.driver;
        let trim = |pool| driver.pool_reserved_bytes(pool) != Ok(0) && driver.trim_pool(pool, 0).is_ok();
        self.release_quarantine(home.ordinal)
            | self.release_cache(home.ordinal)
            | (self.captures.unless_open(|| home.default.is_some_and(trim)) == Some(true))
    }
}
