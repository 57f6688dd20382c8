//! Kernels that really write where they must not, and programs that do not. Run with guard mode on.

use std::sync::Arc;

use cudarc::driver::{CudaContext, CudaStream, DevicePtr, PushKernelArg, result};
use vramtrace::Allocator;

use crate::{Case, Result, kernel, threads};

pub const CASES: &[Case] = &[
    ("enable_guard", || {
        // A stream that is already warm must be guarded too.
        Allocator::new(0)?.alloc_zeros::<u8>(1000)?;
        vramtrace::enable_guard();
        Ok(())
    }),
    ("print_report", || {
        print!("{}", vramtrace::report()?.to_json());
        Ok(())
    }),
    ("assert_sound", || {
        vramtrace::assert_no_leaks();
        Ok(())
    }),
    ("faults", faults),
    ("fault_in_a_live_block", fault_in_a_live_block),
    ("fault_then_churn", fault_then_churn),
    ("poison", poison),
    ("edges", edges),
    ("quarantine_gives_way", quarantine_gives_way),
    ("driver_faults", driver_faults),
    ("driver_clean", driver_clean),
    ("threads_and_sweeps", threads_and_sweeps),
];

fn scribble(stream: &Arc<CudaStream>, block: u64, offset: i64, bytes: u32) -> Result {
    let scribble = kernel(stream, "vt_scribble")?;
    // SAFETY: none, on purpose. Guard mode makes these bytes ours.
    unsafe { stream.launch_builder(&scribble).arg(&block).arg(&offset).arg(&bytes).launch(threads(bytes)) }?;
    Ok(())
}

fn address(memory: &impl DevicePtr<u8>) -> u64 {
    memory.device_ptr(memory.stream()).0
}

fn faults() -> Result {
    let gpu = Allocator::on(&CudaContext::new(0)?.new_stream()?)?;
    let overrun = gpu.owned_by("short").alloc_zeros::<u8>(1001)?; // overrun allocated
    scribble(gpu.stream(), address(&overrun), 998, 4)?;
    drop(overrun); // overrun freed

    let underrun = gpu.alloc_zeros::<u8>(2048)?; // underrun allocated
    scribble(gpu.stream(), address(&underrun), -3, 1)?;
    drop(underrun); // underrun freed

    let stale = gpu.alloc_zeros::<u8>(3 << 20)?; // write_after_free allocated
    let pointer = address(&stale);
    drop(stale); // write_after_free freed
    let next = gpu.alloc_zeros::<u8>(3 << 20)?;
    scribble(gpu.stream(), pointer, 2_500_001, 8)?;
    assert_eq!(gpu.stream().clone_dtoh(&next.slice(2_500_001..2_500_002))?, [0]);
    Ok(())
}

fn fault_in_a_live_block() -> Result {
    let gpu = Allocator::new(0)?;
    let kept = gpu.alloc_zeros::<u8>(4096)?; // kept allocated
    scribble(gpu.stream(), address(&kept), 4096 + 511, 1)?;
    assert!(vramtrace::report()?.has_misuse());
    Ok(())
}

/// The device has 1 GiB, so the quarantine holds 32 MiB.
fn fault_then_churn() -> Result {
    let gpu = Allocator::new(0)?;
    let pointer = address(&gpu.alloc_zeros::<u8>(512)?);
    scribble(gpu.stream(), pointer, 40, 1)?;
    for _ in 0..32 {
        gpu.alloc_zeros::<u8>(2 << 20)?;
    }
    let figures = gpu.statistics();
    assert_eq!((figures.live_bytes, figures.peak_live_bytes), (0, 2 << 20));
    assert!((30 << 20..48 << 20).contains(&figures.peak_reserved_bytes), "{figures:?}");
    Ok(())
}

fn poison() -> Result {
    let gpu = Allocator::new(0)?;
    // SAFETY: any bits are a float.
    let (singles, doubles) = unsafe { (gpu.alloc::<f32>(33)?, gpu.alloc::<f64>(33)?) };
    assert!(singles.to_vec()?.iter().all(|x| x.is_nan()) && doubles.to_vec()?.iter().all(|x| x.is_nan()));
    let pointer = address(&gpu.alloc_zeros::<u8>(16)?);
    let mut freed = [0f32; 4];
    gpu.stream().synchronize()?;
    // SAFETY: the quarantine keeps the block mapped.
    unsafe { result::memcpy_dtoh_sync(&mut freed, pointer) }?;
    assert!(pointer.is_multiple_of(512) && freed.iter().all(|x| x.is_nan()));
    Ok(())
}

/// Writes the first and the last byte of blocks of every alignment.
fn edges() -> Result {
    let gpu = Allocator::new(0)?;
    for bytes in (1..=17).chain(510..=514) {
        let buffer = gpu.alloc_zeros::<u8>(bytes)?;
        scribble(gpu.stream(), address(&buffer), 0, bytes as u32)?;
    }
    Ok(())
}

fn quarantine_gives_way() -> Result {
    let gpu = Allocator::new(0)?;
    let context = gpu.stream().context();
    gpu.alloc_zeros::<u8>(1)?;
    // SAFETY: the block is never touched, and dies with the process.
    unsafe { result::malloc_sync(context.mem_get_info()?.0 - (24 << 20)) }?;
    for _ in 0..4 {
        gpu.alloc_zeros::<u8>(14 << 20)?;
    }
    gpu.trim();
    assert_eq!(gpu.statistics().reserved_bytes, 0);
    Ok(())
}

/// For a run under the shim: the driver's own calls.
fn driver_faults() -> Result {
    let stream = CudaContext::new(0)?.new_stream()?;
    let slice = stream.alloc_zeros::<u8>(100)?; // slice allocated
    scribble(&stream, address(&slice), 100, 1)?;
    drop(slice); // slice freed
    // SAFETY: none, on purpose.
    unsafe {
        let whole = result::malloc_sync(200)?; // whole allocated
        scribble(&stream, whole, 207, 1)?;
        result::free_sync(whole)?; // whole freed
        let stale = result::malloc_sync(300)?; // stale allocated
        result::free_sync(stale)?; // stale freed
        scribble(&stream, stale, 12, 1)?;
        let twice = result::malloc_async(stream.cu_stream(), 400)?; // twice allocated
        result::free_async(twice, stream.cu_stream())?;
        assert!(result::free_async(twice, stream.cu_stream()).is_err()); // twice freed
        let mixed = result::malloc_sync(500)?; // mixed allocated
        scribble(&stream, mixed, 500, 1)?;
        result::free_async(mixed, stream.cu_stream())?; // mixed freed
    }
    Ok(())
}

fn driver_clean() -> Result {
    let (near, far) = (CudaContext::new(0)?.new_stream()?, CudaContext::new(1)?.new_stream()?);
    near.context().bind_to_thread()?;
    // SAFETY: each block is freed once, after its last use.
    unsafe {
        let exported = result::malloc_sync(1000)?;
        let (mut base, mut bytes) = (0, 0);
        cudarc::driver::sys::cuMemGetAddressRange_v2(&mut base, &mut bytes, exported + 10).result()?;
        cudarc::driver::sys::cuIpcGetMemHandle(&mut std::mem::zeroed(), exported).result()?;
        assert_eq!((base, bytes), (exported, 1000));
        scribble(&near, exported, 0, 1000)?;
        result::free_sync(exported)?;

        // A copy on the other device is still writing it when it is freed.
        let (source, target) = (
            far.alloc_zeros::<u8>(1000)?,
            near.context().bind_to_thread().and_then(|()| result::malloc_sync(1000))?,
        );
        let from = address(&source);
        result::memcpy_peer_async(
            near.context().cu_ctx(),
            target,
            far.context().cu_ctx(),
            from,
            1000,
            far.cu_stream(),
        )?;
        near.context().bind_to_thread()?;
        result::free_sync(target)?;

        let ordered = result::malloc_async(near.cu_stream(), 1000)?;
        scribble(&near, ordered, 0, 1000)?;
        near.synchronize()?;
        result::free_sync(ordered)?;

        let travelled = result::malloc_async(near.cu_stream(), 1000)?;
        scribble(&near, travelled, 0, 1000)?;
        far.join(&near)?;
        result::free_async(travelled, far.cu_stream())?;
    }
    Ok(())
}

/// Threads fill the quarantine and push blocks out of it while another checks everything.
fn threads_and_sweeps() -> Result {
    let context = CudaContext::new(0)?;
    let gpus = [(); 3].map(|()| Allocator::on(&context.new_stream().unwrap()).unwrap());
    std::thread::scope(|threads| {
        for gpu in &gpus {
            threads.spawn(move || (0..40).for_each(|n| drop(gpu.alloc_zeros::<u8>(600_000 + n).unwrap())));
        }
        (0..3).for_each(|_| _ = gpus[0].trim());
    });
    Ok(())
}
