//! Initialisation, and the devices' names and attributes.

use std::ffi::c_char;

use crate::abi::*;
use crate::config::{Config, config};
use crate::{entry, limits};

pub fn index(device: i32) -> Result<usize> {
    usize::try_from(device).ok().filter(|index| *index < config().devices).ok_or(INVALID_DEVICE)
}

pub fn at(location: Location) -> Result<usize> {
    require(location.kind == Location::DEVICE, INVALID_VALUE)?;
    index(location.id)
}

fn attribute(attribute: i32, device: i32) -> Result<i32> {
    let (config, model) = (config(), config().model);
    let multiprocessor = &model.architecture;
    Ok(match attribute {
        1..=3 => 1024,        // threads in a block, and its x and y
        4 => 64,              // block z
        5 | 11 => i32::MAX,   // grid x, pitch
        6 | 7 => 65535,       // grid y and z
        8 => 49152,           // shared memory of a block
        9 | 12 | 82 => 65536, // constant memory, registers
        10 | 51 => 32,        // warp, texture pitch alignment
        106 => multiprocessor.blocks,
        13 => model.clock_mhz * 1000,              // clock, kHz
        14 => 512,                                 // texture alignment
        16 => model.multiprocessors,               // multiprocessors
        33 => installed_index(device)? as i32 + 1, // PCI bus
        36 => model.memory_clock_mhz * 1000,       // memory clock, kHz
        37 => model.bus_bits,                      // memory bus width
        38 => model.cache_mib << 20,               // L2 cache
        39 => multiprocessor.threads,              // threads on a multiprocessor
        40 => 3,                                   // copy engines
        75 => config.capability.0,                 // compute capability
        76 => config.capability.1,                 //
        81 => multiprocessor.shared_bytes,         // shared memory of a multiprocessor
        97 => multiprocessor.block_shared_bytes,   // shared memory of a block, opted in
        111 => multiprocessor.shared_bytes - multiprocessor.block_shared_bytes, // shared memory that the driver keeps
        15 | 19 | 31 | 41 | 78..=80 => 1, // overlap, mapped host memory, unified addresses, priorities, L1
        83 | 89..=91 | 95 | 99 | 116 | 125 => 1, // managed, pre-emption, cooperative, registering, RDMA, IPC
        102 | 103 | 110 => config.virtual_memory.into(),
        115 => config.pools.into(),
        17..=147 => 0,
        _ => return Err(INVALID_VALUE),
    })
}

/// A device's index among the installed devices. `index` gives its index among the visible ones.
fn installed_index(device: i32) -> Result<usize> {
    Ok(config().visible[index(device)?])
}

/// The device's name. A report says whether the job fits only if the name contains "(simulated".
pub fn name() -> String {
    let Config { is_named, model, memory, .. } = config();
    match (is_named, *memory == model.memory_bytes) {
        (false, _) => "vramtrace simulated GPU".into(),
        (true, true) => format!("{} (simulated)", model.name),
        (true, false) => format!("{} (simulated, resized)", model.name),
    }
}

pub fn bus_id(installed: usize) -> String {
    format!("0000:{:02X}:00.0", installed + 1)
}

fn uuid(installed: usize) -> [u8; 16] {
    let mut uuid = *b"vramtrace sim  \0";
    uuid[15] = installed as u8;
    uuid
}

pub fn uuid_text(installed: usize) -> String {
    let hex = format!("{:032x}", u128::from_be_bytes(uuid(installed)));
    format!("GPU-{}-{}-{}-{}-{}", &hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..])
}

entry_points! {
    #[BeforeInit]
    fn cuInit @2000 (flags: u32) {
        require(flags == 0, INVALID_VALUE)?;
        if config().devices == 0 && config().installed > 0 {
            limits::tell("CUDA_VISIBLE_DEVICES hides every simulated GPU; unset it, or raise VRAMTRACE_SIM_DEVICES");
        }
        require(config().devices > 0, NO_DEVICE)?;
        entry::initialise()
    }
    #[BeforeInit]
    fn cuDriverGetVersion @2020 (out: Out<i32>) { out.set(config().driver_version) }

    #[Hot]
    fn cuDeviceGetCount @2000 (out: Out<i32>) { out.set(config().devices as i32) }
    #[Hot]
    fn cuDeviceGet @2000 (out: Out<i32>, ordinal: i32) { out.set(index(ordinal)? as i32) }
    #[Hot]
    fn cuDeviceGetAttribute @2000 (out: Out<i32>, which: i32, device: i32) {
        index(device)?;
        out.set(attribute(which, device)?)
    }
    fn cuDeviceGetName @2000 (out: Out<u8>, room: i32, device: i32) {
        index(device)?;
        out.set_text(&name(), room)
    }
    fn cuDeviceGetUuid @9020 (out: Out<[u8; 16]>, device: i32) { out.set(uuid(installed_index(device)?)) }
    fn cuDeviceGetUuid_v2 @11040 (out: Out<[u8; 16]>, device: i32) { out.set(uuid(installed_index(device)?)) }
    fn cuDeviceTotalMem_v2 @3020 (out: Out<u64>, device: i32) {
        index(device)?;
        out.set(config().memory)
    }
    fn cuDeviceComputeCapability @2000 (major: Out<i32>, minor: Out<i32>, device: i32) {
        index(device)?;
        major.set(config().capability.0)?;
        minor.set(config().capability.1)
    }
    fn cuDeviceGetPCIBusId @4010 (out: Out<u8>, room: i32, device: i32) {
        out.set_text(&bus_id(installed_index(device)?), room)
    }
    fn cuDeviceGetByPCIBusId @4010 (out: Out<i32>, id: In<c_char>) {
        let id = id.text()?;
        let device = config().visible.iter().position(|device| bus_id(*device).eq_ignore_ascii_case(id));
        out.set(device.ok_or(INVALID_DEVICE)? as i32)
    }
    fn cuDeviceCanAccessPeer @4000 (out: Out<i32>, device: i32, peer: i32) {
        out.set((index(device)? != index(peer)? && config().peers).into())
    }
}
