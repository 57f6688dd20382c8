//! Memory that belongs to a context: plain, pitched, managed, pinned and registered.

use super::backing::Backing;
use super::{Kind, Region, budget, os};
use crate::abi::*;
use crate::config::config;
use crate::context;
use crate::gpu::{self, Locked};
use crate::work::clock::Clock;
use crate::work::order;

pub const ALIGNMENT: u64 = 512;

fn allocate(out: Out<u64>, bytes: u64, kind: Kind) -> Result {
    let context = context::current()?.healthy()?.owner();
    out.check()?;
    // Contract 2.4.
    require(bytes > 0, INVALID_VALUE)?;
    let mut gpu = gpu::lock();
    gpu.forbid_unsafe_call()?;
    let backing = if let Kind::Plain = kind {
        let unit = if bytes > os::LARGE_PAGE / 2 { os::LARGE_PAGE } else { ALIGNMENT };
        let rounded = bytes.checked_next_multiple_of(unit).ok_or(OUT_OF_MEMORY)?;
        Backing::private(bytes, Some(gpu.memory.charge(context.device(), rounded)?))?
    } else {
        Backing::private(bytes, None)?.exposed()
    };
    out.set(gpu.memory.add(Region::new(backing, bytes, kind, context.device(), context.id())))
}

fn allocate_pinned(out: Out<u64>, bytes: u64, flags: u32) -> Result {
    require(flags < 8, INVALID_VALUE)?;
    if bytes == 0 { context::current().and(out.set(0)) } else { allocate(out, bytes, Kind::Pinned { flags }) }
}

/// Waits for the owning context and for its peers' use of the block, then frees it.
pub fn wait_and_free(gpu: &mut Locked, address: u64, accepts: fn(Kind) -> bool, otherwise: Error) -> Result {
    let region = gpu.memory.regions.get(&address).filter(|region| accepts(region.kind)).ok_or(otherwise)?;
    let (context, buffer_id, backing) = (region.context, region.buffer_id, region.backing.clone());
    gpu.forbid_unsafe_call()?;
    order::finish_context(gpu, context);
    let users: Clock = backing.history.lock().users();
    order::finish(gpu, &users);
    // The lock was released during the wait, so another thread may have freed the block.
    require(gpu.memory.regions.get(&address).is_some_and(|region| region.buffer_id == buffer_id), otherwise)?;
    gpu.memory.regions.remove(&address);
    Ok(())
}

fn free(address: u64) -> Result {
    context::current()?.healthy()?;
    let mut gpu = gpu::lock();
    match gpu.memory.regions.get(&address) {
        None if address == 0 => Ok(()),
        // Contract 1.3.
        Some(region @ Region { kind: Kind::Pooled { .. }, .. }) => {
            gpu.require_idle(region, "cuMemFree of stream-ordered memory");
            gpu.memory.release(address);
            Ok(())
        }
        _ => wait_and_free(
            &mut gpu,
            address,
            |kind| matches!(kind, Kind::Plain | Kind::Managed),
            INVALID_VALUE,
        ),
    }
}

fn register(address: u64, bytes: u64, flags: u32) -> Result {
    let context = context::current()?.healthy()?.owner();
    let end = address.checked_add(bytes).filter(|_| address != 0 && bytes != 0).ok_or(INVALID_VALUE)?;
    let mut gpu = gpu::lock();
    require(!gpu.memory.overlaps(address, end), HOST_MEMORY_ALREADY_REGISTERED)?;
    let backing = Backing::borrowed(address, bytes);
    gpu.memory.add(Region::new(backing, bytes, Kind::Registered { flags }, context.device(), context.id()));
    Ok(())
}

fn host_flags(address: u64) -> Result<u32> {
    match gpu::lock().memory.containing(address).map(|region| region.kind) {
        Some(Kind::Pinned { flags } | Kind::Registered { flags }) => Ok(flags),
        _ => Err(INVALID_VALUE),
    }
}

entry_points! {
    fn cuMemAlloc_v2 @3020 (out: Out<u64>, bytes: u64) { allocate(out, bytes, Kind::Plain) }
    fn cuMemFree_v2 @3020 (address: u64) { free(address) }
    // The ABI with 32-bit device pointers, which no context of ours supports.
    fn cuMemAlloc @2000 (_out: Out<u32>, _bytes: u32) { Err(INVALID_CONTEXT) }
    fn cuMemFree @2000 (_address: u32) { Err(INVALID_CONTEXT) }

    fn cuMemAllocPitch_v2 @3020 (out: Out<u64>, pitch: Out<u64>, width: u64, height: u64, element: u32) {
        require(matches!(element, 4 | 8 | 16), INVALID_VALUE)?;
        let row = width.checked_next_multiple_of(ALIGNMENT).ok_or(OUT_OF_MEMORY)?;
        pitch.set(row)?;
        allocate(out, row.saturating_mul(height), Kind::Plain)
    }
    fn cuMemAllocManaged @6000 (out: Out<u64>, bytes: u64, attachment: u32) {
        require(matches!(attachment, 1 | 2), INVALID_VALUE)?;
        allocate(out, bytes, Kind::Managed)
    }
    fn cuMemGetInfo_v2 @3020 (free: Out<u64>, total: Out<u64>) {
        free.set_if_wanted(config().memory - budget::used(context::current()?.healthy()?.device()));
        total.set_if_wanted(config().memory);
        Ok(())
    }

    fn cuMemAllocHost_v2 @3020 (out: Out<u64>, bytes: u64) { allocate_pinned(out, bytes, 0) }
    fn cuMemHostAlloc @2020 (out: Out<u64>, bytes: u64, flags: u32) { allocate_pinned(out, bytes, flags) }
    fn cuMemFreeHost @2000 (address: u64) {
        context::current()?;
        if address == 0 {
            return Ok(());
        }
        wait_and_free(&mut gpu::lock(), address, |kind| matches!(kind, Kind::Pinned { .. }), INVALID_VALUE)
    }
    fn cuMemHostRegister @4000 (address: u64, bytes: u64, flags: u32) { register(address, bytes, flags) }
    fn cuMemHostRegister_v2 @6050 (address: u64, bytes: u64, flags: u32) { register(address, bytes, flags) }
    fn cuMemHostUnregister @4000 (address: u64) {
        let registered = |kind| matches!(kind, Kind::Registered { .. });
        wait_and_free(&mut gpu::lock(), address, registered, HOST_MEMORY_NOT_REGISTERED)
    }
    fn cuMemHostGetFlags @2030 (out: Out<u32>, address: u64) { out.set(host_flags(address)?) }
    fn cuMemHostGetDevicePointer_v2 @3020 (out: Out<u64>, address: u64, _flags: u32) {
        host_flags(address)?;
        out.set(address)
    }

    // Managed memory always lives on the host here, so advice on its location has no effect.
    fn cuMemAdvise @8000 (_address: u64, _bytes: u64, _advice: u32, _device: i32) { Ok(()) }
    fn cuMemAdvise_v2 @12020 (_address: u64, _bytes: u64, _advice: u32, _where: Location) { Ok(()) }
    fn cuMemPrefetchAsync @8000 (_address: u64, _bytes: u64, _device: i32, _stream: usize) { Ok(()) }
    fn cuMemPrefetchAsync_v2 @12020 (
        _address: u64, _bytes: u64, _where: Location, _flags: u32, _stream: usize,
    ) {
        Ok(())
    }
    fn cuStreamAttachMemAsync @6000 (_stream: usize, _address: u64, _bytes: u64, _flags: u32) { Ok(()) }
}
