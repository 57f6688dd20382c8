//! Each CPU tensor, from PyTorch's own allocation functions.

use std::mem::transmute;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use vramtrace::internal::record;
use vramtrace_capture::{Kind, OwnerId, Space};

use super::Unobserved;
use super::interface::Mode;
use crate::torch::real::Real;

static WANTED: AtomicBool = AtomicBool::new(false);

pub fn start() {
    WANTED.store(true, Relaxed);
}

#[unsafe(export_name = "_ZN3c109alloc_cpuEm")]
extern "C-unwind" fn allocate(size: usize) -> usize {
    static REAL: Real = Real::new(c"_ZN3c109alloc_cpuEm");
    // SAFETY: this is `void *c10::alloc_cpu(size_t)`.
    let real = unsafe { transmute::<usize, extern "C-unwind" fn(usize) -> usize>(REAL.require()) };
    if !WANTED.load(Relaxed) {
        return real(size);
    }
    // The malloc underneath is the same block.
    let _once = Unobserved::in_mode(Mode::Inside);
    let address = real(size);
    if address != 0
        && let Some(mut entry) = record::enter()
    {
        let origin = entry.origin(Space { kind: Kind::HostTensor, device: 0 }, OwnerId::NONE);
        entry.track(origin, Kind::HostTensor, address as u64, size as u64);
        crate::torch::tensors::note_host_tensor();
    }
    address
}

#[unsafe(export_name = "_ZN3c108free_cpuEPv")]
extern "C-unwind" fn free(address: usize) {
    static REAL: Real = Real::new(c"_ZN3c108free_cpuEPv");
    // SAFETY: this is `void c10::free_cpu(void *)`.
    let real = unsafe { transmute::<usize, extern "C-unwind" fn(usize)>(REAL.require()) };
    if !WANTED.load(Relaxed) {
        return real(address);
    }
    if address != 0
        && let Some(mut entry) = record::enter_if_recording()
    {
        entry.untrack(Kind::HostTensor, address as u64);
    }
    // The real function jumps to `free`, which would take this for its caller and the block for one of ours.
    match super::HOOKS.get() {
        Some(hooks) => (hooks.release_with)(real, address),
        None => real(address),
    }
}
