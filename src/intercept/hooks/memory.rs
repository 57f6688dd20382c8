//! Calls that allocate and free.

use std::ffi::c_uint;

use crate::allocator::engine::Engine;
use crate::cuda::Status;
use crate::cuda::types::*;
use vramtrace_capture::Kind;

/// What a driver call wrote to `out`.
#[inline(always)]
unsafe fn written(status: Status, out: *mut u64) -> Result<u64, Status> {
    // SAFETY: the caller gives the pointer that the call was given.
    status.result().map(|()| unsafe { out.as_ref().copied().unwrap_or(0) })
}

/// Runs an allocation and writes its address to `out`. What a null pointer means is left to the driver.
#[inline(always)]
unsafe fn deliver(
    out: *mut u64,
    forward: impl Fn() -> Status,
    allocate: impl FnOnce() -> Result<u64, Status>,
) -> Status {
    if out.is_null() {
        return forward();
    }
    // SAFETY: the caller gives a pointer that is valid if it is not null.
    allocate().map(|address| unsafe { out.write(address) }).into()
}

hooks! {
    fn cuMemAllocAsync(out: *mut u64, bytes: u64, stream: StreamHandle) |engine, forward| {
        let stream = stream.or(StreamHandle::LEGACY);
        deliver(out, forward, || engine.allocate_async(bytes, stream, move || written(forward(), out)))
    }

    fn cuMemAllocAsync_ptsz(out: *mut u64, bytes: u64, stream: StreamHandle) |engine, forward| {
        let stream = stream.or(StreamHandle::PER_THREAD);
        deliver(out, forward, || engine.allocate_async(bytes, stream, move || written(forward(), out)))
    }

    fn cuMemFreeAsync(address: u64, stream: StreamHandle) |engine, forward| {
        engine.free_async(address, stream.or(StreamHandle::LEGACY), forward)
    }

    fn cuMemFreeAsync_ptsz(address: u64, stream: StreamHandle) |engine, forward| {
        engine.free_async(address, stream.or(StreamHandle::PER_THREAD), forward)
    }

    fn cuMemAllocFromPoolAsync(out: *mut u64, bytes: u64, pool: PoolHandle, stream: StreamHandle) |engine, forward| {
        let stream = stream.or(StreamHandle::LEGACY);
        engine.pass_from_pool(bytes, stream, || written(forward(), out))
    }

    fn cuMemAllocFromPoolAsync_ptsz(out: *mut u64, bytes: u64, pool: PoolHandle, stream: StreamHandle) |engine, forward| {
        let stream = stream.or(StreamHandle::PER_THREAD);
        engine.pass_from_pool(bytes, stream, || written(forward(), out))
    }

    fn cuMemAlloc_v2(out: *mut u64, bytes: u64) |engine, forward| {
        deliver(out, forward, || engine.allocate_now(bytes, || written(forward(), out)))
    }

    fn cuMemFree_v2(address: u64) |engine, forward| {
        engine.free_now(address, forward)
    }

    fn cuMemAllocPitch_v2(out: *mut u64, pitch: *mut u64, width: u64, height: u64, element: c_uint) |engine, forward| {
        engine.pass_pitched(width, height, || Ok((written(forward(), out)?, written(Status::SUCCESS, pitch)?)))
    }

    fn cuMemAllocManaged(out: *mut u64, bytes: u64, flags: c_uint) |engine, forward| {
        engine.pass_through(Kind::Managed, bytes, || written(forward(), out))
    }

    fn cuMemAllocHost_v2(out: *mut u64, bytes: u64) |engine, forward| {
        engine.pass_through(Kind::Pinned, bytes, || written(forward(), out))
    }

    fn cuMemHostAlloc(out: *mut u64, bytes: u64, flags: c_uint) |engine, forward| {
        engine.pass_through(Kind::Pinned, bytes, || written(forward(), out))
    }

    fn cuMemFreeHost(address: u64) |engine, forward| {
        engine.pass_free(address, &forward).into()
    }

    fn cuMemCreate(out: *mut MemoryHandle, bytes: u64, properties: *const MemoryProperties, flags: u64) |engine, forward| {
        let Some(properties) = properties.as_ref() else { return forward() };
        engine.create_memory(bytes, properties.location, || written(forward(), out))
    }

    fn cuMemMap(address: u64, bytes: u64, offset: u64, handle: MemoryHandle, flags: u64) |engine, forward| {
        engine.call_with_retry(forward).result().map(|()| engine.memory_was_mapped(address, bytes, handle)).into()
    }

    fn cuMemUnmap(address: u64, bytes: u64) |engine, forward| {
        engine.unmap_memory(address, bytes, forward)
    }

    fn cuMemAddressFree(address: u64, bytes: u64) |engine, forward| {
        engine.free_addresses(address, bytes, forward)
    }

    fn cuMemRetainAllocationHandle(out: *mut MemoryHandle, address: u64) |engine, forward| {
        // Our pages are shared between blocks, and the driver's pool has no handles to give either.
        if engine.is_pooled(address) {
            return Status::INVALID_VALUE;
        }
        written(forward(), out).map(|handle| engine.memory_was_retained(handle, address)).into()
    }

    fn cuMemRelease(handle: MemoryHandle) |engine, forward| {
        engine.release_memory(handle, forward)
    }
}
