//! A simulated `libcuda.so.1`, written from NVIDIA's public headers.
//!
//! Work takes effect as soon as nothing blocks it, but counts as *pending* until the host has waited for it.
//! Vector clocks say which pending work is ordered; two unordered, conflicting accesses end the process.
//! Comments such as "contract 1.7" name rows of `docs/cuda-contract.md`.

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
