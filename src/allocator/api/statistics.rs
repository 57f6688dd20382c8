//! The figures of a cache.

use serde::{Deserialize, Serialize};

/// The figures of one device's cache. A block counts as its size rounded up to 512 bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Statistics {
    /// In blocks that have not been freed.
    pub live_bytes: u64,
    /// The most that was live at once.
    pub peak_live_bytes: u64,
    /// Taken from the driver: live or cached.
    pub reserved_bytes: u64,
    /// The most that was reserved at once.
    pub peak_reserved_bytes: u64,
    /// How many times the cache has taken memory from the driver. It stops rising once a loop is warm.
    pub driver_allocations: u64,
    /// How many times it has given memory back.
    pub driver_releases: u64,
}
