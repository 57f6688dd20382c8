//! Each device's pool, which replaces the driver's default pool and follows its settings.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use parking_lot::Mutex;

use super::{Engine, captures, generation, guard_switch, recorder};
use crate::allocator::record;
use crate::cuda::types::{Ordinal, PoolHandle, device_attribute, pool_attribute};
use crate::cuda::{Gpu, Status};
use crate::options::Options;
use crate::pool::{Device, Pool};

/// The ledger numbers devices with a byte.
const MAX_DEVICES: usize = 256;

pub(super) struct DevicePool {
    pub ordinal: Ordinal,
    pub pool: Pool<Gpu>,
    /// The driver's default pool, where it has pools.
    pub default: Option<PoolHandle>,
    has_threshold: AtomicBool,
}

/// What the program has set on one of the driver's pools.
#[derive(Clone, Copy, Debug)]
pub enum Setting {
    ReleaseThreshold(u64),
    InternalDependencies(bool),
    ResetPeakUsed,
    ResetPeakReserved,
}

pub(super) struct Pools {
    by_device: [OnceLock<&'static DevicePool>; MAX_DEVICES],
    /// One more than the highest device that has a pool.
    end: AtomicUsize,
    /// This lock is held while a pool is made, so that the new pool misses no change of settings.
    inherited: Mutex<Inherited>,
}

/// The settings that a new pool starts with.
#[derive(Default)]
struct Inherited {
    frozen: bool,
    settings: Vec<(PoolHandle, Setting)>,
}

impl Default for Pools {
    fn default() -> Self {
        Self {
            by_device: [const { OnceLock::new() }; MAX_DEVICES],
            end: AtomicUsize::new(0),
            inherited: Mutex::default(),
        }
    }
}

impl Pools {
    pub fn get(&self, device: Ordinal) -> Option<&'static DevicePool> {
        self.by_device.get(device as usize)?.get().copied()
    }

    pub fn iter(&self) -> impl Iterator<Item = &'static DevicePool> {
        self.by_device[..self.end.load(Ordering::Acquire)].iter().filter_map(|slot| slot.get().copied())
    }

    pub fn owner_of(&self, address: u64) -> Option<&'static DevicePool> {
        self.iter().find(|home| home.pool.owns(address))
    }

    fn replacement_of(&self, pool: PoolHandle) -> Option<&'static DevicePool> {
        self.iter().find(|home| home.default == Some(pool))
    }

    pub fn set_frozen(&self, frozen: bool) {
        let mut inherited = self.inherited.lock();
        inherited.frozen = frozen;
        self.iter().for_each(|home| if frozen { home.pool.freeze() } else { home.pool.thaw() });
    }
}

impl DevicePool {
    fn apply(&self, setting: Setting) {
        match setting {
            Setting::ReleaseThreshold(bytes) => {
                self.pool.set_release_threshold(bytes);
                self.has_threshold.store(true, Ordering::Relaxed);
            }
            Setting::InternalDependencies(allowed) => self.pool.allow_dependencies(allowed),
            Setting::ResetPeakUsed => self.pool.reset_peak_used(),
            Setting::ResetPeakReserved => self.pool.reset_peak_reserved(),
        }
    }

    /// The cached bytes that the driver's pool would have released by now. With no threshold set, it caches
    /// nothing.
    pub fn bytes_driver_would_release(&self) -> u64 {
        if self.has_threshold.load(Ordering::Relaxed) { 0 } else { self.pool.releasable_bytes() }
    }
}

impl Engine {
    pub(super) fn device_pool(&self, ordinal: Ordinal) -> Result<&'static DevicePool, Status> {
        let slot = self.pools.by_device.get(ordinal as usize).ok_or(Status::INVALID_DEVICE)?;
        let inherited = self.pools.inherited.lock();
        if let Some(home) = slot.get() {
            return Ok(home);
        }
        let has_pools = self.driver.device_supports(ordinal, device_attribute::MEMORY_POOLS);
        let default = has_pools.then(|| self.driver.default_pool(ordinal)).transpose()?;
        let gpu = Gpu::new(self.driver, ordinal, recorder::PAGE_LOG, captures::FOR_POOLS)?;
        default.map_or(Ok(()), |pool| gpu.mirror_access(pool))?;
        let home =
            DevicePool { ordinal, pool: Pool::new(gpu), default, has_threshold: AtomicBool::new(false) };
        if inherited.frozen {
            home.pool.freeze();
        }
        inherited
            .settings
            .iter()
            .filter(|(pool, _)| default == Some(*pool))
            .for_each(|&(_, setting)| home.apply(setting));
        self.pools.end.fetch_max(ordinal as usize + 1, Ordering::Release);
        Ok(slot.get_or_init(|| Box::leak(Box::new(home))))
    }

    /// Whether this device's current pool is the default one, and our pool can do all that it does.
    pub(super) fn can_replace_default_pool(&self, home: &DevicePool) -> bool {
        self.may_cache()
            && home.pool.device().page_size().is_some()
            && home.default.is_some_and(|default| self.driver.current_pool(home.ordinal) == Ok(default))
    }

    /// False if an interposer must see each allocation. A cache would hide some from it, and change the sizes
    /// of others.
    pub(super) fn may_cache(&self) -> bool {
        static HAS_WARNED: AtomicBool = AtomicBool::new(false);
        let is_shared = self.driver.shares_allocations();
        if is_shared
            && (Options::get().serve || guard_switch::is_on())
            && !HAS_WARNED.swap(true, Ordering::Relaxed)
        {
            record::warn(
                "another library intercepts CUDA's allocator, so stream-ordered memory is recorded but not \
                 served or guarded",
            );
        }
        !is_shared
    }

    /// Call when the set of streams that the pool may serve has changed, as after `cuDeviceSetMemPool`.
    pub fn invalidate_stream_caches() {
        generation::invalidate();
    }

    /// `cuMemPoolSetAttribute` has succeeded.
    pub fn pool_was_set(&self, pool: PoolHandle, setting: Setting) {
        if let (Setting::ResetPeakUsed, Some(home)) = (setting, self.pools.replacement_of(pool)) {
            self.reset_guarded_peak(home);
        }
        let settings = &mut self.pools.inherited.lock().settings;
        if let Some(home) = self.pools.replacement_of(pool) {
            return home.apply(setting);
        }
        let kind = std::mem::discriminant(&setting);
        settings.retain(|(other, old)| *other != pool || std::mem::discriminant(old) != kind);
        settings.push((pool, setting));
    }

    /// What to add to the driver's answer to `cuMemPoolGetAttribute`, if it is a count of bytes.
    pub fn pool_share(&self, pool: PoolHandle, attribute: u32) -> Option<u64> {
        let usage = self.usage_of(self.pools.replacement_of(pool)?);
        match attribute {
            pool_attribute::USED => Some(usage.used),
            pool_attribute::PEAK_USED => Some(usage.peak_used),
            pool_attribute::RESERVED => Some(usage.reserved),
            pool_attribute::PEAK_RESERVED => Some(usage.peak_reserved),
            _ => None,
        }
    }

    /// `cuMemPoolSetAccess` has succeeded.
    pub fn pool_access_changed(&self, pool: PoolHandle) -> Result<(), Status> {
        let _no_new_pool = self.pools.inherited.lock();
        self.pools.replacement_of(pool).map_or(Ok(()), |home| home.pool.device().mirror_access(pool))
    }

    /// `cuMemPoolTrimTo` has succeeded. Like the driver's, ours does not wait for the GPU.
    pub fn pool_was_trimmed(&self, pool: PoolHandle, keep: u64) {
        if let Some(home) = self.pools.replacement_of(pool) {
            home.pool.trim_when_idle(keep);
        }
    }

    #[inline]
    pub(super) fn trim_to_thresholds(&self) {
        for home in self.pools.iter() {
            home.pool.synchronized();
        }
    }
}
