//! The driver's entry points, each asked for at the version that NVIDIA's runtime asks for.

use std::ffi::{CStr, c_char, c_void};
use std::sync::OnceLock;

use crate::Result;

/// A pointer or handle that is only passed on.
pub type Raw = usize;

/// The address of a local, for the driver to read or fill in during one call.
pub fn at<T>(value: &mut T) -> Raw {
    std::ptr::from_mut(value).expose_provenance()
}

/// `CUipcMemHandle` and `CUipcEventHandle`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct IpcHandle([u64; 8]);

/// Bytes that a routine reads or writes.
#[repr(C)]
pub struct Touch {
    pub address: usize,
    pub bytes: usize,
    pub writes: bool,
}

pub const NOT_INITIALIZED: i32 = 3;
const INSUFFICIENT_DRIVER: i32 = 35;
const CALL_REQUIRES_NEWER_DRIVER: i32 = 36;
const PER_THREAD_DEFAULT_STREAM: u64 = 2;
const PER_THREAD_SINCE: i32 = 7000;

type GetProcAddress = unsafe extern "C" fn(*const c_char, *mut Raw, i32, u64, *mut i32) -> i32;

macro_rules! table {
    ($($name:ident @ $version:literal ($($argument:ident: $type:ty),*);)*) => {
        pub struct Driver {
            $($name: Option<unsafe extern "C" fn($($type),*) -> i32>,)*
        }

        impl Driver {
            fn load(find: impl Fn(&str, i32) -> Raw) -> Self {
                Self {$(
                    // SAFETY: the address is null or a function with the ABI of that version.
                    $name: unsafe {
                        std::mem::transmute::<Raw, Option<unsafe extern "C" fn($($type),*) -> i32>>(
                            find(concat!(stringify!($name), "\0"), $version),
                        )
                    },
                )*}
            }

            $(#[inline]
            pub fn $name(&self, $($argument: $type),*) -> Result {
                // SAFETY: pointers are either our caller's, who vouches for them, or made by `at`.
                match unsafe { self.$name.ok_or(CALL_REQUIRES_NEWER_DRIVER)?($($argument),*) } {
                    0 => Ok(()),
                    code => Err(code),
                }
            })*
        }
    };
}

table! {
    cuInit @2000 (flags: u32);
    cuGetProcAddress @12000 (name: Raw, out: Raw, version: i32, flags: u64, status: Raw);
    cuDriverGetVersion @2020 (out: Raw);
    cuGetErrorString @6000 (code: i32, out: Raw);
    cuDeviceGetCount @2000 (out: Raw);
    cuDeviceGetName @2000 (out: Raw, room: i32, device: i32);
    cuDeviceGetUuid @9020 (out: Raw, device: i32);
    cuDeviceTotalMem @3020 (out: Raw, device: i32);
    cuDeviceGetAttribute @2000 (out: Raw, attribute: i32, device: i32);
    cuDeviceGetPCIBusId @4010 (out: Raw, room: i32, device: i32);
    cuDeviceGetByPCIBusId @4010 (out: Raw, id: Raw);
    cuDeviceCanAccessPeer @4000 (out: Raw, device: i32, peer: i32);
    cuDevicePrimaryCtxRetain @7000 (out: Raw, device: i32);
    cuDevicePrimaryCtxRelease @7000 (device: i32);
    cuDevicePrimaryCtxReset @7000 (device: i32);
    cuDevicePrimaryCtxGetState @7000 (device: i32, flags: Raw, active: Raw);
    cuCtxGetCurrent @4000 (out: Raw);
    cuCtxSetCurrent @4000 (context: Raw);
    cuCtxGetDevice @2000 (out: Raw);
    cuCtxSynchronize @2000 ();
    cuCtxGetLimit @3010 (out: Raw, limit: u32);
    cuCtxSetLimit @3010 (limit: u32, value: usize);
    cuCtxGetStreamPriorityRange @5050 (least: Raw, greatest: Raw);
    cuCtxEnablePeerAccess @4000 (peer: Raw, flags: u32);
    cuCtxDisablePeerAccess @4000 (peer: Raw);

    cuMemGetInfo @3020 (free: Raw, total: Raw);
    cuMemAlloc @3020 (out: Raw, bytes: usize);
    cuMemAllocPitch @3020 (out: Raw, pitch: Raw, width: usize, height: usize, element: u32);
    cuMemAllocManaged @6000 (out: Raw, bytes: usize, flags: u32);
    cuMemFree @3020 (address: Raw);
    cuMemHostAlloc @2020 (out: Raw, bytes: usize, flags: u32);
    cuMemFreeHost @2000 (address: Raw);
    cuMemHostRegister @6050 (address: Raw, bytes: usize, flags: u32);
    cuMemHostUnregister @4000 (address: Raw);
    cuMemHostGetDevicePointer @3020 (out: Raw, address: Raw, flags: u32);
    cuPointerGetAttributes @7000 (count: u32, attributes: Raw, outs: Raw, address: Raw);
    cuIpcGetMemHandle @4010 (out: Raw, address: Raw);
    cuIpcOpenMemHandle @11000 (out: Raw, handle: IpcHandle, flags: u32);
    cuIpcCloseMemHandle @4010 (address: Raw);
    cuIpcGetEventHandle @4010 (out: Raw, event: Raw);
    cuIpcOpenEventHandle @4010 (out: Raw, handle: IpcHandle);

    cuMemAllocAsync @11020 (out: Raw, bytes: usize, stream: Raw);
    cuMemAllocFromPoolAsync @11020 (out: Raw, bytes: usize, pool: Raw, stream: Raw);
    cuMemFreeAsync @11020 (address: Raw, stream: Raw);
    cuDeviceGetDefaultMemPool @11020 (out: Raw, device: i32);
    cuDeviceGetMemPool @11020 (out: Raw, device: i32);
    cuDeviceSetMemPool @11020 (device: i32, pool: Raw);
    cuMemPoolCreate @11020 (out: Raw, properties: Raw);
    cuMemPoolDestroy @11020 (pool: Raw);
    cuMemPoolTrimTo @11020 (pool: Raw, keep: usize);
    cuMemPoolGetAttribute @11020 (pool: Raw, attribute: i32, out: Raw);
    cuMemPoolSetAttribute @11020 (pool: Raw, attribute: i32, value: Raw);
    cuMemPoolGetAccess @11020 (out: Raw, pool: Raw, location: Raw);
    cuMemPoolSetAccess @11020 (pool: Raw, changes: Raw, count: usize);

    cuMemcpy @4000 (to: Raw, from: Raw, bytes: usize);
    cuMemcpyAsync @4000 (to: Raw, from: Raw, bytes: usize, stream: Raw);
    cuMemcpy2DUnaligned @3020 (planes: Raw);
    cuMemcpy2DAsync @3020 (planes: Raw, stream: Raw);
    cuMemsetD8 @3020 (address: Raw, value: u8, count: usize);
    cuMemsetD8Async @3020 (address: Raw, value: u8, count: usize, stream: Raw);
    cuMemsetD2D8 @3020 (address: Raw, pitch: usize, value: u8, width: usize, height: usize);
    cuMemsetD2D8Async @3020 (address: Raw, pitch: usize, value: u8, width: usize, height: usize, stream: Raw);

    cuStreamCreateWithPriority @5050 (out: Raw, flags: u32, priority: i32);
    cuStreamDestroy @4000 (stream: Raw);
    cuDeviceGetGraphMemAttribute @11040 (device: i32, attribute: u32, out: Raw);
    cuDeviceSetGraphMemAttribute @11040 (device: i32, attribute: u32, value: Raw);
    cuStreamGetId @12000 (stream: Raw, out: Raw);
    cuStreamGetFlags @5050 (stream: Raw, out: Raw);
    cuStreamGetPriority @5050 (stream: Raw, out: Raw);
    cuStreamSynchronize @2000 (stream: Raw);
    cuStreamQuery @2000 (stream: Raw);
    cuStreamWaitEvent @3020 (stream: Raw, event: Raw, flags: u32);
    cuStreamAddCallback @5000 (stream: Raw, function: Raw, data: Raw, flags: u32);
    cuLaunchHostFunc @10000 (stream: Raw, function: Raw, data: Raw);
    cuEventCreate @2000 (out: Raw, flags: u32);
    cuEventDestroy @4000 (event: Raw);
    cuEventRecord @2000 (event: Raw, stream: Raw);
    cuEventRecordWithFlags @11010 (event: Raw, stream: Raw, flags: u32);
    cuEventQuery @2000 (event: Raw);
    cuEventSynchronize @2000 (event: Raw);
    cuEventElapsedTime @2000 (out: Raw, start: Raw, end: Raw);

    cuStreamBeginCapture @10010 (stream: Raw, mode: u32);
    cuStreamBeginCaptureToGraph @12030 (
        stream: Raw, graph: Raw, after: Raw, edges: Raw, count: usize, mode: u32
    );
    cuStreamEndCapture @10000 (stream: Raw, out: Raw);
    cuStreamIsCapturing @10000 (stream: Raw, out: Raw);
    cuStreamGetCaptureInfo @11030 (stream: Raw, state: Raw, id: Raw, graph: Raw, after: Raw, count: Raw);
    cuThreadExchangeStreamCaptureMode @10010 (mode: Raw);
    cuGraphCreate @10000 (out: Raw, flags: u32);
    cuGraphDestroy @10000 (graph: Raw);
    cuGraphGetNodes @10000 (graph: Raw, nodes: Raw, count: Raw);
    cuGraphInstantiateWithFlags @11040 (out: Raw, graph: Raw, flags: u64);
    cuGraphExecDestroy @10000 (graph: Raw);
    cuGraphLaunch @10000 (graph: Raw, stream: Raw);
    cuGraphDebugDotPrint @11030 (graph: Raw, path: Raw, flags: u32);

    cuFuncGetAttribute @2020 (out: Raw, attribute: i32, function: Raw);
    cuOccupancyMaxActiveBlocksPerMultiprocessor @6050 (out: Raw, function: Raw, threads: i32, shared: usize);
    cuLaunchKernel @4000 (
        function: Raw, grid_x: u32, grid_y: u32, grid_z: u32, x: u32, y: u32, z: u32, shared: u32, stream: Raw,
        parameters: Raw, extra: Raw
    );
    vramtraceSimLaunch @2000 (
        stream: Raw, name: Raw, footprint: Raw, count: usize, run: Raw, data: Raw, size: usize
    );
}

/// Loads two tables of entry points: for the legacy default stream, and for the per-thread one.
fn open() -> Result<[Driver; 2]> {
    // SAFETY: the names are C strings, and the function has this signature from CUDA 12 on.
    let first = unsafe {
        let library = libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_NOW);
        let symbol =
            if library.is_null() { library } else { libc::dlsym(library, c"cuGetProcAddress_v2".as_ptr()) };
        std::mem::transmute::<*mut c_void, Option<GetProcAddress>>(symbol).ok_or(INSUFFICIENT_DRIVER)?
    };
    let ask = |get: GetProcAddress, name: &str, version: i32, flags: u64| {
        let (mut address, mut status) = (0, 0);
        // SAFETY: the name ends in NUL, and the results have room.
        unsafe { get(name.as_ptr().cast(), &mut address, version, flags, &mut status) };
        address
    };
    // NVIDIA's runtime looks up `cuGetProcAddress` through itself and uses the result from then on, so we do
    // too.
    let itself = ask(first, "cuGetProcAddress\0", 12000, 0);
    // SAFETY: null, or the same function.
    let get =
        unsafe { std::mem::transmute::<Raw, Option<GetProcAddress>>(itself) }.ok_or(INSUFFICIENT_DRIVER)?;
    Ok([
        Driver::load(|name, version| ask(get, name, version, 0)),
        Driver::load(|name, version| {
            ask(get, name, version.max(PER_THREAD_SINCE), PER_THREAD_DEFAULT_STREAM)
        }),
    ])
}

/// The driver, which may not be initialised.
#[inline]
pub fn loaded(per_thread: bool) -> Result<&'static Driver> {
    static DRIVERS: OnceLock<Result<[Driver; 2]>> = OnceLock::new();
    DRIVERS.get_or_init(open).as_ref().map(|drivers| &drivers[usize::from(per_thread)]).map_err(|code| *code)
}

impl Driver {
    /// Puts a library's routine on a stream. Without `run` it only declares what it touches.
    pub fn routine<T: Copy>(
        &self,
        stream: Raw,
        name: &'static CStr,
        footprint: &[Touch],
        run: Option<extern "C" fn(&T)>,
        mut data: T,
    ) -> Result {
        let (name, touches) = (name.as_ptr().expose_provenance(), footprint.as_ptr().expose_provenance());
        let run = run.map_or(0, |run| run as Raw);
        self.vramtraceSimLaunch(stream, name, touches, footprint.len(), run, at(&mut data), size_of::<T>())
    }
}
