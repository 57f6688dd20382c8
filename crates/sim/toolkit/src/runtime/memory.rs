//! Allocation, copies and pointer queries.

use crate::driver::{Driver, IpcHandle, Raw, at};
use crate::{Out, Result, give, values};

const DEVICE_TO_HOST: i32 = 2;

/// The start of a `cudaPointerAttributes`.
#[repr(C)]
#[derive(Default)]
struct PointerAttributes {
    memory_type: u32,
    device: i32,
    on_device: Raw,
    on_host: Raw,
}

fn pointer_attributes(driver: &Driver, address: Raw) -> Result<PointerAttributes> {
    const MANAGED: u32 = 3;
    let (mut answer, mut managed) = (PointerAttributes::default(), 0u32);
    let PointerAttributes { memory_type, device, on_device, on_host } = &mut answer;
    let mut outs = [at(memory_type), at(device), at(on_device), at(on_host), at(&mut managed)];
    driver.cuPointerGetAttributes(5, at(&mut [2, 9, 3, 4, 8]), at(&mut outs), address)?;
    match answer.memory_type {
        0 => answer.on_host = address,
        _ if managed != 0 => answer.memory_type = MANAGED,
        _ => {}
    }
    Ok(answer)
}

/// A `CUDA_MEMCPY2D` between unified addresses.
fn planes(
    to: Raw,
    to_pitch: usize,
    from: Raw,
    from_pitch: usize,
    width: usize,
    height: usize,
) -> [usize; 16] {
    const UNIFIED: usize = 4;
    [0, 0, UNIFIED, 0, from, 0, from_pitch, 0, 0, UNIFIED, 0, to, 0, to_pitch, width, height]
}

/// The runtime handles a request for zero bytes without calling the driver.
fn allocate(out: Out<Raw>, bytes: usize, allocate: impl FnOnce(Raw) -> Result) -> Result {
    let (out, mut address) = (out.ok_or(super::INVALID_VALUE)?, 0);
    let result = if bytes == 0 { Ok(()) } else { allocate(at(&mut address)) };
    out.write(address);
    result
}

runtime! {
    fn cudaMalloc(out: Out<Raw>, bytes: usize)
        |driver: in_context| allocate(out, bytes, |out| driver.cuMemAlloc(out, bytes));
    fn cudaMallocManaged(out: Out<Raw>, bytes: usize, flags: u32)
        |driver: in_context| allocate(out, bytes, |out| driver.cuMemAllocManaged(out, bytes, flags));
    fn cudaMallocPitch(out: Out<Raw>, pitch: Raw, width: usize, height: usize) |driver: in_context| {
        allocate(out, width.min(height), |out| driver.cuMemAllocPitch(out, pitch, width, height, 4))
    };
    fn cudaMallocHost(out: Raw, bytes: usize) |driver: in_context| driver.cuMemHostAlloc(out, bytes, 0);
    fn cudaFree(address: Raw) |driver: in_context| {
        if address == 0 { Ok(()) } else { driver.cuMemFree(address) }
    };
    fn cudaPointerGetAttributes(out: Out<PointerAttributes>, address: Raw)
        |driver: initialised| give(out, pointer_attributes(driver, address)?);

    // Addresses are unified, so the direction of a copy is not needed.
    fn cudaMemcpy / cudaMemcpy_ptds(to: Raw, from: Raw, bytes: usize, _kind: i32)
        |driver: in_context| driver.cuMemcpy(to, from, bytes);
    fn cudaMemcpyAsync / cudaMemcpyAsync_ptsz(to: Raw, from: Raw, bytes: usize, kind: i32, stream: Raw)
        |driver: in_context| {
            driver.cuMemcpyAsync(to, from, bytes, stream)?;
            if kind == DEVICE_TO_HOST {
                // SAFETY: the copy has just written these bytes of the caller's.
                unsafe { values::answer_read(to, bytes) };
            }
            Ok(())
        };
    fn cudaMemcpyPeer(to: Raw, _to_device: i32, from: Raw, _from_device: i32, bytes: usize)
        |driver: in_context| driver.cuMemcpy(to, from, bytes);
    fn cudaMemcpyPeerAsync(to: Raw, _to_device: i32, from: Raw, _from_device: i32, bytes: usize, stream: Raw)
        |driver: in_context| driver.cuMemcpyAsync(to, from, bytes, stream);
    fn cudaMemcpy2D / cudaMemcpy2D_ptds(
        to: Raw, to_pitch: usize, from: Raw, from_pitch: usize, width: usize, height: usize, _kind: i32,
    ) |driver: in_context| {
        driver.cuMemcpy2DUnaligned(at(&mut planes(to, to_pitch, from, from_pitch, width, height)))
    };
    fn cudaMemcpy2DAsync / cudaMemcpy2DAsync_ptsz(
        to: Raw, to_pitch: usize, from: Raw, from_pitch: usize, width: usize, height: usize, _kind: i32, stream: Raw,
    ) |driver: in_context| {
        driver.cuMemcpy2DAsync(at(&mut planes(to, to_pitch, from, from_pitch, width, height)), stream)
    };

    fn cudaMemset / cudaMemset_ptds(address: Raw, value: i32, count: usize)
        |driver: in_context| driver.cuMemsetD8(address, value as u8, count);
    fn cudaMemsetAsync / cudaMemsetAsync_ptsz(address: Raw, value: i32, count: usize, stream: Raw)
        |driver: in_context| driver.cuMemsetD8Async(address, value as u8, count, stream);
    fn cudaMemset2D(address: Raw, pitch: usize, value: i32, width: usize, height: usize)
        |driver: in_context| driver.cuMemsetD2D8(address, pitch, value as u8, width, height);
    fn cudaMemset2DAsync(address: Raw, pitch: usize, value: i32, width: usize, height: usize, stream: Raw)
        |driver: in_context| driver.cuMemsetD2D8Async(address, pitch, value as u8, width, height, stream);

    // Only foreign kernels use a `__device__` variable, so its host shadow stands in for it.
    fn cudaGetSymbolAddress(out: Out<Raw>, symbol: Raw) |_driver: in_context| give(out, symbol);
}

forward! {
    in_context {
        cudaMemGetInfo => cuMemGetInfo(free: Raw, total: Raw);
        cudaHostAlloc => cuMemHostAlloc(out: Raw, bytes: usize, flags: u32);
        cudaFreeHost => cuMemFreeHost(address: Raw);
        cudaHostRegister => cuMemHostRegister(address: Raw, bytes: usize, flags: u32);
        cudaHostUnregister => cuMemHostUnregister(address: Raw);
        cudaHostGetDevicePointer => cuMemHostGetDevicePointer(out: Raw, address: Raw, flags: u32);
        cudaIpcGetMemHandle => cuIpcGetMemHandle(out: Raw, address: Raw);
        cudaIpcOpenMemHandle => cuIpcOpenMemHandle(out: Raw, handle: IpcHandle, flags: u32);
        cudaIpcCloseMemHandle => cuIpcCloseMemHandle(address: Raw);
        cudaMallocAsync / cudaMallocAsync_ptsz => cuMemAllocAsync(out: Raw, bytes: usize, stream: Raw);
        cudaMallocFromPoolAsync / cudaMallocFromPoolAsync_ptsz =>
            cuMemAllocFromPoolAsync(out: Raw, bytes: usize, pool: Raw, stream: Raw);
        cudaFreeAsync / cudaFreeAsync_ptsz => cuMemFreeAsync(address: Raw, stream: Raw);
    }
    initialised {
        cudaDeviceGetDefaultMemPool => cuDeviceGetDefaultMemPool(out: Raw, device: i32);
        cudaDeviceGetMemPool => cuDeviceGetMemPool(out: Raw, device: i32);
        cudaDeviceSetMemPool => cuDeviceSetMemPool(device: i32, pool: Raw);
        cudaMemPoolCreate => cuMemPoolCreate(out: Raw, properties: Raw);
        cudaMemPoolDestroy => cuMemPoolDestroy(pool: Raw);
        cudaMemPoolTrimTo => cuMemPoolTrimTo(pool: Raw, keep: usize);
        cudaMemPoolGetAttribute => cuMemPoolGetAttribute(pool: Raw, attribute: i32, out: Raw);
        cudaMemPoolSetAttribute => cuMemPoolSetAttribute(pool: Raw, attribute: i32, value: Raw);
        cudaMemPoolGetAccess => cuMemPoolGetAccess(out: Raw, pool: Raw, location: Raw);
        cudaMemPoolSetAccess => cuMemPoolSetAccess(pool: Raw, changes: Raw, count: usize);
    }
}

succeed! {
    cudaMemcpyToSymbol cudaMemcpyToSymbolAsync cudaMemAdvise cudaMemPrefetchAsync cudaStreamAttachMemAsync
}
