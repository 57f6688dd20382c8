//! Devices, their properties, and the driver's entry points.

use super::{DEVICE, INVALID_DEVICE, INVALID_VALUE, primary_context};
use crate::driver::{Driver, NOT_INITIALIZED, Raw, at};
use crate::{Out, Result, give, simulator, values};

const VERSION: i32 = 13000;

/// A field of `cudaDeviceProp`, and the device attribute that fills it.
enum Field {
    Int(i32),
    Size(i32),
    /// An `int` that CUDA 13 removed.
    Removed(i32),
    /// So many `int`s, left zero.
    Unset(usize),
}

use Field::{Int, Removed, Size, Unset};

/// The fields after `totalGlobalMem`, as far as any is set.
#[rustfmt::skip]
const FIELDS: &[Field] = &[
    Size(8), Int(12), Int(10), Size(11), Int(1), Int(2), Int(3), Int(4), Int(5), Int(6), Int(7), Removed(13),
    Size(9), Int(75), Int(76), Size(14), Size(51), Removed(15), Int(16), Removed(17), Int(18), Int(19),
    Removed(20), Unset(2), Removed(69), Unset(37), Size(30), Int(31), Int(32), Int(33), Int(34), Int(50),
    Int(35), Int(40), Int(41), Removed(36), Int(37), Int(38), Int(108), Int(39), Int(78), Int(79), Int(80),
    Size(81), Int(82), Int(83), Int(84), Int(85), Int(86), Removed(87), Int(88), Int(89), Int(90), Int(91),
    Int(95), Removed(96), Size(97), Int(100), Int(101), Int(106), Int(109), Size(111), Int(99), Int(112),
    Int(113), Int(114), Int(115), Int(116), Int(117), Int(118), Int(119), Int(121), Int(125),
];

const CUDA_12_PROPERTY_BYTES: usize = 1032;
const CUDA_13_PROPERTY_BYTES: usize = 1008;

fn properties<const BYTES: usize>(driver: &Driver, out: Out<[u8; BYTES]>, device: i32) -> Result {
    let mut bytes = [0u8; BYTES];
    let start = at(&mut bytes);
    driver.cuDeviceGetName(start, 256, device)?;
    driver.cuDeviceGetUuid(start + 256, device)?;
    driver.cuDeviceTotalMem(start + 288, device)?;
    let mut offset = 296usize;
    for field in FIELDS {
        let (attribute, width) = match *field {
            Int(attribute) => (attribute, 4),
            Size(attribute) => (attribute, 8),
            Removed(attribute) if BYTES == CUDA_12_PROPERTY_BYTES => (attribute, 4),
            Removed(_) => continue,
            Unset(count) => {
                offset += 4 * count;
                continue;
            }
        };
        offset = offset.next_multiple_of(width);
        // Little-endian, so the low half of a `size_t` is enough.
        driver.cuDeviceGetAttribute(start + offset, attribute, device)?;
        offset += width;
    }
    give(Some(out.ok_or(INVALID_VALUE)?), bytes)
}

#[inline]
fn current_device(driver: &Driver) -> Result<i32> {
    let mut device = DEVICE.get();
    match driver.cuCtxGetDevice(at(&mut device)) {
        Err(NOT_INITIALIZED) => Err(NOT_INITIALIZED),
        _ => Ok(device),
    }
}

fn set_device(driver: &Driver, device: i32) -> Result {
    let context =
        primary_context(driver, device).inspect_err(|code| tell_of_missing_device(device, *code))?;
    let mut current = 0;
    DEVICE.set(device);
    driver.cuCtxGetCurrent(at(&mut current))?;
    if current == context { Ok(()) } else { driver.cuCtxSetCurrent(context) }
}

fn tell_of_missing_device(device: i32, code: i32) {
    if code == INVALID_DEVICE && device > 0 {
        simulator::limit(&format!(
            "there is no device {device}; VRAMTRACE_SIM_DEVICES sets how many there are, up to 16"
        ));
    }
}

fn reset(driver: &Driver) -> Result {
    DEVICE.set(current_device(driver)?);
    driver.cuDevicePrimaryCtxReset(DEVICE.get())
}

fn count_devices(out: Raw) -> Result {
    // With no device the count is still written.
    // SAFETY: the caller passed null or room for an `int`.
    give(unsafe { (out as *mut std::mem::MaybeUninit<i32>).as_mut() }, 0)?;
    super::initialised(false)?.cuDeviceGetCount(out)
}

runtime! {
    fn cudaRuntimeGetVersion(out: Out<i32>) |_driver: loaded| give(out, VERSION);
    fn cudaGetDeviceCount(out: Raw) |_driver: loaded| count_devices(out);
    fn cudaGetDevice(out: Out<i32>) |driver: initialised| {
        values::install_if_due();
        give(out, current_device(driver)?)
    };
    fn cudaSetDevice(device: i32) |driver: initialised| set_device(driver, device);
    fn cudaInitDevice(device: i32) |driver: initialised| primary_context(driver, device).map(drop);
    fn cudaDeviceReset() |driver: initialised| reset(driver);
    fn cudaGetDeviceFlags(out: Out<u32>) |_driver: initialised| give(out, 0);
    fn cudaGetDeviceProperties(out: Out<[u8; CUDA_13_PROPERTY_BYTES]>, device: i32)
        |driver: initialised| properties(driver, out, device);
    fn cudaGetDeviceProperties_v2(out: Out<[u8; CUDA_12_PROPERTY_BYTES]>, device: i32)
        |driver: initialised| properties(driver, out, device);
    fn cudaDeviceEnablePeerAccess(peer: i32, flags: u32)
        |driver: in_context| driver.cuCtxEnablePeerAccess(primary_context(driver, peer)?, flags);
    fn cudaDeviceDisablePeerAccess(peer: i32)
        |driver: in_context| driver.cuCtxDisablePeerAccess(primary_context(driver, peer)?);

    fn cudaGetDriverEntryPoint(name: Raw, out: Raw, flags: u64, status: Raw)
        |driver: initialised| driver.cuGetProcAddress(name, out, VERSION, flags, status);
}

forward! {
    loaded {
        cudaDriverGetVersion => cuDriverGetVersion(out: Raw);
    }
    initialised {
        cudaGetDriverEntryPointByVersion =>
            cuGetProcAddress(name: Raw, out: Raw, version: i32, flags: u64, status: Raw);
        cudaDeviceGetAttribute => cuDeviceGetAttribute(out: Raw, attribute: i32, device: i32);
        cudaDeviceGetPCIBusId => cuDeviceGetPCIBusId(out: Raw, room: i32, device: i32);
        cudaDeviceGetByPCIBusId => cuDeviceGetByPCIBusId(out: Raw, id: Raw);
        cudaDeviceCanAccessPeer => cuDeviceCanAccessPeer(out: Raw, device: i32, peer: i32);
    }
    in_context {
        cudaDeviceSynchronize => cuCtxSynchronize();
        cudaDeviceGetLimit => cuCtxGetLimit(out: Raw, limit: u32);
        cudaDeviceSetLimit => cuCtxSetLimit(limit: u32, value: usize);
        cudaDeviceGetStreamPriorityRange => cuCtxGetStreamPriorityRange(least: Raw, greatest: Raw);
    }
}

succeed! { cudaProfilerStart cudaProfilerStop cudaSetDeviceFlags cudaDeviceSetCacheConfig }
