//! Each CUDA tensor, as PyTorch's caching allocator reports it. These run under that allocator's lock.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use vramtrace::internal::{record, record_out_of_memory};
use vramtrace_capture::{Kind, OwnerId, Space};

use super::real::Real;

/// `c10::Device`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Device {
    kind: i8,
    index: i8,
}

impl Device {
    const CUDA: i8 = 1;

    fn space(self) -> Option<Space> {
        (self.kind == Self::CUDA).then_some(Space { kind: Kind::Tensor, device: self.index.max(0) as u8 })
    }
}

static SEEN: AtomicBool = AtomicBool::new(false);
static SEEN_ON_HOST: AtomicBool = AtomicBool::new(false);

#[inline]
pub fn note_host_tensor() {
    if !SEEN_ON_HOST.load(Relaxed) {
        SEEN_ON_HOST.store(true, Relaxed);
    }
}

/// Whether PyTorch has made a tensor that is recorded, on a GPU or on the host.
#[inline]
pub fn seen_on_any_device() -> bool {
    SEEN_ON_HOST.load(Relaxed) || seen()
}

/// Whether PyTorch has reported a CUDA tensor.
#[inline]
pub fn seen() -> bool {
    SEEN.load(Relaxed)
}

#[unsafe(export_name = "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE")]
extern "C-unwind" fn report_memory(
    address: usize,
    size: i64,
    allocated: usize,
    reserved: usize,
    device: Device,
) {
    static REAL: Real = Real::new(c"_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE");
    if let Some(space) = device.space()
        && let Some(mut entry) = record::enter()
    {
        if size > 0 {
            let origin = entry.origin(space, OwnerId::NONE);
            entry.track(origin, Kind::Tensor, address as u64, size as u64);
        } else {
            entry.untrack(Kind::Tensor, address as u64);
        }
        if !seen() {
            SEEN.store(true, Relaxed);
        }
    }
    if let Some(real) = REAL.find() {
        type Report = extern "C-unwind" fn(usize, i64, usize, usize, Device);
        // SAFETY: the mangled name spells out this signature.
        let real = unsafe { std::mem::transmute::<usize, Report>(real) };
        real(address, size, allocated, reserved, device);
    }
}

#[unsafe(export_name = "_ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE")]
extern "C-unwind" fn report_out_of_memory(size: i64, allocated: usize, reserved: usize, device: Device) {
    static REAL: Real = Real::new(c"_ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE");
    if let Some(space) = device.space() {
        record_out_of_memory(space, size as u64);
    }
    if let Some(real) = REAL.find() {
        type Report = extern "C-unwind" fn(i64, usize, usize, Device);
        // SAFETY: the mangled name spells out this signature.
        let real = unsafe { std::mem::transmute::<usize, Report>(real) };
        real(size, allocated, reserved, device);
    }
}
