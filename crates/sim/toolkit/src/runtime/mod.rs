//! libcudart. Its error codes are the driver's, so they pass through.

use std::cell::Cell;
use std::ffi::{CStr, c_char};
use std::sync::OnceLock;

use parking_lot::Mutex;

use crate::Result;
use crate::driver::{self, Driver, NOT_INITIALIZED, Raw, at};

/// Exports runtime functions: `fn name / name_ptsz (arguments) |driver: NEEDS| body`, where NEEDS is one of
/// the functions `loaded`, `initialised` and `in_context`.
macro_rules! runtime {
    ($(fn $name:ident $(/ $per_thread:ident)? ($($arguments:tt)*) |$driver:ident: $needs:ident| $body:expr;)*) => {$(
        runtime!(@one $name false ($($arguments)*) $driver $needs $body);
        runtime!(@maybe [$($per_thread)?] ($($arguments)*) $driver $needs $body);
    )*};
    (@maybe [] $($rest:tt)*) => {};
    (@maybe [$name:ident] $($rest:tt)*) => { runtime!(@one $name true $($rest)*); };
    (@one $name:ident $per_thread:literal ($($argument:ident: $type:ty),* $(,)?) $driver:ident $needs:ident $body:expr) => {
        #[unsafe(no_mangle)]
        extern "C" fn $name($($argument: $type),*) -> i32 {
            $crate::runtime::remember($crate::runtime::$needs($per_thread).and_then(|$driver| $body))
        }
    };
}

/// Exports runtime functions that are a driver function under another name.
macro_rules! forward {
    ($($needs:ident { $($name:ident $(/ $per_thread:ident)? => $target:ident($($argument:ident: $type:ty),*);)* })*) => {
        runtime! {$($(
            fn $name $(/ $per_thread)? ($($argument: $type),*) |driver: $needs| driver.$target($($argument),*);
        )*)*}
    };
}

mod device;
mod launch;
mod memory;
mod rare;
mod stream;

pub use driver::loaded;

const INVALID_VALUE: i32 = 1;
const INVALID_DEVICE: i32 = 101;
const NOT_READY: i32 = 600;

thread_local! {
    static LAST_ERROR: Cell<i32> = const { Cell::new(0) };
    /// The device to use when this thread has no live context.
    static DEVICE: Cell<i32> = const { Cell::new(0) };
}

/// The primary contexts that the runtime holds a retain on, by device.
static RETAINED: Mutex<[Raw; 16]> = Mutex::new([0; 16]);

#[inline]
fn remember(result: Result) -> i32 {
    let Err(code) = result else { return 0 };
    if code != NOT_READY {
        LAST_ERROR.set(code);
    }
    code
}

#[inline]
fn initialised(per_thread: bool) -> Result<&'static Driver> {
    static INITIALISED: OnceLock<Result> = OnceLock::new();
    let driver = loaded(per_thread)?;
    INITIALISED.get_or_init(|| driver.cuInit(0)).map(|()| driver)
}

/// The driver, with a live context current: the program's own, or else a primary one.
#[inline]
pub fn in_context(per_thread: bool) -> Result<&'static Driver> {
    let driver = initialised(per_thread)?;
    match driver.cuCtxGetDevice(at(&mut 0)) {
        Ok(()) => {}
        Err(NOT_INITIALIZED) => return Err(NOT_INITIALIZED),
        Err(_) => driver.cuCtxSetCurrent(primary_context(driver, DEVICE.get())?)?,
    }
    Ok(driver)
}

/// The primary context of a device, which need not be the current one.
pub fn context_of(device: i32) -> Result<Raw> {
    primary_context(initialised(false)?, device)
}

fn primary_context(driver: &Driver, device: i32) -> Result<Raw> {
    let mut active = 0;
    driver.cuDevicePrimaryCtxGetState(device, at(&mut 0u32), at(&mut active))?;
    let mut retained = RETAINED.lock();
    let context = retained.get_mut(device as usize).ok_or(INVALID_DEVICE)?;
    if *context == 0 || active == 0 {
        let held = *context != 0;
        driver.cuDevicePrimaryCtxRetain(at(context), device)?;
        // The context was reset. A reset keeps our earlier retain, so the new one is released.
        if held {
            driver.cuDevicePrimaryCtxRelease(device)?;
        }
    }
    Ok(*context)
}

#[unsafe(no_mangle)]
extern "C" fn cudaGetLastError() -> i32 {
    LAST_ERROR.replace(0)
}

#[unsafe(no_mangle)]
extern "C" fn cudaPeekAtLastError() -> i32 {
    LAST_ERROR.get()
}

#[unsafe(no_mangle)]
extern "C" fn cudaGetErrorString(code: i32) -> *const c_char {
    let mut text = std::ptr::null();
    match loaded(false).and_then(|driver| driver.cuGetErrorString(code, at(&mut text))) {
        Ok(()) => text,
        Err(_) => cudaGetErrorName(code),
    }
}

#[unsafe(no_mangle)]
extern "C" fn cudaGetErrorName(code: i32) -> *const c_char {
    let name: &CStr = match code {
        0 => c"cudaSuccess",
        1 => c"cudaErrorInvalidValue",
        2 => c"cudaErrorMemoryAllocation",
        3 => c"cudaErrorInitializationError",
        35 => c"cudaErrorInsufficientDriver",
        36 => c"cudaErrorCallRequiresNewerDriver",
        100 => c"cudaErrorNoDevice",
        101 => c"cudaErrorInvalidDevice",
        201 => c"cudaErrorDeviceUninitialized",
        400 => c"cudaErrorInvalidResourceHandle",
        401 => c"cudaErrorIllegalState",
        600 => c"cudaErrorNotReady",
        700 => c"cudaErrorIllegalAddress",
        704 => c"cudaErrorPeerAccessAlreadyEnabled",
        801 => c"cudaErrorNotSupported",
        900 => c"cudaErrorStreamCaptureUnsupported",
        901 => c"cudaErrorStreamCaptureInvalidated",
        904 => c"cudaErrorStreamCaptureUnjoined",
        906 => c"cudaErrorStreamCaptureImplicit",
        _ => c"unrecognized error code",
    };
    name.as_ptr()
}
