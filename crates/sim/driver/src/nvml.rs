//! This library's implementation of NVML. NVML needs no `cuInit`, and sees the devices that
//! CUDA_VISIBLE_DEVICES hides.
//!
//! A device's handle is its index plus one. Its used memory is only this process's, and its sensors read
//! zero.

use std::ffi::{CStr, c_char};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::abi::{Error, In, Out};
use crate::config::config;
use crate::device::{self, bus_id, uuid_text};
use crate::limits;
use crate::memory::budget;

const UNINITIALIZED: i32 = 1;
const INVALID_ARGUMENT: i32 = 2;
const NOT_SUPPORTED: i32 = 3;
const NOT_FOUND: i32 = 6;
const INSUFFICIENT_SIZE: i32 = 7;
const VERSION_MISMATCH: i32 = 25;

/// An `nvmlReturn_t` other than success.
struct Status(i32);

/// The helpers of `abi` fail only on a null pointer.
impl From<Error> for Status {
    fn from(_: Error) -> Self {
        Self(INVALID_ARGUMENT)
    }
}

type Result<T = ()> = std::result::Result<T, Status>;

static USERS: AtomicUsize = AtomicUsize::new(0);

/// `fn name / later_name (arguments) { body }`. The names share an ABI, and the body may use `?`.
macro_rules! nvml {
    ($(fn $($name:ident)/+ ($($arguments:tt)*) $body:block)*) => {
        $(nvml!(@each [$($name)+] ($($arguments)*) $body);)*
    };
    (@each [$($name:ident)+] $arguments:tt $body:block) => { $(nvml!(@one $name $arguments $body);)+ };
    (@one $name:ident ($($argument:ident: $type:ty),* $(,)?) $body:block) => {
        #[unsafe(no_mangle)]
        #[allow(clippy::needless_question_mark, reason = "it converts the error of some bodies")]
        extern "C" fn $name($($argument: $type),*) -> i32 {
            once_initialised(|| Ok($body?))
        }
    };
}

fn once_initialised(body: impl FnOnce() -> Result) -> i32 {
    if USERS.load(Relaxed) == 0 { UNINITIALIZED } else { body().map_or_else(|Status(code)| code, |()| 0) }
}

macro_rules! initialisers {
    ($($name:ident)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name() -> i32 {
            USERS.fetch_add(1, Relaxed);
            0
        }
    )*};
}

initialisers! { nvmlInit nvmlInit_v2 nvmlInitWithFlags }

fn index(handle: usize) -> Result<usize> {
    handle.checked_sub(1).filter(|index| *index < config().installed).ok_or(Status(INVALID_ARGUMENT))
}

fn find(out: Out<usize>, is_it: impl Fn(usize) -> bool) -> Result {
    Ok(out.set((0..config().installed).find(|index| is_it(*index)).ok_or(Status(NOT_FOUND))? + 1)?)
}

fn text(out: Out<u8>, room: u32, text: &str) -> Result {
    if text.len() >= room as usize {
        return Err(Status(INSUFFICIENT_SIZE));
    }
    Ok(out.set_text(text, text.len() as i32 + 1)?)
}

/// For an answer that is the same on every device.
fn same<T: Copy>(handle: usize, out: Out<T>, value: T) -> Result {
    index(handle)?;
    Ok(out.set(value)?)
}

fn used(handle: usize) -> Result<u64> {
    let index = index(handle)?;
    Ok(config().visible.iter().position(|visible| *visible == index).map_or(0, budget::used))
}

/// `W` is the number of words in an `nvmlProcessInfo_t`: the pid, the bytes, and from version 2 two MIG ids.
fn processes<const W: usize>(used: u64, count: Out<u32>, out: Out<[u64; W]>) -> Result {
    let room = count.get()?;
    count.set((used > 0).into())?;
    match (used, room) {
        (0, _) => Ok(()),
        (_, 0) => Err(Status(INSUFFICIENT_SIZE)),
        _ => Ok(out.set(std::array::from_fn(|word| [std::process::id().into(), used, u64::MAX][word]))?),
    }
}

/// `nvmlPciInfo_t`.
#[repr(C)]
#[derive(Clone, Copy)]
struct Pci {
    legacy_id: [u8; 16],
    domain_bus_device_and_ids: [u32; 5],
    id: [u8; 32],
}

fn pci(index: usize) -> Pci {
    fn padded<const N: usize>(text: &str) -> [u8; N] {
        std::array::from_fn(|at| text.as_bytes().get(at).copied().unwrap_or(0))
    }
    let (id, numbers) = (bus_id(index), [0, index as u32 + 1, 0, 0, 0]);
    Pci { legacy_id: padded(&id), domain_bus_device_and_ids: numbers, id: padded(&format!("0000{id}")) }
}

/// The first driver branch of each major release of CUDA.
fn driver_version() -> &'static str {
    match config().driver_version / 1000 {
        ..=11 => "450.0",
        12 => "525.0",
        _ => "580.0",
    }
}

nvml! {
    fn nvmlShutdown() {
        USERS.fetch_update(Relaxed, Relaxed, |users| users.checked_sub(1)).map(drop).map_err(|_| Status(UNINITIALIZED))
    }
    fn nvmlSystemGetDriverVersion(out: Out<u8>, room: u32) { text(out, room, driver_version()) }
    fn nvmlSystemGetNVMLVersion(out: Out<u8>, room: u32) {
        text(out, room, &format!("{}.{}", config().driver_version / 1000, driver_version()))
    }
    fn nvmlSystemGetCudaDriverVersion / nvmlSystemGetCudaDriverVersion_v2(out: Out<i32>) {
        out.set(config().driver_version)
    }

    fn nvmlDeviceGetCount / nvmlDeviceGetCount_v2(out: Out<u32>) { out.set(config().installed as u32) }
    fn nvmlDeviceGetHandleByIndex / nvmlDeviceGetHandleByIndex_v2(at: u32, out: Out<usize>) {
        out.set(index(at as usize + 1)? + 1)
    }
    fn nvmlDeviceGetHandleByUUID(uuid: In<c_char>, out: Out<usize>) {
        let uuid = uuid.text()?;
        find(out, |index| uuid_text(index) == uuid)
    }
    fn nvmlDeviceGetHandleByPciBusId / nvmlDeviceGetHandleByPciBusId_v2(id: In<c_char>, out: Out<usize>) {
        // The domain has four digits or eight.
        let id = id.text()?.trim_start_matches('0');
        find(out, |index| bus_id(index).trim_start_matches('0').eq_ignore_ascii_case(id))
    }
    fn nvmlDeviceGetIndex / nvmlDeviceGetMinorNumber(handle: usize, out: Out<u32>) {
        out.set(index(handle)? as u32)
    }
    fn nvmlDeviceGetName(handle: usize, out: Out<u8>, room: u32) {
        index(handle).and_then(|_| text(out, room, &device::name()))
    }
    fn nvmlDeviceGetUUID(handle: usize, out: Out<u8>, room: u32) {
        text(out, room, &uuid_text(index(handle)?))
    }
    fn nvmlDeviceGetPciInfo_v3(handle: usize, out: Out<Pci>) { out.set(pci(index(handle)?)) }
    fn nvmlDeviceGetCudaComputeCapability(handle: usize, major: Out<i32>, minor: Out<i32>) {
        same(handle, major, config().capability.0).and_then(|()| same(handle, minor, config().capability.1))
    }
    fn nvmlDeviceGetMemoryBusWidth(handle: usize, out: Out<i32>) {
        same(handle, out, config().model.bus_bits)
    }
    fn nvmlDeviceGetClockInfo / nvmlDeviceGetMaxClockInfo(handle: usize, which: u32, out: Out<i32>) {
        const MEMORY: u32 = 2;
        same(handle, out, if which == MEMORY { config().model.memory_clock_mhz } else { config().model.clock_mhz })
    }

    fn nvmlDeviceGetMemoryInfo(handle: usize, out: Out<[u64; 3]>) {
        let (total, used) = (config().memory, used(handle)?);
        out.set([total, total - used, used])
    }
    fn nvmlDeviceGetMemoryInfo_v2(handle: usize, out: Out<[u64; 5]>) {
        const VERSION: u32 = 2 << 24 | 40;
        let (total, used) = (config().memory, used(handle)?);
        if out.cast::<u32>().get()? != VERSION {
            return Err(Status(VERSION_MISMATCH));
        }
        out.set([VERSION.into(), total, 0, total - used, used])
    }
    fn nvmlDeviceGetComputeRunningProcesses(handle: usize, count: Out<u32>, out: Out<[u64; 2]>) {
        processes(used(handle)?, count, out)
    }
    fn nvmlDeviceGetComputeRunningProcesses_v2 / nvmlDeviceGetComputeRunningProcesses_v3(
        handle: usize, count: Out<u32>, out: Out<[u64; 3]>,
    ) {
        processes(used(handle)?, count, out)
    }
    fn nvmlDeviceGetGraphicsRunningProcesses / nvmlDeviceGetGraphicsRunningProcesses_v2
        / nvmlDeviceGetGraphicsRunningProcesses_v3(handle: usize, count: Out<u32>) {
        same(handle, count, 0)
    }

    fn nvmlDeviceGetUtilizationRates(handle: usize, out: Out<[u32; 2]>) { same(handle, out, [0, 0]) }
    fn nvmlDeviceGetTemperature(handle: usize, _sensor: u32, out: Out<u32>) { same(handle, out, 0) }
    fn nvmlDeviceGetTotalEnergyConsumption(handle: usize, out: Out<u64>) { same(handle, out, 0) }
    // The last three are the default mode, the highest state, and off.
    fn nvmlDeviceGetPowerUsage / nvmlDeviceGetFanSpeed / nvmlDeviceGetComputeMode / nvmlDeviceGetPerformanceState
        / nvmlDeviceGetPersistenceMode(handle: usize, out: Out<u32>) {
        same(handle, out, 0)
    }

    // Some real cards lack these features too, so callers can handle "not supported".
    fn nvmlDeviceGetMigMode / nvmlDeviceGetNvLinkState / nvmlDeviceGetNvLinkRemoteDeviceType
        / nvmlDeviceGetNvLinkRemotePciInfo_v2 / nvmlDeviceGetSerial / nvmlDeviceGetEccMode(handle: usize) {
        index(handle).and(Err(Status(NOT_SUPPORTED)))
    }
    fn nvmlDeviceGetPowerManagementLimit / nvmlDeviceGetEnforcedPowerLimit / nvmlDeviceGetPcieThroughput
        / nvmlDeviceGetCpuAffinity / nvmlDeviceSetCpuAffinity / nvmlDeviceGetP2PStatus / nvmlDeviceGetFieldValues
        / nvmlDeviceGetEncoderUtilization / nvmlDeviceGetDecoderUtilization(handle: usize) {
        limits::tell("NVML knows no power limits, links, codecs or topology here; catch its NOT_SUPPORTED error");
        index(handle).and(Err(Status(NOT_SUPPORTED)))
    }
}

#[unsafe(no_mangle)]
extern "C" fn nvmlErrorString(status: i32) -> *const c_char {
    let text: &CStr = match status {
        0 => c"Success",
        UNINITIALIZED => c"Uninitialized",
        INVALID_ARGUMENT => c"Invalid Argument",
        NOT_SUPPORTED => c"Not Supported",
        NOT_FOUND => c"Not Found",
        INSUFFICIENT_SIZE => c"Insufficient Size",
        VERSION_MISMATCH => c"Argument Version Mismatch",
        _ => c"Unknown Error",
    };
    text.as_ptr()
}
