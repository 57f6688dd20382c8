//! Pointer attributes.

use super::{Kind, Memory, Region};
use crate::abi::*;
use crate::context::{self, CONTEXTS};
use crate::gpu;

const P2P_TOKENS: i32 = 5;
const SYNC_MEMOPS: i32 = 6;
const DEVICE_ORDINAL: i32 = 9;

/// How many bytes an attribute's value has.
fn width(attribute: i32) -> Result<usize> {
    match attribute {
        1 | 3 | 4 | 7 | 11 | 12 | 14 | 17..=20 => Ok(8),
        2 | 6 | 8..=10 | 13 | 15 | 16 | 21 => Ok(4),
        _ => Err(INVALID_VALUE),
    }
}

fn value(memory: &Memory, region: &Region, attribute: i32, address: u64) -> u64 {
    let physical = match region.kind {
        Kind::Mapped { handle, .. } => memory.physical.get(&handle).map(|physical| physical.properties),
        _ => None,
    };
    let range = memory.reservation(address).unwrap_or((region.start, region.bytes));
    let is_managed = matches!(region.kind, Kind::Managed);
    let is_plain = matches!(region.kind, Kind::Plain);
    match attribute {
        1 => {
            let owner = CONTEXTS.iter().find(|context| region.context != 0 && context.id() == region.context);
            owner.map_or(0, |context| context.handle() as u64)
        }
        2 if region.is_host() => 1,
        2 => 2,
        3 => address,
        4 if region.is_host() || is_managed => address,
        SYNC_MEMOPS => region.sync_memops.into(),
        7 | 20 => region.buffer_id,
        8 => is_managed.into(),
        DEVICE_ORDINAL => region.device as u64,
        10 => is_plain.into(),
        11 => range.0,
        12 => range.1,
        13 => 1,
        14 => physical.map_or(0, |properties| properties.handle_types as u64),
        15 => physical.map_or(is_plain.into(), |properties| properties.flags[1].into()),
        16 => {
            let device = context::current().map_or(region.device, |context| context.device());
            match region.kind {
                Kind::Mapped { access, .. } => access.0[device].into(),
                Kind::Pooled { pool } => memory.pool_access(pool).0[device].into(),
                _ => 3,
            }
        }
        17 => match region.kind {
            Kind::Pooled { pool } => pool,
            _ => 0,
        },
        18 => region.bytes,
        19 => region.start,
        _ => 0,
    }
}

fn write(out: Out<u64>, attribute: i32, value: u64) -> Result {
    if width(attribute)? == 8 { out.set(value) } else { out.cast().set(value as u32) }
}

fn set_sync_memops(address: u64, on: bool) -> Result {
    let memory = &mut gpu::lock().memory;
    let start = memory.containing(address).ok_or(INVALID_VALUE)?.start;
    memory.regions.entry(start).and_modify(|region| region.sync_memops = on);
    Ok(())
}

entry_points! {
    fn cuPointerGetAttribute @4000 (out: Out<u64>, attribute: i32, address: u64) {
        if attribute == P2P_TOKENS {
            return set_sync_memops(address, true).and_then(|()| out.cast().set([0u64; 2]));
        }
        let memory = &gpu::lock().memory;
        let region = memory.containing(address).ok_or(INVALID_VALUE)?;
        write(out, attribute, value(memory, region, attribute, address))
    }
    fn cuPointerGetAttributes @7000 (count: u32, attributes: In<i32>, outs: In<Out<u64>>, address: u64) {
        let memory = &gpu::lock().memory;
        let region = memory.containing(address);
        (0..count as usize).try_for_each(|index| {
            let attribute = attributes.at(index)?;
            let unknown = if attribute == DEVICE_ORDINAL { -2i64 as u64 } else { 0 };
            let value = region.map_or(unknown, |region| value(memory, region, attribute, address));
            write(outs.at(index)?, attribute, value)
        })
    }
    fn cuPointerSetAttribute @6000 (value: In<u32>, attribute: i32, address: u64) {
        require(attribute == SYNC_MEMOPS, INVALID_VALUE)?;
        // The header is silent, but real drivers refuse memory from `cuMemCreate` (openucx/ucx issue 9895).
        let kind = gpu::lock().memory.containing(address).map(|region| region.kind);
        require(!matches!(kind, Some(Kind::Mapped { .. })), NOT_SUPPORTED)?;
        set_sync_memops(address, value.get()? != 0)
    }
    fn cuMemGetAddressRange_v2 @3020 (start: Out<u64>, bytes: Out<u64>, address: u64) {
        context::current()?;
        let memory = &gpu::lock().memory;
        let region = memory.containing(address).ok_or(NOT_FOUND)?;
        start.set_if_wanted(region.start);
        bytes.set_if_wanted(region.bytes);
        Ok(())
    }
}
