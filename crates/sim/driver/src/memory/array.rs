//! CUDA arrays. They take device memory, and nothing can be copied to or from them.

use crate::abi::*;
use crate::handles::next_id;
use crate::{context, gpu};

/// `CUDA_ARRAY_DESCRIPTOR`, or with three sides the start of `CUDA_ARRAY3D_DESCRIPTOR`.
#[repr(C)]
#[derive(Clone, Copy)]
struct Shape<const SIDES: usize> {
    sides: [u64; SIDES],
    format: u32,
    channels: u32,
}

fn create<const SIDES: usize>(out: Out<u64>, shape: Shape<SIDES>) -> Result {
    let context = context::current()?.healthy()?;
    out.check()?;
    require(shape.sides[0] > 0 && matches!(shape.channels, 1 | 2 | 4), INVALID_VALUE)?;
    let channel_bytes = match shape.format {
        0x01 | 0x08 => 1,
        0x02 | 0x09 | 0x10 => 2,
        0x03 | 0x0a | 0x20 => 4,
        _ => return Err(NOT_SUPPORTED),
    };
    let element = channel_bytes * u64::from(shape.channels);
    let bytes = shape.sides.iter().fold(element, |bytes, side| bytes.saturating_mul(*side.max(&1)));
    let mut gpu = gpu::lock();
    gpu.forbid_unsafe_call()?;
    let (handle, charge) = (next_id(), gpu.memory.charge(context.device(), bytes)?);
    gpu.memory.arrays.insert(handle, (context.id(), charge));
    out.set(handle)
}

entry_points! {
    fn cuArrayCreate_v2 @3020 (out: Out<u64>, shape: In<Shape<2>>) { create(out, shape.get()?) }
    fn cuArray3DCreate_v2 @3020 (out: Out<u64>, shape: In<Shape<3>>) { create(out, shape.get()?) }
    fn cuArrayDestroy @2000 (array: u64) { gpu::lock().memory.arrays.remove(&array).map(drop).ok_or(INVALID_HANDLE) }
}
