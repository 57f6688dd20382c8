//! The virtual memory API.

use std::fs::File;
use std::os::fd::{BorrowedFd, IntoRawFd};
use std::sync::Arc;

use super::backing::Backing;
use super::os::{self, LARGE_PAGE};
use super::{Access, Kind, Memory, Region};
use crate::abi::*;
use crate::config::config;
use crate::handles::next_id;
use crate::work::order;
use crate::{context, device, gpu};

pub const PINNED: i32 = 1;
const POSIX_FILE_DESCRIPTOR: i32 = 1;

/// `CUmemAllocationProp`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Properties {
    allocation_type: i32,
    pub handle_types: i32,
    location: Location,
    metadata: usize,
    /// Compression, RDMA, usage.
    pub flags: [u8; 8],
}

pub struct Physical {
    backing: Arc<Backing>,
    pub properties: Properties,
    references: u32,
    mappings: u32,
}

fn supported() -> Result {
    require(config().virtual_memory, NOT_SUPPORTED)
}

fn granular(values: &[u64]) -> Result {
    require(values.iter().all(|value| value.is_multiple_of(LARGE_PAGE)), INVALID_VALUE)
}

impl Memory {
    fn held(&mut self, handle: u64) -> Result<&mut Physical> {
        self.physical.get_mut(&handle).filter(|physical| physical.references > 0).ok_or(INVALID_VALUE)
    }

    fn add_physical(&mut self, backing: Arc<Backing>, properties: Properties) -> u64 {
        let handle = next_id();
        self.physical.insert(handle, Physical { backing, properties, references: 1, mappings: 0 });
        handle
    }

    fn free_if_unused(&mut self, handle: u64) {
        if self.physical.get(&handle).is_some_and(|physical| physical.references + physical.mappings == 0) {
            self.physical.remove(&handle);
        }
    }

    /// The starts and handles of the whole mappings that exactly tile a range.
    fn tiling(&self, start: u64, bytes: u64) -> Result<Vec<(u64, u64)>> {
        let end = start.checked_add(bytes).filter(|_| bytes > 0).ok_or(INVALID_VALUE)?;
        let (mut next, mut mappings) = (start, Vec::new());
        while next < end {
            let region = self.regions.get(&next).ok_or(INVALID_VALUE)?;
            let Kind::Mapped { handle, .. } = region.kind else { return Err(INVALID_VALUE) };
            mappings.push((next, handle));
            next = region.end();
        }
        require(next == end, INVALID_VALUE).map(|()| mappings)
    }

    fn is_reserved(&self, start: u64, end: u64) -> bool {
        let mut next = start;
        while let Some((base, bytes)) = self.reservation(next).filter(|_| next < end) {
            next = base + bytes;
        }
        next >= end
    }

    fn mapping(&self, address: u64) -> Result<(u64, Access)> {
        match self.containing(address).map(|region| region.kind) {
            Some(Kind::Mapped { handle, access }) => Ok((handle, access)),
            _ => Err(INVALID_VALUE),
        }
    }
}

fn map(start: u64, bytes: u64, handle: u64) -> Result {
    let memory = &mut gpu::lock().memory;
    let end = start.checked_add(bytes).filter(|_| bytes > 0).ok_or(INVALID_VALUE)?;
    require(memory.is_reserved(start, end) && !memory.overlaps(start, end), INVALID_VALUE)?;
    let physical = memory.held(handle)?;
    require(bytes <= physical.backing.bytes, INVALID_VALUE)?;
    require(bytes == physical.backing.bytes, NOT_SUPPORTED)?;
    // SAFETY: the target is reserved by us and unmapped.
    unsafe { os::alias(physical.backing.address, start, bytes)? };
    physical.mappings += 1;
    let (kind, device) =
        (Kind::Mapped { handle, access: Access::default() }, physical.properties.location.id);
    let region = Region::new(physical.backing.clone(), bytes, kind, device as usize, 0);
    memory.add(Region { start, ..region });
    Ok(())
}

fn unmap(start: u64, bytes: u64) -> Result {
    let mut gpu = gpu::lock();
    // The header calls it synchronous "for most use cases", so it may wait, but cannot be relied on to.
    if let Some(device) = gpu.memory.regions.get(&start).map(|region| region.device) {
        order::stall_behind_device(&mut gpu, device);
    }
    for (start, handle) in gpu.memory.tiling(start, bytes)? {
        // Contract 7.13.
        gpu.require_idle(&gpu.memory.regions[&start], "cuMemUnmap");
        gpu.memory.regions.remove(&start);
        gpu.memory.physical.entry(handle).and_modify(|physical| physical.mappings -= 1);
        gpu.memory.free_if_unused(handle);
    }
    // SAFETY: the range was all our mappings.
    unsafe { os::blank(start, bytes) };
    Ok(())
}

fn export(handle: u64) -> Result<i32> {
    let memory = &mut gpu::lock().memory;
    let physical = memory.held(handle)?;
    require(physical.properties.handle_types & POSIX_FILE_DESCRIPTOR != 0, INVALID_VALUE)?;
    let backing = physical.backing.clone();
    let file = backing.export()?.try_clone().map_err(|_| OPERATING_SYSTEM)?;
    for region in memory.regions.values().filter(|region| Arc::ptr_eq(&region.backing, &backing)) {
        // SAFETY: the target is our mapping of the same contents.
        unsafe { os::alias(backing.address, region.start, region.bytes)? };
    }
    Ok(file.into_raw_fd())
}

entry_points! {
    fn cuMemGetAllocationGranularity @10020 (out: Out<u64>, properties: In<Properties>, _option: u32) {
        supported()?;
        device::at(properties.get()?.location)?;
        out.set(LARGE_PAGE)
    }
    fn cuMemAddressReserve @10020 (out: Out<u64>, bytes: u64, alignment: u64, hint: u64, flags: u64) {
        supported().and(out.check()).and(granular(&[bytes]))?;
        require(bytes > 0 && flags == 0 && (alignment == 0 || alignment.is_power_of_two()), INVALID_VALUE)?;
        let start = os::reserve(bytes, alignment.max(LARGE_PAGE), hint)?;
        gpu::lock().memory.reservations.insert(start, bytes);
        out.set(start)
    }
    fn cuMemAddressFree @10020 (start: u64, bytes: u64) {
        let memory = &mut gpu::lock().memory;
        require(memory.reservations.get(&start) == Some(&bytes), INVALID_VALUE)?;
        require(!memory.overlaps(start, start + bytes), INVALID_VALUE)?;
        memory.reservations.remove(&start);
        // SAFETY: our reservation, with nothing mapped in it.
        unsafe { os::unmap(start, bytes) };
        Ok(())
    }

    fn cuMemCreate @10020 (out: Out<u64>, bytes: u64, properties: In<Properties>, flags: u64) {
        supported().and(out.check()).and(granular(&[bytes]))?;
        let properties = properties.get()?;
        require(bytes > 0 && flags == 0 && properties.allocation_type == PINNED, INVALID_VALUE)?;
        require(properties.handle_types & !POSIX_FILE_DESCRIPTOR == 0, NOT_SUPPORTED)?;
        let memory = &mut gpu::lock().memory;
        let charge = memory.charge(device::at(properties.location)?, bytes)?;
        out.set(memory.add_physical(Backing::aliasable(bytes, charge)?, properties))
    }
    fn cuMemRelease @10020 (handle: u64) {
        let memory = &mut gpu::lock().memory;
        memory.held(handle)?.references -= 1;
        memory.free_if_unused(handle);
        Ok(())
    }
    fn cuMemRetainAllocationHandle @11000 (out: Out<u64>, address: u64) {
        let memory = &mut gpu::lock().memory;
        let (handle, _) = memory.mapping(address)?;
        out.set(handle)?;
        memory.physical.entry(handle).and_modify(|physical| physical.references += 1);
        Ok(())
    }
    fn cuMemGetAllocationPropertiesFromHandle @10020 (out: Out<Properties>, handle: u64) {
        out.set(gpu::lock().memory.held(handle)?.properties)
    }

    fn cuMemMap @10020 (start: u64, bytes: u64, offset: u64, handle: u64, flags: u64) {
        granular(&[start, bytes])?;
        require(offset == 0 && flags == 0, INVALID_VALUE)?;
        map(start, bytes, handle)
    }
    fn cuMemUnmap @10020 (start: u64, bytes: u64) { unmap(start, bytes) }
    fn cuMemSetAccess @10020 (start: u64, bytes: u64, changes: In<AccessDescription>, count: usize) {
        let (changes, memory) = (changes.all(count)?, &mut gpu::lock().memory);
        require(count > 0, INVALID_VALUE)?;
        for (start, _) in memory.tiling(start, bytes)? {
            let region = memory.regions.get_mut(&start);
            if let Some(Region { kind: Kind::Mapped { access, .. }, device, .. }) = region {
                *access = access.with(&changes, *device)?;
            }
        }
        Ok(())
    }
    fn cuMemGetAccess @10020 (out: Out<u64>, location: In<Location>, address: u64) {
        out.set(gpu::lock().memory.mapping(address)?.1.0[device::at(location.get()?)?].into())
    }

    fn cuMemExportToShareableHandle @10020 (out: Out<i32>, handle: u64, handle_type: i32, _flags: u64) {
        out.check()?;
        require(handle_type == POSIX_FILE_DESCRIPTOR, NOT_SUPPORTED)?;
        out.set(export(handle)?)
    }
    fn cuMemImportFromShareableHandle @10020 (out: Out<u64>, descriptor: usize, handle_types: i32) {
        out.check()?;
        require(handle_types == POSIX_FILE_DESCRIPTOR, NOT_SUPPORTED)?;
        require(descriptor as i32 >= 0, INVALID_VALUE)?;
        // SAFETY: only duplicated, which fails cleanly if it is not open.
        let file = unsafe { BorrowedFd::borrow_raw(descriptor as i32) }.try_clone_to_owned();
        let backing = Backing::imported(&File::from(file.map_err(|_| INVALID_VALUE)?))?;
        let id = context::current().map_or(0, |context| context.device() as i32);
        let location = Location { kind: Location::DEVICE, id };
        let properties =
            Properties { allocation_type: PINNED, handle_types, location, metadata: 0, flags: [0; 8] };
        out.set(gpu::lock().memory.add_physical(backing, properties))
    }
}
