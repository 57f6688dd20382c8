//! Initialisation, and what the devices say of themselves: the figures of an A100.

use std::ffi::c_char;

use crate::abi::*;
use crate::config::config;
use crate::entry;

pub fn index(device: i32) -> Result<usize> {
    usize::try_from(device).ok().filter(|index| *index < config().devices).ok_or(INVALID_DEVICE)
}

pub fn at(location: Location) -> Result<usize> {
    require(location.kind == Location::DEVICE, INVALID_VALUE)?;
    index(location.id)
}

fn attribute(attribute: i32, device: i32) -> Result<i32> {
    let config = config();
    Ok(match attribute {
        1..=3 => 1024,                           // threads in a block, and its x and y
        4 => 64,                                 // block z
        5 | 11 => i32::MAX,                      // grid x, pitch
        6 | 7 => 65535,                          // grid y and z
        8 => 49152,                              // shared memory of a block
        9 | 12 | 82 => 65536,                    // constant memory, registers
        10 | 51 | 106 => 32,                     // warp, texture pitch alignment, blocks on a multiprocessor
        13 => 1_410_000,                         // clock, kHz
        14 => 512,                               // texture alignment
        16 => 108,                               // multiprocessors
        33 => device + 1,                        // PCI bus
        36 => 1_593_000,                         // memory clock, kHz
        37 => 5120,                              // memory bus width
        38 => 40 << 20,                          // L2 cache
        39 => 2048,                              // threads on a multiprocessor
        40 => 3,                                 // copy engines
        75 => config.capability.0,               // compute capability
        76 => config.capability.1,               //
        81 => 167_936,                           // shared memory of a multiprocessor
        97 => 166_912,                           // shared memory of a block, opted in
        111 => 1024,                             // shared memory that the driver keeps
        15 | 19 | 31 | 41 | 78..=80 => 1, // overlap, mapped host memory, unified addresses, priorities, L1
        83 | 89..=91 | 95 | 99 | 116 | 125 => 1, // managed, pre-emption, cooperative, registering, RDMA, IPC
        102 | 103 | 110 => config.virtual_memory.into(),
        115 => config.pools.into(),
        17..=147 => 0,
        _ => return Err(INVALID_VALUE),
    })
}

fn bus_id(device: usize) -> String {
    format!("0000:{:02X}:00.0", device + 1)
}

fn uuid(out: Out<[u8; 16]>, device: i32) -> Result {
    let mut uuid = *b"vramtrace sim  \0";
    uuid[15] = index(device)? as u8;
    out.set(uuid)
}

entry_points! {
    #[BeforeInit]
    fn cuInit @2000 (flags: u32) {
        require(flags == 0, INVALID_VALUE)?;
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
        out.set_text("vramtrace simulated GPU", room)
    }
    fn cuDeviceGetUuid @9020 (out: Out<[u8; 16]>, device: i32) { uuid(out, device) }
    fn cuDeviceGetUuid_v2 @11040 (out: Out<[u8; 16]>, device: i32) { uuid(out, device) }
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
        out.set_text(&bus_id(index(device)?), room)
    }
    fn cuDeviceGetByPCIBusId @4010 (out: Out<i32>, id: In<c_char>) {
        let id = id.text()?;
        let device = (0..config().devices).find(|device| bus_id(*device).eq_ignore_ascii_case(id));
        out.set(device.ok_or(INVALID_DEVICE)? as i32)
    }
    fn cuDeviceCanAccessPeer @4000 (out: Out<i32>, device: i32, peer: i32) {
        out.set((index(device)? != index(peer)? && config().peers).into())
    }
}
