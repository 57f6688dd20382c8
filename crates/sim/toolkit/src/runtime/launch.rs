//! Kernel launches, and the calls that nvcc puts into host code. A kernel's host stub is its handle.

use std::cell::Cell;

use crate::driver::{Driver, Raw, at};
use crate::{Out, Result, give, values};

#[repr(C)]
#[derive(Clone, Copy)]
struct Dim3(u32, u32, u32);

/// Also the start of a `cudaLaunchConfig_t`.
#[repr(C)]
#[derive(Clone, Copy)]
struct Configuration {
    grid: Dim3,
    block: Dim3,
    shared: usize,
    stream: Raw,
}

/// The start of a `cudaFuncAttributes`: three sizes, then seven `int`s.
#[repr(C)]
struct FunctionAttributes([usize; 3], [i32; 7]);

thread_local! {
    /// What stood between `<<<` and `>>>`, until the stub asks for it.
    static PUSHED: Cell<Option<Configuration>> = const { Cell::new(None) };
}

#[inline]
fn launch(driver: &Driver, function: Raw, configuration: Configuration, parameters: Raw) -> Result {
    let Configuration { grid, block, shared, stream } = configuration;
    driver.cuLaunchKernel(
        function,
        grid.0,
        grid.1,
        grid.2,
        block.0,
        block.1,
        block.2,
        shared as u32,
        stream,
        parameters,
        0,
    )
}

fn attributes(driver: &Driver, function: Raw) -> Result<FunctionAttributes> {
    let mut values = [0; 7];
    for (value, attribute) in values.iter_mut().zip([0, 4, 5, 6, 7, 8, 9]) {
        driver.cuFuncGetAttribute(at(value), attribute, function)?;
    }
    Ok(FunctionAttributes([0; 3], values))
}

macro_rules! launchers {
    ($($name:ident / $per_thread:ident)*) => {
        runtime! {$(
            fn $name / $per_thread(function: Raw, grid: Dim3, block: Dim3, parameters: Raw, shared: usize, stream: Raw)
                |driver: in_context|
                launch(driver, function, Configuration { grid, block, shared, stream }, parameters);
        )*}
    };
}

launchers! {
    cudaLaunchKernel / cudaLaunchKernel_ptsz
    __cudaLaunchKernel / __cudaLaunchKernel_ptsz
    cudaLaunchCooperativeKernel / cudaLaunchCooperativeKernel_ptsz
}

runtime! {
    fn cudaLaunchKernelExC / cudaLaunchKernelExC_ptsz(
        configuration: &Configuration, function: Raw, parameters: Raw,
    )
        |driver: in_context| launch(driver, function, *configuration, parameters);
    fn cudaFuncGetAttributes(out: Out<FunctionAttributes>, function: Raw)
        |driver: in_context| give(out, attributes(driver, function)?);
    fn cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
        out: Raw, function: Raw, threads: i32, shared: usize,
    )
        |driver: in_context|
        driver.cuOccupancyMaxActiveBlocksPerMultiprocessor(out, function, threads, shared);
    fn cudaOccupancyMaxActiveBlocksPerMultiprocessor(out: Raw, function: Raw, threads: i32, shared: usize)
        |driver: in_context|
        driver.cuOccupancyMaxActiveBlocksPerMultiprocessor(out, function, threads, shared);
}

export! {
    fn __cudaPushCallConfiguration(grid: Dim3, block: Dim3, shared: usize, stream: Raw) {
        PUSHED.set(Some(Configuration { grid, block, shared, stream }));
        Ok(())
    }
    fn __cudaPopCallConfiguration(grid: Out<Dim3>, block: Out<Dim3>, shared: Out<usize>, stream: Out<Raw>) {
        const MISSING_CONFIGURATION: i32 = 52;
        let pushed = PUSHED.get().ok_or(MISSING_CONFIGURATION)?;
        give(grid, pushed.grid).and(give(block, pushed.block))?;
        give(shared, pushed.shared).and(give(stream, pushed.stream))
    }
    fn __cudaGetKernel(out: Out<Raw>, stub: Raw) { give(out, stub) }
}

#[unsafe(no_mangle)]
extern "C" fn __cudaRegisterFatBinary(binary: Raw) -> Raw {
    values::library_is_loading();
    binary
}

succeed! {
    __cudaRegisterFatBinaryEnd __cudaUnregisterFatBinary __cudaRegisterFunction __cudaRegisterVar __cudaInitModule
    cudaFuncSetAttribute cudaFuncSetCacheConfig
}
