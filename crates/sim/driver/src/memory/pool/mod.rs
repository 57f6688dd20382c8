//! Stream-ordered allocation, and the pools that account for it.

pub mod graphs;

use std::sync::Arc;

use super::backing::Backing;
use super::budget::Charge;
use super::{Access, Kind, Memory, Region, os, plain};
use crate::abi::*;
use crate::config::config;
use crate::handles::next_id;
use crate::work::Work;
use crate::work::stream::{self, Stream};
use crate::{device, gpu};

/// A pool grows by this much at a time, while the device has room.
const GROWTH: u64 = 32 << 20;

pub struct Pool {
    device: usize,
    pub access: Access,
    reserved: Charge,
    used: u64,
    reserved_high: u64,
    used_high: u64,
    release_threshold: u64,
    max_bytes: u64,
    reuse_policies: [i32; 3],
    destroyed: bool,
}

#[derive(Clone, Copy)]
pub struct DevicePools {
    default: u64,
    current: u64,
    /// The id of the pool that accounts for graphs' allocations.
    graphs: u64,
}

#[repr(C)]
#[derive(Clone, Copy)]
struct Properties {
    allocation_type: i32,
    handle_types: i32,
    location: Location,
    security_attributes: usize,
    max_bytes: u64,
}

/// A block that has its address, and takes memory once its stream or graph reaches it.
#[derive(Clone)]
pub struct Allocation {
    pub backing: Arc<Backing>,
    bytes: u64,
    pool: u64,
}

impl Allocation {
    fn rounded(&self) -> u64 {
        self.bytes.next_multiple_of(plain::ALIGNMENT)
    }
}

impl Pool {
    fn trim_to(&mut self, keep: u64) {
        let needed = self.used.max(keep).checked_next_multiple_of(GROWTH).unwrap_or(u64::MAX);
        let _ = self.reserved.resize(needed.min(self.reserved.bytes()));
    }

    fn take(&mut self, bytes: u64) -> Result {
        let used =
            self.used.checked_add(bytes).filter(|used| *used <= self.max_bytes).ok_or(OUT_OF_MEMORY)?;
        if used > self.reserved.bytes() {
            let reserved = &mut self.reserved;
            reserved
                .resize(used.next_multiple_of(GROWTH))
                .or_else(|_| reserved.resize(used.next_multiple_of(os::LARGE_PAGE)))?;
        }
        self.used = used;
        self.used_high = self.used_high.max(used);
        self.reserved_high = self.reserved_high.max(self.reserved.bytes());
        Ok(())
    }

    fn attribute(&self, attribute: i32, out: Out<u64>) -> Result {
        match attribute {
            1..=3 => out.cast().set(self.reuse_policies[attribute as usize - 1]),
            4 => out.set(self.release_threshold),
            5 => out.set(self.reserved.bytes()),
            6 => out.set(self.reserved_high),
            7 => out.set(self.used),
            8 => out.set(self.used_high),
            _ => Err(INVALID_VALUE),
        }
    }

    fn set_attribute(&mut self, attribute: i32, value: In<u64>) -> Result {
        match attribute {
            1..=3 => self.reuse_policies[attribute as usize - 1] = value.cast().get()?,
            4 => self.release_threshold = value.get()?,
            // A high-water mark can only be reset, which sets it to the present figure.
            6 if value.get()? == 0 => self.reserved_high = self.reserved.bytes(),
            8 if value.get()? == 0 => self.used_high = self.used,
            _ => return Err(INVALID_VALUE),
        }
        Ok(())
    }
}

impl Memory {
    fn create_pool(&mut self, device: usize, max_bytes: u64) -> u64 {
        let mut access = Access::default();
        access.0[device] = Access::READ_WRITE;
        let pool = Pool {
            device,
            access,
            reserved: Charge::none(device),
            used: 0,
            reserved_high: 0,
            used_high: 0,
            release_threshold: 0,
            max_bytes: if max_bytes == 0 { config().memory } else { max_bytes.min(config().memory) },
            reuse_policies: [1; 3],
            destroyed: false,
        };
        let id = next_id();
        self.pools.insert(id, pool);
        id
    }

    fn pools_of(&mut self, device: usize) -> Result<DevicePools> {
        require(config().pools, NOT_SUPPORTED)?;
        if !self.device_pools.contains_key(&device) {
            let (default, graphs) = (self.create_pool(device, 0), self.create_pool(device, 0));
            self.device_pools.insert(device, DevicePools { default, current: default, graphs });
        }
        Ok(self.device_pools[&device])
    }

    fn pool(&mut self, handle: u64) -> Result<&mut Pool> {
        self.pools.get_mut(&handle).filter(|pool| !pool.destroyed).ok_or(INVALID_VALUE)
    }

    pub fn pool_access(&self, pool: u64) -> Access {
        self.pools[&pool].access
    }

    /// Releases the pools' unused memory, as a synchronisation does.
    pub fn shrink_pools(&mut self) {
        self.pools.retain(|_, pool| !pool.destroyed || pool.used > 0);
        self.pools.values_mut().for_each(|pool| pool.trim_to(pool.release_threshold));
    }

    pub(super) fn empty_pools(&mut self, device: usize) {
        self.pools.values_mut().filter(|pool| pool.device == device).for_each(|pool| pool.trim_to(0));
    }

    fn take_from(&mut self, pool: u64, bytes: u64) -> Result {
        let device = self.pool(pool)?.device;
        self.pool(pool)?.take(bytes).or_else(|_| {
            self.empty_pools(device);
            self.pool(pool)?.take(bytes)
        })
    }

    pub fn commit(&mut self, allocation: &Allocation) -> Result {
        let (pool, device) = (allocation.pool, self.pool(allocation.pool)?.device);
        self.take_from(pool, allocation.rounded())?;
        self.add(Region::new(allocation.backing.clone(), allocation.bytes, Kind::Pooled { pool }, device, 0));
        Ok(())
    }

    /// Removes a region, and gives it back to its pool if it has one.
    pub fn release(&mut self, address: u64) {
        if let Some(Region { kind: Kind::Pooled { pool }, bytes, .. }) = self.regions.remove(&address)
            && let Some(pool) = self.pools.get_mut(&pool)
        {
            pool.used -= bytes.next_multiple_of(plain::ALIGNMENT);
        }
    }
}

fn allocate(out: Out<u64>, bytes: u64, pool: Option<u64>, stream: Stream) -> Result {
    out.check()?;
    let mut gpu = gpu::lock();
    let pools = gpu.memory.pools_of(stream.context.device())?;
    let mut pool = pool.unwrap_or(pools.current);
    let device = gpu.memory.pool(pool)?.device;
    // Contract 2.5.
    if bytes == 0 {
        return out.set(0);
    }
    require(bytes <= config().memory, OUT_OF_MEMORY)?;
    let backing = Backing::private(bytes, None)?;
    let address = backing.address;
    // Contract 6.4.
    if gpu.capture_of(stream)?.is_some() {
        pool = gpu.memory.pools_of(device)?.graphs;
        gpu.memory.graph_owned.retain(|_, backing| backing.strong_count() > 0);
        gpu.memory.graph_owned.insert(address, Arc::downgrade(&backing));
    }
    gpu.submit(stream, Work::Allocate(Allocation { backing, bytes, pool }))?;
    out.set(address)
}

fn free(address: u64, stream: Stream) -> Result {
    require(config().pools, NOT_SUPPORTED)?;
    if address == 0 {
        return Ok(());
    }
    let mut gpu = gpu::lock();
    let graph_owned = gpu.memory.graph_owned.get(&address).is_some_and(|backing| backing.strong_count() > 0);
    require(graph_owned || gpu.capture_of(stream)?.is_none(), INVALID_VALUE)?;
    gpu.submit(stream, Work::Free(address))
}

entry_points! {
    fn cuMemAllocAsync / cuMemAllocAsync_ptsz @11020 (out: Out<u64>, bytes: u64, stream: usize) {
        allocate(out, bytes, None, stream::usable(stream)?)
    }
    fn cuMemAllocFromPoolAsync / cuMemAllocFromPoolAsync_ptsz @11020 (
        out: Out<u64>, bytes: u64, pool: u64, stream: usize,
    ) {
        allocate(out, bytes, Some(pool), stream::usable(stream)?)
    }
    fn cuMemFreeAsync / cuMemFreeAsync_ptsz @11020 (address: u64, stream: usize) {
        free(address, stream::usable(stream)?)
    }

    fn cuDeviceGetDefaultMemPool @11020 (out: Out<u64>, device: i32) {
        out.set(gpu::lock().memory.pools_of(device::index(device)?)?.default)
    }
    fn cuDeviceGetMemPool @11020 (out: Out<u64>, device: i32) {
        out.set(gpu::lock().memory.pools_of(device::index(device)?)?.current)
    }
    fn cuDeviceSetMemPool @11020 (device: i32, pool: u64) {
        let (device, memory) = (device::index(device)?, &mut gpu::lock().memory);
        require(memory.pool(pool)?.device == device, INVALID_VALUE)?;
        let pools = memory.pools_of(device)?;
        memory.device_pools.insert(device, DevicePools { current: pool, ..pools });
        Ok(())
    }
    fn cuMemPoolCreate @11020 (out: Out<u64>, properties: In<Properties>) {
        out.check()?;
        let properties = properties.get()?;
        require(config().pools && properties.handle_types == 0, NOT_SUPPORTED)?;
        require(properties.allocation_type == super::vmm::PINNED, INVALID_VALUE)?;
        out.set(gpu::lock().memory.create_pool(device::at(properties.location)?, properties.max_bytes))
    }
    fn cuMemPoolDestroy @11020 (pool: u64) {
        let memory = &mut gpu::lock().memory;
        let device = memory.pool(pool)?.device;
        let pools = memory.pools_of(device)?;
        require(pool != pools.default, INVALID_VALUE)?;
        if pool == pools.current {
            memory.device_pools.insert(device, DevicePools { current: pools.default, ..pools });
        }
        let pool = memory.pool(pool)?;
        (pool.destroyed, pool.release_threshold) = (true, 0);
        pool.trim_to(0);
        Ok(())
    }
    fn cuMemPoolTrimTo @11020 (pool: u64, keep: u64) {
        gpu::lock().memory.pool(pool).map(|pool| pool.trim_to(keep))
    }
    fn cuMemPoolGetAttribute @11020 (pool: u64, attribute: i32, out: Out<u64>) {
        gpu::lock().memory.pool(pool)?.attribute(attribute, out)
    }
    fn cuMemPoolSetAttribute @11020 (pool: u64, attribute: i32, value: In<u64>) {
        gpu::lock().memory.pool(pool)?.set_attribute(attribute, value)
    }
    fn cuMemPoolSetAccess @11020 (pool: u64, changes: In<AccessDescription>, count: usize) {
        let memory = &mut gpu::lock().memory;
        let pool = memory.pool(pool)?;
        let access = pool.access.with(&changes.all(count)?, pool.device)?;
        require(access.allows(pool.device, true), INVALID_DEVICE)?;
        pool.access = access;
        Ok(())
    }
    fn cuMemPoolGetAccess @11020 (out: Out<u32>, pool: u64, location: In<Location>) {
        out.set(gpu::lock().memory.pool(pool)?.access.0[device::at(location.get()?)?].into())
    }
}
