//! The real driver's entry points.

#![allow(non_snake_case)]

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};

use super::types::*;
use super::{Driver, Status, with_memory_consumers};

/// Converts a symbol's name, which must end in a NUL, to a C string.
pub const fn terminated(symbol: &str) -> &CStr {
    match CStr::from_bytes_with_nul(symbol.as_bytes()) {
        Ok(symbol) => symbol,
        Err(_) => panic!("a symbol ends with its only zero"),
    }
}

macro_rules! entry_points {
    ($($name:ident($($argument:ident: $type:ty),*);)*) => {
        #[allow(non_camel_case_types)]
        #[derive(Clone, Copy, PartialEq, Eq)]
        pub(super) enum Entry {
            $($name,)*
        }

        /// By [`Entry`].
        pub(super) const SYMBOLS: [&CStr; [$(Entry::$name),*].len()] =
            [$(terminated(concat!(stringify!($name), "\0"))),*];

        impl Driver {$(
            /// # Safety
            /// As for the driver's function of this name.
            #[allow(clippy::too_many_arguments)]
            #[inline]
            pub unsafe fn $name(&self, $($argument: $type),*) -> Status {
                type Function = unsafe extern "C" fn($($type),*) -> Status;
                // SAFETY: each name has the signature that `cuda.h` gives it, and the caller keeps its rules.
                self.dispatch(Entry::$name, move |function| unsafe {
                    std::mem::transmute::<usize, Function>(function)($($argument),*)
                })
            }
        )*}
    };
}

with_memory_consumers!(entry_points {
    cuGetErrorName(status: Status, name: *mut *const c_char);
    cuGetProcAddress(name: *const c_char, function: *mut usize, version: c_int, flags: u64);
    cuGetProcAddress_v2(name: *const c_char, function: *mut usize, version: c_int, flags: u64, found: *mut c_uint);

    cuDeviceGetCount(count: *mut c_int);
    cuDeviceGetName(name: *mut c_char, length: c_int, device: Ordinal);
    cuDeviceGetAttribute(value: *mut c_int, attribute: c_uint, device: Ordinal);
    cuDeviceTotalMem_v2(bytes: *mut u64, device: Ordinal);
    cuDeviceGetDefaultMemPool(pool: *mut PoolHandle, device: Ordinal);
    cuDeviceGetMemPool(pool: *mut PoolHandle, device: Ordinal);
    cuDeviceSetMemPool(device: Ordinal, pool: PoolHandle);

    cuDevicePrimaryCtxGetState(device: Ordinal, flags: *mut c_uint, active: *mut c_int);
    cuDevicePrimaryCtxRelease(device: Ordinal);
    cuDevicePrimaryCtxRelease_v2(device: Ordinal);
    cuDevicePrimaryCtxReset(device: Ordinal);
    cuDevicePrimaryCtxReset_v2(device: Ordinal);
    cuCtxGetCurrent(context: *mut ContextHandle);
    cuCtxSetCurrent(context: ContextHandle);
    cuCtxPushCurrent_v2(context: ContextHandle);
    cuCtxPopCurrent_v2(context: *mut ContextHandle);
    cuCtxGetId(context: ContextHandle, id: *mut u64);
    cuCtxGetFlags(flags: *mut c_uint);
    cuCtxSetFlags(flags: c_uint);
    cuCtxGetDevice(device: *mut Ordinal);
    cuCtxSynchronize();
    cuCtxSynchronize_v2(context: ContextHandle);
    cuCtxRecordEvent(context: ContextHandle, event: EventHandle);
    cuCtxDetach(context: ContextHandle);
    cuCtxDestroy(context: ContextHandle);
    cuCtxDestroy_v2(context: ContextHandle);
    cuCtxEnablePeerAccess(peer: ContextHandle, flags: c_uint);
    cuCtxFromGreenCtx(context: *mut ContextHandle, green: usize);
    cuGreenCtxCreate(green: *mut usize, resources: usize, device: Ordinal, flags: c_uint);
    cuGreenCtxDestroy(green: usize);

    cuStreamGetCtx(stream: StreamHandle, context: *mut ContextHandle);
    cuStreamGetId(stream: StreamHandle, id: *mut u64);
    cuStreamQuery(stream: StreamHandle);
    cuStreamWaitEvent(stream: StreamHandle, event: EventHandle, flags: c_uint);
    cuStreamSynchronize(stream: StreamHandle);
    cuStreamSynchronize_ptsz(stream: StreamHandle);
    cuStreamDestroy(stream: StreamHandle);
    cuStreamDestroy_v2(stream: StreamHandle);

    cuStreamIsCapturing(stream: StreamHandle, status: *mut c_uint);
    cuThreadExchangeStreamCaptureMode(mode: *mut c_uint);
    cuStreamBeginCapture(stream: StreamHandle);
    cuStreamBeginCapture_ptsz(stream: StreamHandle);
    cuStreamBeginCapture_v2(stream: StreamHandle, mode: c_uint);
    cuStreamBeginCapture_v2_ptsz(stream: StreamHandle, mode: c_uint);
    cuStreamBeginCaptureToGraph(stream: StreamHandle, graph: usize, nodes: usize, edges: usize, count: usize, mode: c_uint);
    cuStreamBeginCaptureToGraph_ptsz(stream: StreamHandle, graph: usize, nodes: usize, edges: usize, count: usize, mode: c_uint);
    cuStreamBeginRecaptureToGraph(stream: StreamHandle, mode: c_uint, graph: usize, callback: usize, data: usize);
    cuStreamBeginRecaptureToGraph_ptsz(stream: StreamHandle, mode: c_uint, graph: usize, callback: usize, data: usize);
    cuStreamBeginCaptureToCig(stream: StreamHandle, parameters: usize);
    cuStreamBeginCaptureToCig_ptsz(stream: StreamHandle, parameters: usize);
    cuStreamEndCaptureToCig(stream: StreamHandle);
    cuStreamEndCaptureToCig_ptsz(stream: StreamHandle);
    cuStreamEndCapture(stream: StreamHandle, graph: *mut usize);
    cuStreamEndCapture_ptsz(stream: StreamHandle, graph: *mut usize);

    cuMemsetD8Async(address: u64, value: u8, bytes: u64, stream: StreamHandle);
    cuMemcpyDtoHAsync_v2(host: u64, device: u64, bytes: u64, stream: StreamHandle);

    cuEventRecord(event: EventHandle, stream: StreamHandle);
    cuEventQuery(event: EventHandle);
    cuEventSynchronize(event: EventHandle);

    cuMemGetInfo_v2(free: *mut u64, total: *mut u64);
    cuMemAlloc_v2(address: *mut u64, bytes: u64);
    cuMemAllocPitch_v2(address: *mut u64, pitch: *mut u64, width: u64, height: u64, element: c_uint);
    cuMemAllocManaged(address: *mut u64, bytes: u64, flags: c_uint);
    cuMemFree_v2(address: u64);
    cuMemAllocHost_v2(address: *mut u64, bytes: u64);
    cuMemHostAlloc(address: *mut u64, bytes: u64, flags: c_uint);
    cuMemFreeHost(address: u64);

    cuMemAllocAsync(address: *mut u64, bytes: u64, stream: StreamHandle);
    cuMemAllocAsync_ptsz(address: *mut u64, bytes: u64, stream: StreamHandle);
    cuMemAllocFromPoolAsync(address: *mut u64, bytes: u64, pool: PoolHandle, stream: StreamHandle);
    cuMemAllocFromPoolAsync_ptsz(address: *mut u64, bytes: u64, pool: PoolHandle, stream: StreamHandle);
    cuMemFreeAsync(address: u64, stream: StreamHandle);
    cuMemFreeAsync_ptsz(address: u64, stream: StreamHandle);
    cuMemSetMemPool(location: *const Location, kind: c_uint, pool: PoolHandle);
    cuMemPoolGetAttribute(pool: PoolHandle, attribute: c_uint, value: *mut c_void);
    cuMemPoolSetAttribute(pool: PoolHandle, attribute: c_uint, value: *mut c_void);
    cuMemPoolGetAccess(flags: *mut c_uint, pool: PoolHandle, location: *const Location);
    cuMemPoolSetAccess(pool: PoolHandle, access: *const Access, count: usize);
    cuMemPoolTrimTo(pool: PoolHandle, keep: u64);

    cuMemGetAllocationGranularity(bytes: *mut u64, properties: *const MemoryProperties, option: c_uint);
    cuMemAddressReserve(address: *mut u64, bytes: u64, alignment: u64, hint: u64, flags: u64);
    cuMemAddressFree(address: u64, bytes: u64);
    cuMemCreate(handle: *mut MemoryHandle, bytes: u64, properties: *const MemoryProperties, flags: u64);
    cuMemRetainAllocationHandle(handle: *mut MemoryHandle, address: u64);
    cuMemRelease(handle: MemoryHandle);
    cuMemMap(address: u64, bytes: u64, offset: u64, handle: MemoryHandle, flags: u64);
    cuMemUnmap(address: u64, bytes: u64);
    cuMemSetAccess(address: u64, bytes: u64, access: *const Access, count: usize);

    cuIpcGetMemHandle(handle: *mut c_void, address: u64);
    cuMemGetHandleForAddressRange(handle: *mut c_void, address: u64, bytes: u64, kind: c_uint, flags: u64);
    cuMemGetAddressRange_v2(base: *mut u64, bytes: *mut u64, address: u64);
    cuPointerGetAttribute(value: *mut c_void, attribute: c_uint, address: u64);
    cuPointerGetAttributes(count: c_uint, attributes: *const c_uint, values: *const *mut c_void, address: u64);
    cuPointerSetAttribute(value: *const c_void, attribute: c_uint, address: u64);
});
