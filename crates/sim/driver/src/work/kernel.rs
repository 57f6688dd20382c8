//! Modules and launches. The kernels of `kernels/` really run, compiled for the CPU; all others do nothing.

use std::ffi::{CStr, c_char, c_void};
use std::sync::{Arc, OnceLock};

use super::race::Touch;
use super::stream::{self, Stream};
use super::{Body, Work};
use crate::abi::*;
use crate::config::config;
use crate::handles::next_id;
use crate::{context, gpu};

type Declare = extern "C" fn(sink: &mut Vec<Touch>, touch: Touch);

/// `sim::Kernel` of `cpu/cuda_on_cpu.h`. Its address is the `CUfunction`.
#[repr(C)]
struct Kernel {
    name: *const c_char,
    parameter_count: usize,
    parameter_sizes: *const usize,
    footprint:
        unsafe extern "C" fn(parameters: *const *const c_void, declare: Declare, sink: &mut Vec<Touch>),
    run: unsafe extern "C" fn(parameters: *const *const c_void, grid_and_block: &[u32; 6]),
}

// SAFETY: constant data.
unsafe impl Sync for Kernel {}

/// The handle of every foreign kernel. Any value outside the table of our own kernels would do.
const FOREIGN: usize = 8;

fn kernels() -> &'static [Kernel] {
    unsafe extern "C" {
        /// The first name of a table that ends with a null one.
        static vramtrace_sim_kernels: *const c_char;
    }
    static KERNELS: OnceLock<&[Kernel]> = OnceLock::new();
    KERNELS.get_or_init(|| {
        let first = (&raw const vramtrace_sim_kernels).cast::<Kernel>();
        // SAFETY: `build.rs` writes the table, and every entry before the null name is whole.
        unsafe {
            let count = (0..).take_while(|index| !(*first.add(*index)).name.is_null()).count();
            std::slice::from_raw_parts(first, count)
        }
    })
}

fn static_text(text: *const c_char) -> &'static str {
    // SAFETY: only called with string literals of libraries that stay loaded.
    unsafe { CStr::from_ptr(text) }.to_str().unwrap_or("a kernel")
}

/// Copies bytes to where any parameter type is aligned.
fn aligned_copy(bytes: In<u8>, size: usize) -> Result<Vec<u128>> {
    let word = |bytes: &[u8]| {
        u128::from_ne_bytes(std::array::from_fn(|index| bytes.get(index).copied().unwrap_or(0)))
    };
    Ok(bytes.all(size)?.chunks(size_of::<u128>()).map(word).collect())
}

fn launch_ours(kernel: &'static Kernel, shape: [u32; 6], stream: Stream, parameters: In<In<u8>>) -> Result {
    // SAFETY: the table gives a size for each parameter.
    let sizes = unsafe { std::slice::from_raw_parts(kernel.parameter_sizes, kernel.parameter_count) };
    let values = sizes.iter().enumerate().map(|(index, size)| aligned_copy(parameters.at(index)?, *size));
    let values: Vec<Vec<u128>> = values.collect::<Result<_>>()?;
    let addresses =
        |values: &[Vec<u128>]| values.iter().map(|value| value.as_ptr().cast()).collect::<Vec<_>>();

    extern "C" fn declare(sink: &mut Vec<Touch>, touch: Touch) {
        sink.push(touch);
    }
    // Kernels share state, so even asking which memory a kernel touches needs the lock.
    let mut gpu = gpu::lock();
    let mut footprint = Vec::new();
    // SAFETY: the values have the parameters' sizes, and the kernel returns before it touches memory.
    unsafe { (kernel.footprint)(addresses(&values).as_ptr(), declare, &mut footprint) };
    // SAFETY: it runs under the lock, and only once its footprint has been found to be mapped.
    let body: Body = Arc::new(move || unsafe { (kernel.run)(addresses(&values).as_ptr(), &shape) });
    gpu.submit(stream, Work::Kernel { name: static_text(kernel.name), footprint, body: Some(body) })
}

#[inline]
fn launch(function: usize, shape: [u32; 6], stream: usize, parameters: In<In<u8>>) -> Result {
    let stream = stream::usable(stream)?;
    require(function != 0, INVALID_HANDLE)?;
    let index = function.wrapping_sub(kernels().as_ptr().addr()) / size_of::<Kernel>();
    match kernels().get(index) {
        Some(kernel) => {
            let threads = shape[3..].iter().fold(1u32, |threads, side| threads.saturating_mul(*side));
            require(
                !shape.contains(&0) && threads <= 1024 && shape[1].max(shape[2]) <= 65535,
                INVALID_VALUE,
            )?;
            launch_ours(kernel, shape, stream, parameters)
        }
        None if gpu::tracking() => gpu::lock().submit(stream, Work::Foreign),
        None => Ok(()),
    }
}

type TensorMap = [u64; 16];

/// The start of a `CUlaunchConfig`.
#[repr(C)]
#[derive(Clone, Copy)]
struct LaunchConfig {
    shape: [u32; 6],
    shared_bytes: u32,
    stream: usize,
}

fn load(out: Out<u64>, image: usize) -> Result {
    context::current()?;
    require(image != 0, INVALID_VALUE)?;
    out.set(next_id())
}

fn foreign() -> usize {
    crate::limits::own_kernel();
    FOREIGN
}

fn blocks_at_once(out: Out<i32>, threads: i32) -> Result {
    require(threads > 0, INVALID_VALUE)?;
    out.set((2048 / threads).min(32))
}

entry_points! {
    fn cuModuleLoad @2000 (out: Out<u64>, path: In<c_char>) {
        require(std::path::Path::new(path.text()?).is_file(), FILE_NOT_FOUND)?;
        load(out, 1)
    }
    fn cuModuleLoadData @2000 (out: Out<u64>, image: usize) { load(out, image) }
    fn cuModuleLoadFatBinary @2000 (out: Out<u64>, image: usize) { load(out, image) }
    fn cuModuleLoadDataEx @2010 (out: Out<u64>, image: usize, _count: u32, _options: usize, _values: usize) {
        load(out, image)
    }
    fn cuModuleUnload @2000 (module: u64) { require(module != 0, INVALID_HANDLE) }
    fn cuModuleGetLoadingMode @11070 (out: Out<u32>) { out.set(2) }
    fn cuModuleGetFunction @2000 (out: Out<usize>, module: u64, name: In<c_char>) {
        require(module != 0, INVALID_HANDLE)?;
        let name = name.text()?;
        let ours = kernels().iter().find(|kernel| static_text(kernel.name) == name);
        out.set(ours.map_or_else(foreign, |kernel| std::ptr::from_ref(kernel).addr()))
    }
    fn cuModuleGetGlobal_v2 @3020 (_at: usize, _bytes: usize, _module: u64, _name: usize) { Err(NOT_FOUND) }

    fn cuFuncGetAttribute @2020 (out: Out<i32>, attribute: i32, _function: usize) {
        out.set(match attribute {
            0 => 1024,                                                  // threads in a block
            4 => 32,                                                    // registers
            5 | 6 => config().capability.0 * 10 + config().capability.1, // PTX and binary versions
            8 => 49152,                                                 // dynamic shared memory
            _ => 0,
        })
    }
    fn cuFuncSetAttribute @9000 (_function: usize, _attribute: i32, _value: i32) { Ok(()) }
    fn cuFuncSetCacheConfig @3000 (_function: usize, _preference: i32) { Ok(()) }
    fn cuOccupancyMaxActiveBlocksPerMultiprocessor @6050 (
        out: Out<i32>, _function: usize, threads: i32, _shared: usize,
    ) {
        blocks_at_once(out, threads)
    }
    fn cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags @7000 (
        out: Out<i32>, _function: usize, threads: i32, _shared: usize, _flags: u32,
    ) {
        blocks_at_once(out, threads)
    }

    // A tensor map is opaque, and only foreign kernels read one.
    fn cuTensorMapEncodeTiled @12000 (out: Out<TensorMap>) { out.set([0; 16]) }
    fn cuTensorMapEncodeIm2col @12000 (out: Out<TensorMap>) { out.set([0; 16]) }
    fn cuTensorMapReplaceAddress @12000 (map: Out<TensorMap>) { map.check() }

    #[Hot]
    fn cuLaunchKernel / cuLaunchKernel_ptsz @4000 (
        function: usize, grid_x: u32, grid_y: u32, grid_z: u32, x: u32, y: u32, z: u32, _shared: u32,
        stream: usize, parameters: In<In<u8>>, _extra: usize,
    ) {
        launch(function, [grid_x, grid_y, grid_z, x, y, z], stream, parameters)
    }
    #[Hot]
    fn cuLaunchCooperativeKernel / cuLaunchCooperativeKernel_ptsz @9000 (
        function: usize, grid_x: u32, grid_y: u32, grid_z: u32, x: u32, y: u32, z: u32, _shared: u32,
        stream: usize, parameters: In<In<u8>>,
    ) {
        launch(function, [grid_x, grid_y, grid_z, x, y, z], stream, parameters)
    }
    #[Hot]
    fn cuLaunchKernelEx / cuLaunchKernelEx_ptsz @11060 (
        config: In<LaunchConfig>, function: usize, parameters: In<In<u8>>, _extra: usize,
    ) {
        config.get().and_then(|config| launch(function, config.shape, config.stream, parameters))
    }

    // Runs a routine of the simulated cuBLAS in stream order. `name` must be a string literal. `run`, if
    // given, gets a copy of `data`. With checks off, the routine is treated as a foreign kernel and does
    // nothing.
    #[Hot]
    fn vramtraceSimLaunch @2000 (
        stream: usize, name: *const c_char, footprint: In<Touch>, count: usize,
        run: Option<extern "C" fn(*const c_void)>, data: In<u8>, size: usize,
    ) {
        let stream = stream::usable(stream)?;
        if !config().checks {
            return if gpu::tracking() { gpu::lock().submit(stream, Work::Foreign) } else { Ok(()) };
        }
        let data = aligned_copy(data, size)?;
        let body = run.map(|run| Arc::new(move || run(data.as_ptr().cast())) as Body);
        let footprint = footprint.all(count)?;
        gpu::lock().submit(stream, Work::Kernel { name: static_text(name), footprint, body })
    }
}
