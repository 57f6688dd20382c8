//! How much of each device's memory is taken.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::abi::{OUT_OF_MEMORY, Result};
use crate::config::{MAX_DEVICES, config};

static USED: [AtomicU64; MAX_DEVICES] = [const { AtomicU64::new(0) }; MAX_DEVICES];

pub fn used(device: usize) -> u64 {
    USED[device].load(Relaxed)
}

/// Bytes of a device's memory, given back on drop.
pub struct Charge {
    device: usize,
    bytes: u64,
}

impl Charge {
    pub const fn none(device: usize) -> Self {
        Self { device, bytes: 0 }
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn resize(&mut self, bytes: u64) -> Result {
        let resized =
            |used: u64| (used - self.bytes).checked_add(bytes).filter(|used| *used <= config().memory);
        USED[self.device].fetch_update(Relaxed, Relaxed, resized).map_err(|_| OUT_OF_MEMORY)?;
        self.bytes = bytes;
        Ok(())
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        USED[self.device].fetch_sub(self.bytes, Relaxed);
    }
}
