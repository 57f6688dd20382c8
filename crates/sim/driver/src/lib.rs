//! A simulated `libcuda.so.1`, written from NVIDIA's public headers.
//!
//! Work takes effect as soon as nothing blocks it, but counts as *pending* until the host has waited for it.
//! Vector clocks say which pending work is ordered; two unordered, conflicting accesses end the process.
//!
//! A query of pending work answers `CUDA_ERROR_NOT_READY` twice. What CUDA defines as an error gets that error,
//! and what it leaves undefined is a *breach*, which `docs/simulator.md` lists. Each rule has a scenario in
//! `tests/programs/sim/`.
//!
//! - Pools, virtual memory, IPC, green contexts, arrays and graph recapture follow the documentation as far as
//!   memory goes. `cuMemUnmap` waits for work that is held up. A host function runs on its own thread, and
//!   holds up the work behind it.
//! - Peer access is one way, and covers neither pools nor mappings.
//! - NVML gives names, capability, clocks, and the memory of the process that asks. Utilisation, power and
//!   temperature read zero.
//! - With checks off, context, stream, event and launch calls take no shared lock until the first capture or
//!   host function, and `vramtraceSimCalls` does not count them.
//! - The kernels in `kernels/` are compiled for the CPU and found by name. Each must avoid `__syncthreads`,
//!   `__shared__` and warp intrinsics, and begin with `VT_FOOTPRINT(writes(a, n), reads(b, n))`.

#![allow(non_snake_case, reason = "the entry points have CUDA's names")]
#![allow(clippy::too_many_arguments, reason = "the entry points have CUDA's signatures")]

#[macro_use]
mod entry;

mod abi;
mod config;
mod context;
mod control;
mod device;
mod gpu;
mod green;
mod handles;
mod limits;
mod lookup;
mod memory;
mod nvml;
mod thread;
mod unsimulated;
mod work;
