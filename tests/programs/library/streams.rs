//! Buffers in cudarc's calls and across streams. The simulated GPU ends the process if any of it races.

use std::sync::{Arc, Barrier};

use cudarc::cublas::sys::cublasOperation_t::CUBLAS_OP_N;
use cudarc::cublas::{CudaBlas, Gemm, GemmConfig};
use cudarc::driver::{CudaContext, CudaSlice, CudaStream, DevicePtr, DriverError, PushKernelArg, sys};
use vramtrace::{Allocator, Buffer, Error};

use crate::{Case, Result, kernel, threads};

pub const CASES: &[Case] = &[
    ("copies", copies),
    ("cublas", cublas),
    ("errors", errors),
    ("statistics", statistics),
    ("written_elsewhere", written_elsewhere),
    ("first_written_elsewhere", first_written_elsewhere),
    ("two_readers", two_readers),
    ("two_readers_then_a_writer", two_readers_then_a_writer),
    ("two_kernels", two_kernels),
    ("reader_then_a_kernel", reader_then_a_kernel),
    ("stream_dropped_first", stream_dropped_first),
    ("per_thread_streams", per_thread_streams),
    ("second_context_handle", second_context_handle),
    ("error_pending_at_drop", error_pending_at_drop),
    ("other_device", other_device),
    ("graph", graph),
    ("one_stream_needs_no_event", one_stream_needs_no_event),
    ("home_kernel_then_another_stream", home_kernel_then_another_stream),
    ("shared_during_a_launch", shared_during_a_launch),
    ("half_shared_during_a_launch", half_shared_during_a_launch),
    ("halves_on_two_streams", halves_on_two_streams),
    ("lent_twice", lent_twice),
    ("converted_while_in_use", converted_while_in_use),
    ("after_a_fault", after_a_fault),
    ("plain_cudarc_forgets_a_reader", plain_cudarc_forgets_a_reader),
];

const LEN: usize = 64;

fn address<T>(buffer: &Buffer<T>) -> u64 {
    buffer.device_ptr(buffer.stream()).0
}

/// An allocator and two more streams, none of which waits for another unless told to.
fn three_streams() -> Result<(Allocator, Arc<CudaStream>, Arc<CudaStream>)> {
    let context = CudaContext::new(0)?;
    Ok((Allocator::on(&context.new_stream()?)?, context.new_stream()?, context.new_stream()?))
}

/// A buffer of ones with its address, which cannot be asked for later without counting as a read.
fn ones(gpu: &Allocator) -> Result<(Buffer<f32>, u64)> {
    let buffer = gpu.clone_htod(&[1f32; LEN])?;
    let at = address(&buffer);
    Ok((buffer, at))
}

fn zeros(gpu: &Allocator) -> Result<[Buffer<f32>; 2]> {
    Ok([gpu.alloc_zeros(LEN)?, gpu.alloc_zeros(LEN)?])
}

/// Overwrites a block that has just been freed.
fn reuse(gpu: &Allocator, freed: u64) -> Result {
    assert_eq!(address(&gpu.alloc_zeros::<f32>(LEN)?), freed, "the test needs the block to be reused");
    Ok(())
}

fn assert_ones(copies: &[Buffer<f32>]) -> Result {
    for copy in copies {
        assert_eq!(copy.to_vec()?, [1.0; LEN]);
    }
    Ok(())
}

fn add_on(stream: &Arc<CudaStream>, target: &mut Buffer<f32>, source: &Buffer<f32>) -> Result {
    let descend = kernel(stream, "vt_descend")?;
    let mut launch = stream.launch_builder(&descend);
    launch.arg(target).arg(source).arg(&-1f32).arg(&(LEN as u32));
    // SAFETY: these are vt_descend's arguments, and both buffers have LEN elements.
    unsafe { launch.launch(threads(LEN as u32)) }?;
    // Unloading a module may wait for the device, which would hide a race.
    std::mem::forget(descend);
    Ok(())
}

fn copies() -> Result {
    let gpu = Allocator::new(0)?;
    let mut buffer = gpu.clone_htod(&[-1f32, -2.0, 3.0, -4.0])?;
    let copy = gpu.clone_dtod(&buffer.slice(1..3))?;
    let relu = kernel(gpu.stream(), "vt_relu")?;
    let mut tail = buffer.slice_mut(1..);
    // SAFETY: these are vt_relu's arguments.
    unsafe { gpu.stream().launch_builder(&relu).arg(&mut tail).arg(&3u32).launch(threads(3)) }?;
    gpu.stream().memcpy_htod(&[9f32], &mut buffer.slice_mut(3..))?;
    assert_eq!((buffer.to_vec()?, copy.to_vec()?), (vec![-1.0, 0.0, 3.0, 9.0], vec![-2.0, 3.0]));
    assert!(gpu.alloc_zeros::<f32>(0)?.is_empty() && gpu.clone_htod::<u8>(&[])?.to_vec()?.is_empty());
    Ok(())
}

fn cublas() -> Result {
    let (gpu, side, _) = three_streams()?;
    let (a, b) = (gpu.clone_htod(&[1f32, 2.0, 3.0, 4.0])?, gpu.clone_htod(&[5f32, 6.0, 7.0, 8.0])?);
    let mut c = gpu.alloc_zeros::<f32>(4)?;
    let (transa, transb) = (CUBLAS_OP_N, CUBLAS_OP_N);
    let config =
        GemmConfig { transa, transb, m: 2, n: 2, k: 2, alpha: 1.0, lda: 2, ldb: 2, beta: 0.0, ldc: 2 };
    let blas = CudaBlas::new(side)?;
    // SAFETY: all three matrices are 2 by 2.
    unsafe { blas.gemm(config, &a, &b, &mut c) }?;
    drop((a, b));
    gpu.alloc_zeros::<f32>(4)?;
    assert_eq!(c.to_vec()?, [23.0, 34.0, 31.0, 46.0]);
    Ok(())
}

fn errors() -> Result {
    assert!(matches!(Allocator::new(99), Err(Error::NoDevice { ordinal: 99, .. })));
    let gpu = Allocator::new(0)?;
    assert!(matches!(gpu.alloc_zeros::<u64>(usize::MAX), Err(Error::OutOfMemory { bytes: u64::MAX, .. })));
    assert!(matches!(gpu.alloc_zeros::<u8>(usize::MAX), Err(Error::OutOfMemory { .. })));
    println!("{}", gpu.alloc_zeros::<u8>(1 << 40).unwrap_err());
    println!("{}", vramtrace::dump("/dev/null/capture").unwrap_err());
    assert_ones(&[ones(&gpu)?.0])
}

fn statistics() -> Result {
    let gpu = Allocator::new(0)?;
    let buffer = gpu.alloc_zeros::<u8>(8 << 20)?;
    let held = gpu.statistics();
    assert!(held.live_bytes == 8 << 20 && held.reserved_bytes >= 8 << 20, "{held:?}");
    drop(buffer);
    drop(gpu.alloc_zeros::<u8>(8 << 20)?);
    let cached = gpu.statistics();
    assert_eq!((cached.live_bytes, cached.peak_live_bytes), (0, 8 << 20));
    assert_eq!((cached.driver_allocations, cached.driver_releases), (held.driver_allocations, 0));
    assert_eq!(gpu.trim(), held.reserved_bytes);
    gpu.reset_peaks();
    assert_eq!((gpu.statistics().peak_live_bytes, gpu.statistics().peak_reserved_bytes), (0, 0));
    Ok(())
}

fn written_elsewhere() -> Result {
    let (gpu, side, _) = three_streams()?;
    let (mut buffer, at) = ones(&gpu)?;
    side.memset_zeros(&mut buffer)?;
    std::thread::spawn(move || drop(buffer)).join().unwrap();
    reuse(&gpu, at)
}

fn first_written_elsewhere() -> Result {
    let (gpu, side, _) = three_streams()?;
    let at = address(&gpu.alloc_zeros::<f32>(LEN)?);
    // SAFETY: it is written next.
    let mut buffer = unsafe { gpu.alloc::<f32>(LEN) }?;
    side.memset_zeros(&mut buffer)?;
    assert_eq!(address(&buffer), at);
    Ok(())
}

fn two_readers() -> Result {
    let (gpu, first, second) = three_streams()?;
    let ((buffer, at), mut copies) = (ones(&gpu)?, zeros(&gpu)?);
    first.memcpy_dtod(&buffer.slice(..), &mut copies[0])?;
    second.memcpy_dtod(&buffer, &mut copies[1])?;
    drop(buffer);
    reuse(&gpu, at)?;
    assert_ones(&copies)
}

fn two_readers_then_a_writer() -> Result {
    let (gpu, first, second) = three_streams()?;
    let ((mut buffer, _), mut copies) = (ones(&gpu)?, zeros(&gpu)?);
    first.memcpy_dtod(&buffer, &mut copies[0])?;
    second.memcpy_dtod(&buffer, &mut copies[1])?;
    second.memset_zeros(&mut buffer.slice_mut(..))?;
    assert_ones(&copies)
}

fn two_kernels() -> Result {
    let (gpu, first, second) = three_streams()?;
    let ((buffer, at), mut copies) = (ones(&gpu)?, zeros(&gpu)?);
    add_on(&first, &mut copies[0], &buffer)?;
    add_on(&second, &mut copies[1], &buffer)?;
    drop(buffer);
    reuse(&gpu, at)?;
    assert_ones(&copies)
}

fn reader_then_a_kernel() -> Result {
    let (gpu, first, second) = three_streams()?;
    let ((mut buffer, _), [mut copy, other]) = (ones(&gpu)?, zeros(&gpu)?);
    first.memcpy_dtod(&buffer, &mut copy)?;
    add_on(&second, &mut buffer, &other)?;
    assert_ones(&[copy, buffer])
}

fn stream_dropped_first() -> Result {
    let context = CudaContext::new(0)?;
    let gpu = Allocator::on(&context.default_stream())?;
    let (mut buffer, at) = ones(&gpu)?;
    context.new_stream()?.memset_zeros(&mut buffer)?;
    drop(buffer);
    reuse(&gpu, at)
}

fn per_thread_streams() -> Result {
    let gpu = Allocator::on(&CudaContext::new(0)?.per_thread_stream())?;
    let ((buffer, at), mut copies) = (ones(&gpu)?, zeros(&gpu)?);
    // The readers stay alive, since a thread's stream ends with it.
    let (buffer, turn) = (std::sync::RwLock::new(Some(buffer)), Barrier::new(3));
    std::thread::scope(|threads| {
        for copy in &mut copies {
            threads.spawn(|| {
                gpu.stream().memcpy_dtod(buffer.read().unwrap().as_ref().unwrap(), copy).unwrap();
                turn.wait();
                turn.wait();
            });
        }
        turn.wait();
        *buffer.write().unwrap() = None;
        let reused = gpu.alloc_zeros::<f32>(LEN).map(|next| address(&next));
        turn.wait();
        assert_eq!(reused.unwrap(), at);
    });
    assert_ones(&copies)
}

/// cudarc records no events through a second handle on the context, which has no streams of its own.
fn second_context_handle() -> Result {
    let (gpu, ..) = three_streams()?;
    let other = CudaContext::new(0)?.per_thread_stream();
    let ((buffer, at), [mut copy, _spare]) = (ones(&gpu)?, zeros(&gpu)?);
    other.memcpy_dtod(&buffer, &mut copy)?;
    drop(buffer);
    reuse(&gpu, at)?;
    assert_ones(&[copy])
}

fn error_pending_at_drop() -> Result {
    let (gpu, side, _) = three_streams()?;
    let ((buffer, at), [mut copy, _spare]) = (ones(&gpu)?, zeros(&gpu)?);
    side.memcpy_dtod(&buffer, &mut copy)?;
    let error = DriverError(sys::CUresult::CUDA_ERROR_INVALID_VALUE);
    side.context().record_err::<()>(Err(error));
    drop(buffer);
    assert!(matches!(gpu.alloc_zeros::<f32>(LEN), Err(Error::Driver(kept)) if kept == error));
    reuse(&gpu, at)?;
    assert_ones(&[copy])
}

fn other_device() -> Result {
    let (gpu, ..) = three_streams()?;
    let far = Allocator::on(&CudaContext::new(1)?.new_stream()?)?;
    let (buffer, at) = ones(&gpu)?;
    let copy = far.clone_dtod(&buffer)?;
    drop(buffer);
    reuse(&gpu, at)?;
    assert_ones(&[copy])
}

fn event_calls() -> u64 {
    // SAFETY: the simulator exports this function with this signature, and the names end in NUL.
    unsafe {
        let calls: unsafe extern "C" fn(*const std::ffi::c_char) -> u64 =
            std::mem::transmute(libc::dlsym(libc::RTLD_DEFAULT, c"vramtraceSimCalls".as_ptr()));
        [c"cuEventCreate", c"cuEventRecord", c"cuStreamWaitEvent"]
            .iter()
            .map(|name| calls(name.as_ptr()))
            .sum()
    }
}

fn one_stream_needs_no_event() -> Result {
    let (created, side, _) = three_streams()?;
    for gpu in [Allocator::on(&side.context().default_stream())?, created] {
        let step = || -> Result<Buffer<f32>> {
            let ((source, _), [mut sum, _]) = (ones(&gpu)?, zeros(&gpu)?);
            add_on(&gpu, &mut sum, &source)?;
            let (mut front, back) = sum.split_at_mut(LEN / 2);
            gpu.memcpy_dtod(&back, &mut front)?;
            assert_ones(&[sum.clone()]).map(|()| sum)
        };
        step()?;
        let before = event_calls();
        drop(step()?);
        let mut sum = step()?;
        assert_eq!(event_calls(), before);
        side.memset_zeros(&mut sum)?;
        assert!(event_calls() > before);
    }
    Ok(())
}

fn home_kernel_then_another_stream() -> Result {
    let (gpu, side, _) = three_streams()?;
    let ((source, _), [mut sum, mut copy]) = (ones(&gpu)?, zeros(&gpu)?);
    add_on(&gpu, &mut sum, &source)?;
    add_on(&side, &mut copy, &sum)?;
    add_on(&gpu, &mut sum, &source)?;
    assert_ones(&[copy])
}

/// The kernel is given the buffer while it has no events, and is launched once it has.
fn shared_during_a_launch() -> Result {
    let (gpu, side, _) = three_streams()?;
    let ((mut source, _), [mut sum, mut copy]) = (ones(&gpu)?, zeros(&gpu)?);
    let descend = std::mem::ManuallyDrop::new(kernel(&gpu, "vt_descend")?);
    let mut whole = source.as_view_mut();
    let input = whole.as_view();
    let mut launch = gpu.launch_builder(&descend);
    launch.arg(&mut sum).arg(&input).arg(&-1f32).arg(&(LEN as u32));
    side.memcpy_dtod(&input, &mut copy)?;
    // SAFETY: these are vt_descend's arguments, and both buffers have LEN elements.
    unsafe { launch.launch(threads(LEN as u32)) }?;
    side.memset_zeros(&mut whole)?;
    assert_ones(&[sum, copy])
}

fn half_shared_during_a_launch() -> Result {
    let (gpu, side, _) = three_streams()?;
    let ((mut buffer, _), [mut copy, _]) = (ones(&gpu)?, zeros(&gpu)?);
    let relu = std::mem::ManuallyDrop::new(kernel(&gpu, "vt_relu")?);
    let (mut front, mut back) = buffer.split_at_mut(4);
    let mut launch = gpu.launch_builder(&relu);
    launch.arg(&mut front).arg(&4u32);
    side.memset_zeros(&mut back)?;
    // SAFETY: these are vt_relu's arguments.
    unsafe { launch.launch(threads(4)) }?;
    Ok(side.memcpy_dtod(&front, &mut copy)?)
}

/// Both writes are ordered before either is recorded, as they may be on two threads.
fn halves_on_two_streams() -> Result {
    use cudarc::driver::{DevicePtrMut, result};
    let (gpu, first, second) = three_streams()?;
    let (mut buffer, at) = ones(&gpu)?;
    let (mut front, mut back) = buffer.split_at_mut(LEN / 2);
    let writes = [(front.device_ptr_mut(&first), &first), (back.device_ptr_mut(&second), &second)];
    for ((address, _guard), stream) in writes {
        // SAFETY: the address is that of half the buffer.
        unsafe { result::memset_d8_async(address, 0, LEN * 2, stream.cu_stream()) }?;
    }
    drop(buffer);
    reuse(&gpu, at)
}

fn lent_twice() -> Result {
    fn copy_on(stream: &Arc<CudaStream>, source: &CudaSlice<f32>, target: &mut Buffer<f32>) -> Result {
        Ok(stream.memcpy_dtod(source, target)?)
    }
    let (gpu, first, second) = three_streams()?;
    let ((buffer, at), mut copies) = (ones(&gpu)?, zeros(&gpu)?);
    copy_on(&first, &buffer, &mut copies[0])?;
    copy_on(&second, &buffer, &mut copies[1])?;
    drop(buffer);
    reuse(&gpu, at)?;
    assert_ones(&copies)
}

fn converted_while_in_use() -> Result {
    let (gpu, first, second) = three_streams()?;
    let ((buffer, _), [mut copy, _]) = (ones(&gpu)?, zeros(&gpu)?);
    first.memcpy_dtod(&buffer, &mut copy)?;
    let mut slice = CudaSlice::from(buffer);
    second.memset_zeros(&mut slice)?;
    first.memset_zeros(&mut Buffer::from(slice))?;
    assert_ones(&[copy])
}

/// A graph's temporary belongs to the graph, so the cache must not hand it out again.
fn graph() -> Result {
    let context = CudaContext::new(0)?;
    // SAFETY: everything runs on one stream.
    unsafe { context.disable_event_tracking() };
    let gpu = Allocator::on(&context.new_stream()?)?;
    let ((source, _), [mut copy, spare]) = (ones(&gpu)?, zeros(&gpu)?);
    drop(spare);
    gpu.stream().begin_capture(sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL)?;
    let temporary = gpu.clone_dtod(&source)?;
    let at = address(&temporary);
    gpu.stream().memcpy_dtod(&temporary, &mut copy)?;
    drop(temporary);
    let flags = sys::CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
    let graph = gpu.stream().end_capture(flags)?.ok_or("no graph")?;
    assert_ne!(address(&gpu.alloc_zeros::<f32>(LEN)?), at);
    graph.launch()?;
    assert_ones(&[copy])
}

/// The test makes the first copy to the host fail as a kernel's bad address would, which breaks the context.
fn after_a_fault() -> Result {
    let gpu = Allocator::new(0)?;
    let [kept, cached] = zeros(&gpu)?;
    drop(cached);
    assert!(kept.to_vec().is_err());
    println!("{}", gpu.alloc_zeros::<f32>(LEN).unwrap_err());
    Ok(())
}

/// `two_readers_then_a_writer` with cudarc's own slice, which races: so the simulator can see these races.
fn plain_cudarc_forgets_a_reader() -> Result {
    let (gpu, first, second) = three_streams()?;
    let (mut slice, mut copies) = (gpu.stream().alloc_zeros::<f32>(LEN)?, zeros(&gpu)?);
    first.memcpy_dtod(&slice, &mut copies[0])?;
    second.memcpy_dtod(&slice, &mut copies[1])?;
    Ok(second.memset_zeros(&mut slice)?)
}
