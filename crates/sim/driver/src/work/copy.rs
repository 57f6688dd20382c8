//! Copies and memsets, and when they make the host wait.

use super::Work;
use super::order::Action;
use super::race::{Engine, Touch};
use super::stream::{self, Stream};
use crate::abi::*;
use crate::gpu::{self, Gpu};
use crate::memory::backing::Backing;
use crate::memory::piece::{self, Piece};

/// One end of a copy.
#[derive(Clone, Copy)]
struct Side {
    address: u64,
    pitch: u64,
    /// Whether an address that CUDA does not know is taken as pageable host memory. If not, it is an error.
    may_be_pageable: bool,
}

fn on_device(address: u64) -> Side {
    Side { address, pitch: 0, may_be_pageable: false }
}

fn anywhere(address: u64) -> Side {
    Side { address, pitch: 0, may_be_pageable: true }
}

#[derive(Clone, Copy)]
pub struct Transfer {
    target: Side,
    source: Side,
    width: u64,
    height: u64,
}

#[derive(Clone, Copy)]
pub struct Fill {
    target: Side,
    value: u32,
    element: usize,
    width: u64,
    height: u64,
}

/// One end of a `CUDA_MEMCPY2D`.
#[repr(C)]
#[derive(Clone, Copy)]
struct Plane {
    x: u64,
    y: u64,
    memory_type: u32,
    host: u64,
    device: u64,
    array: u64,
    pitch: u64,
}

#[repr(C)]
#[derive(Clone, Copy)]
struct Planes {
    source: Plane,
    target: Plane,
    width: u64,
    height: u64,
}

impl Plane {
    fn side(self) -> Result<Side> {
        let side = match self.memory_type {
            1 => anywhere(self.host),
            2 => on_device(self.device),
            4 => anywhere(self.device),
            _ => return Err(NOT_SUPPORTED),
        };
        let offset = self.y.wrapping_mul(self.pitch).wrapping_add(self.x);
        Ok(Side { address: side.address.wrapping_add(offset), pitch: self.pitch, ..side })
    }
}

impl Gpu {
    fn is_pageable(&self, side: Side) -> bool {
        side.may_be_pageable
            && self.memory.containing(side.address).is_none()
            && !self.memory.is_stale(side.address)
    }

    fn is_on_host(&self, side: Side) -> bool {
        self.is_pageable(side) || self.memory.containing(side.address).is_some_and(|region| region.is_host())
    }

    fn rows(
        &self,
        side: Side,
        size: (u64, u64),
        writes: bool,
        engine: Engine,
        stream: Stream,
    ) -> Result<Vec<Piece>> {
        let (mut width, mut height) = size;
        require(side.address != 0 && (height == 1 || side.pitch >= width), INVALID_VALUE)?;
        if side.pitch == width {
            (width, height) = (width.checked_mul(height).ok_or(INVALID_VALUE)?, 1);
        }
        let (pageable, mut pieces) = (self.is_pageable(side), Vec::new());
        for row in 0..height {
            let address = side.address.wrapping_add(row.wrapping_mul(side.pitch));
            address.checked_add(width).ok_or(INVALID_VALUE)?;
            if pageable {
                pieces.push(Piece::pageable(address, width));
            } else {
                let what = if engine == Engine::Copy { "a copy" } else { "a memset" };
                pieces.extend(self.reach(what, Touch { address, bytes: width, writes }, engine, stream)?);
            }
        }
        Ok(pieces)
    }

    pub(super) fn transfer(
        &mut self,
        stream: Stream,
        Transfer { target, source, width, height }: Transfer,
    ) -> Result {
        let mut sources = self.rows(source, (width, height), false, Engine::Copy, stream)?;
        let targets = self.rows(target, (width, height), true, Engine::Copy, stream)?;
        let (stamp, after) = self.advance(stream.id);
        self.check_races("a copy", &sources, false, stamp, &after);
        self.check_races("a copy", &targets, true, stamp, &after);
        // The program may reuse pageable memory as soon as the call returns.
        if self.is_held_up(&after) && self.is_pageable(source) {
            let backing = Backing::private(width * height, None)?;
            let staged = vec![Piece { range: backing.address..backing.address + width * height, backing }];
            piece::copy(staged.clone(), std::mem::replace(&mut sources, staged));
        }
        self.perform(stamp, after, Action::Device(Box::new(move || piece::copy(targets, sources))));
        Ok(())
    }

    pub(super) fn fill(
        &mut self,
        stream: Stream,
        Fill { target, value, element, width, height }: Fill,
    ) -> Result {
        let targets = self.rows(target, (width, height), true, Engine::Fill, stream)?;
        let (stamp, after) = self.advance(stream.id);
        self.check_races("a memset", &targets, true, stamp, &after);
        let effect = move || targets.iter().for_each(|piece| piece.fill(&value.to_le_bytes()[..element]));
        self.perform(stamp, after, Action::Device(Box::new(effect)));
        Ok(())
    }
}

/// Submits a copy. With no stream it is synchronous, and waits unless both ends are on a device. A copy into
/// pageable memory always waits.
fn submit(transfer: Transfer, handle: Option<usize>) -> Result {
    let stream = stream::usable(handle.unwrap_or(0))?;
    if transfer.width == 0 || transfer.height == 0 {
        return Ok(());
    }
    let mut gpu = gpu::lock();
    let involves_host = || gpu.is_on_host(transfer.source) || gpu.is_on_host(transfer.target);
    let waits = gpu.is_pageable(transfer.target) || handle.is_none() && involves_host();
    if handle.is_none() && waits {
        gpu.forbid_waiting_for(stream)?;
    }
    gpu.submit(stream, Work::Copy(transfer))?;
    if waits && gpu.capture_of(stream)?.is_none() {
        stream::finish(&mut gpu, stream);
    }
    Ok(())
}

fn copy(target: Side, source: Side, bytes: u64, stream: Option<usize>) -> Result {
    submit(Transfer { target, source, width: bytes, height: 1 }, stream)
}

fn copy_planes(planes: In<Planes>, stream: Option<usize>) -> Result {
    let Planes { source, target, width, height } = planes.get()?;
    submit(Transfer { target: target.side()?, source: source.side()?, width, height }, stream)
}

fn set_rows<T: Into<u32>>(
    address: u64,
    pitch: u64,
    value: T,
    count: u64,
    height: u64,
    stream: usize,
) -> Result {
    let (stream, element) = (stream::usable(stream)?, size_of::<T>());
    if count == 0 || height == 0 {
        return Ok(());
    }
    require((address | pitch).is_multiple_of(element as u64), INVALID_VALUE)?;
    let (target, width) = (Side { pitch, ..on_device(address) }, count.saturating_mul(element as u64));
    gpu::lock().submit(stream, Work::Fill(Fill { target, value: value.into(), element, width, height }))
}

fn set<T: Into<u32>>(address: u64, value: T, count: u64, stream: usize) -> Result {
    set_rows(address, 0, value, count, 1, stream)
}

entry_points! {
    fn cuMemcpy / cuMemcpy_ptds @4000 (to: u64, from: u64, bytes: u64) {
        copy(anywhere(to), anywhere(from), bytes, None)
    }
    fn cuMemcpyHtoD_v2 / cuMemcpyHtoD_v2_ptds @3020 (to: u64, from: u64, bytes: u64) {
        copy(on_device(to), anywhere(from), bytes, None)
    }
    fn cuMemcpyDtoH_v2 / cuMemcpyDtoH_v2_ptds @3020 (to: u64, from: u64, bytes: u64) {
        copy(anywhere(to), on_device(from), bytes, None)
    }
    fn cuMemcpyDtoD_v2 / cuMemcpyDtoD_v2_ptds @3020 (to: u64, from: u64, bytes: u64) {
        copy(on_device(to), on_device(from), bytes, None)
    }
    fn cuMemcpyPeer / cuMemcpyPeer_ptds @4000 (to: u64, _owner: usize, from: u64, _peer: usize, bytes: u64) {
        copy(on_device(to), on_device(from), bytes, None)
    }
    fn cuMemcpy2D_v2 / cuMemcpy2D_v2_ptds @3020 (planes: In<Planes>) { copy_planes(planes, None) }
    fn cuMemcpy2DUnaligned_v2 / cuMemcpy2DUnaligned_v2_ptds @3020 (planes: In<Planes>) {
        copy_planes(planes, None)
    }

    fn cuMemcpyAsync / cuMemcpyAsync_ptsz @4000 (to: u64, from: u64, bytes: u64, stream: usize) {
        copy(anywhere(to), anywhere(from), bytes, Some(stream))
    }
    fn cuMemcpyHtoDAsync_v2 / cuMemcpyHtoDAsync_v2_ptsz @3020 (
        to: u64, from: u64, bytes: u64, stream: usize,
    ) {
        copy(on_device(to), anywhere(from), bytes, Some(stream))
    }
    fn cuMemcpyDtoHAsync_v2 / cuMemcpyDtoHAsync_v2_ptsz @3020 (
        to: u64, from: u64, bytes: u64, stream: usize,
    ) {
        copy(anywhere(to), on_device(from), bytes, Some(stream))
    }
    fn cuMemcpyDtoDAsync_v2 / cuMemcpyDtoDAsync_v2_ptsz @3020 (
        to: u64, from: u64, bytes: u64, stream: usize,
    ) {
        copy(on_device(to), on_device(from), bytes, Some(stream))
    }
    fn cuMemcpyPeerAsync / cuMemcpyPeerAsync_ptsz @4000 (
        to: u64, _owner: usize, from: u64, _peer: usize, bytes: u64, stream: usize,
    ) {
        copy(on_device(to), on_device(from), bytes, Some(stream))
    }
    fn cuMemcpy2DAsync_v2 / cuMemcpy2DAsync_v2_ptsz @3020 (planes: In<Planes>, stream: usize) {
        copy_planes(planes, Some(stream))
    }

    fn cuMemsetD8_v2 / cuMemsetD8_v2_ptds @3020 (at: u64, value: u8, count: u64) { set(at, value, count, 0) }
    fn cuMemsetD16_v2 / cuMemsetD16_v2_ptds @3020 (at: u64, value: u16, count: u64) {
        set(at, value, count, 0)
    }
    fn cuMemsetD32_v2 / cuMemsetD32_v2_ptds @3020 (at: u64, value: u32, count: u64) {
        set(at, value, count, 0)
    }
    fn cuMemsetD2D8_v2 / cuMemsetD2D8_v2_ptds @3020 (
        at: u64, pitch: u64, value: u8, width: u64, height: u64,
    ) {
        set_rows(at, pitch, value, width, height, 0)
    }
    fn cuMemsetD8Async / cuMemsetD8Async_ptsz @3020 (at: u64, value: u8, count: u64, stream: usize) {
        set(at, value, count, stream)
    }
    fn cuMemsetD16Async / cuMemsetD16Async_ptsz @3020 (at: u64, value: u16, count: u64, stream: usize) {
        set(at, value, count, stream)
    }
    fn cuMemsetD32Async / cuMemsetD32Async_ptsz @3020 (at: u64, value: u32, count: u64, stream: usize) {
        set(at, value, count, stream)
    }
    fn cuMemsetD2D8Async / cuMemsetD2D8Async_ptsz @3020 (
        at: u64, pitch: u64, value: u8, width: u64, height: u64, stream: usize,
    ) {
        set_rows(at, pitch, value, width, height, stream)
    }
    fn cuStreamWriteValue32_v2 / cuStreamWriteValue32_v2_ptsz @11070 (
        stream: usize, at: u64, value: u32, _flags: u32,
    ) {
        set(at, value, 1, stream)
    }
}
