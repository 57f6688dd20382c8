//! The real driver's entry points.

#![allow(non_snake_case)]

use std::ffi::{CStr, CString, c_char, c_int, c_uint, c_void};

use once_cell::race::OnceBox;

use super::types::*;
use super::{Status, loader};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("no NVIDIA driver could be loaded ({0}); `vramtrace sim -- PROGRAM` runs on a simulated GPU")]
pub struct NoDriver(String);

// Not a `OnceLock`: a child forked while another thread held one would wait for ever.
static DRIVER: OnceBox<Driver> = OnceBox::new();

impl Driver {
    /// Loads the driver if need be. It stays loaded for good.
    #[inline]
    pub fn get() -> Result<&'static Self, NoDriver> {
        DRIVER.get_or_try_init(|| Self::open(0))
    }

    /// The driver, if the program or we have already loaded it.
    pub fn if_loaded() -> Option<&'static Self> {
        DRIVER.get_or_try_init(|| Self::open(libc::RTLD_NOLOAD)).ok()
    }

    #[cold]
    fn open(flags: c_int) -> Result<Box<Self>, NoDriver> {
        // SAFETY: the name is terminated, and the driver is made to be loaded at run time.
        let library = unsafe { libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_LAZY | flags) };
        if library.is_null() {
            return Err(NoDriver(loader::take_error()));
        }
        Ok(Box::new(Self::bind(library as usize)))
    }

    /// Where the driver itself defines `name`.
    pub fn address_of(&self, name: &CStr) -> Option<usize> {
        find(self.library, name)
    }

    pub fn is_simulated(&self) -> bool {
        self.address_of(c"vramtraceSimVersion").is_some()
    }
}

fn find(library: usize, name: &CStr) -> Option<usize> {
    // SAFETY: the handle is from `dlopen` and is never closed.
    unsafe { loader::symbol(library as *mut c_void, name) }
}

macro_rules! entry_points {
    ($($name:ident($($argument:ident: $type:ty),*);)*) => {
        /// An entry point that this driver lacks answers `NOT_SUPPORTED`.
        pub struct Driver {
            library: usize,
            $($name: Option<unsafe extern "C" fn($($type),*) -> Status>,)*
        }

        impl Driver {
            fn bind(library: usize) -> Self {
                Self {
                    library,
                    $($name: CString::new(stringify!($name)).ok().and_then(|name| find(library, &name)).map(|address| {
                        // SAFETY: the table below gives each name the signature that `cuda.h` does.
                        unsafe { std::mem::transmute::<usize, unsafe extern "C" fn($($type),*) -> Status>(address) }
                    }),)*
                }
            }

            $(
                /// # Safety
                /// As for the driver's function of this name.
                #[allow(clippy::too_many_arguments)]
                #[inline]
                pub unsafe fn $name(&self, $($argument: $type),*) -> Status {
                    // SAFETY: the caller keeps the driver's rules.
                    self.$name.map_or(Status::NOT_SUPPORTED, |function| unsafe { function($($argument),*) })
                }
            )*
        }
    };
}

entry_points! {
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
    cuDevicePrimaryCtxRetain(context: *mut ContextHandle, device: Ordinal);
    cuDevicePrimaryCtxRelease(device: Ordinal);
    cuDevicePrimaryCtxRelease_v2(device: Ordinal);
    cuDevicePrimaryCtxReset(device: Ordinal);
    cuDevicePrimaryCtxReset_v2(device: Ordinal);
    cuCtxGetCurrent(context: *mut ContextHandle);
    cuCtxSetCurrent(context: ContextHandle);
    cuCtxPushCurrent_v2(context: ContextHandle);
    cuCtxPopCurrent_v2(context: *mut ContextHandle);
    cuCtxGetId(context: ContextHandle, id: *mut u64);
    cuCtxGetDevice(device: *mut Ordinal);
    cuCtxSynchronize();
    cuCtxSynchronize_v2(context: ContextHandle);
    cuCtxRecordEvent(context: ContextHandle, event: EventHandle);
    cuCtxDetach(context: ContextHandle);
    cuCtxDestroy(context: ContextHandle);
    cuCtxDestroy_v2(context: ContextHandle);
    cuCtxEnablePeerAccess(peer: ContextHandle, flags: c_uint);
    cuCtxFromGreenCtx(context: *mut ContextHandle, green: usize);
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
    cuStreamEndCapture(stream: StreamHandle, graph: *mut usize);
    cuStreamEndCapture_ptsz(stream: StreamHandle, graph: *mut usize);

    cuStreamCreate(stream: *mut StreamHandle, flags: c_uint);
    cuModuleLoadData(module: *mut usize, image: *const c_void);
    cuModuleGetFunction(function: *mut usize, module: usize, name: *const c_char);
    cuLaunchKernel(
        function: usize, blocks_x: c_uint, blocks_y: c_uint, blocks_z: c_uint, threads_x: c_uint, threads_y: c_uint,
        threads_z: c_uint, shared_bytes: c_uint, stream: StreamHandle, arguments: *mut *mut c_void, extra: *mut *mut c_void
    );
    cuMemsetD8Async(address: u64, value: u8, bytes: u64, stream: StreamHandle);
    cuMemcpyDtoHAsync_v2(host: u64, device: u64, bytes: u64, stream: StreamHandle);

    cuEventCreate(event: *mut EventHandle, flags: c_uint);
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
}
