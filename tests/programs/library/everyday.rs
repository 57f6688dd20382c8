//! Everyday cudarc code, with an `Allocator` in place of the stream.

use cudarc::driver::sys::CUresult;
use cudarc::driver::{CudaSlice, CudaView, CudaViewMut, DevicePtr, DeviceSlice, DriverError};
use vramtrace::{Allocator, Buffer};

use crate::{Case, Result};

pub const CASES: &[Case] = &[
    ("views", views),
    ("lending", lending),
    ("host_memory", host_memory),
    ("conversions", conversions),
    ("driver_errors", driver_errors),
    ("kept_copies", kept_copies),
];

fn views() -> Result {
    let gpu = Allocator::new(0)?;
    let mut a = gpu.clone_htod(&[0u32, 1, 2, 3, 4, 5])?;
    assert_eq!((a.num_bytes(), a.ordinal(), a.context()), (24, 0, gpu.context()));
    assert_eq!(a.slice(1..).slice(2..=3).to_vec()?, [3, 4]);
    assert!(
        a.try_slice(..7).is_none() && a.try_slice(..=usize::MAX).is_none() && a.try_split_at(7).is_none()
    );
    assert_eq!(a.split_at(4).1.to_vec()?, [4, 5]);
    let pairs =
        a.as_view().chunks_exact(2).map(|pair| pair.to_vec()).collect::<vramtrace::Result<Vec<_>>>()?;
    assert_eq!(pairs, [[0, 1], [2, 3], [4, 5]]);
    // SAFETY: any bytes are valid as these integers.
    unsafe {
        assert_eq!(a.transmute::<u16>(12).ok_or("they fit")?.slice(2..5).to_vec()?, [1, 0, 2]);
        assert!(a.transmute::<u8>(25).is_none() && a.transmute::<u64>(usize::MAX).is_none());
        gpu.memcpy_htod(&[9u8], &mut a.transmute_mut::<u8>(1).ok_or("it fits")?)?;
    }
    let (before, copy) = (a.try_clone()?, a.clone());
    let (_, mut back) = a.split_at_mut(3);
    gpu.memset_zeros(&mut back.slice_mut(1..2))?;
    assert_eq!(gpu.clone_dtoh(&a)?, [9, 1, 2, 3, 0, 5]);
    assert_eq!([before.to_vec()?, copy.try_into()?], [[9, 1, 2, 3, 4, 5]; 2]);
    assert!(gpu.null::<f32>()?.clone().to_vec()?.is_empty());
    Ok(())
}

fn lending() -> Result {
    fn whole(slice: &CudaSlice<u32>) -> Result<Vec<u32>> {
        Ok(Allocator::on(slice.stream())?.clone_dtoh(slice)?)
    }
    fn part(view: &CudaView<u32>) -> Result<Vec<u32>> {
        Ok(Allocator::on(view.stream())?.clone_dtoh(view)?)
    }
    fn clear(view: &mut CudaViewMut<u32>) -> Result {
        Ok(view.stream().clone().memset_zeros(view)?)
    }
    let gpu = Allocator::new(0)?;
    let mut a = gpu.clone_htod(&[1u32, 2, 3, 4])?;
    clear(&mut a.slice_mut(1..2))?;
    assert_eq!((whole(&a)?, part(&a.slice(2..))?), (vec![1, 0, 3, 4], vec![3, 4]));
    drop(a);
    assert_eq!(gpu.statistics().live_bytes, 0);
    Ok(())
}

fn host_memory() -> Result {
    let gpu = Allocator::new(0)?;
    let mut pinned = gpu.alloc_pinned::<f32>(3)?;
    pinned.as_mut_slice()?[1] = 2.0;
    assert_eq!(gpu.clone_htod(&pinned)?.to_vec()?, [0.0, 2.0, 0.0]);
    assert!(gpu.alloc_pinned::<f32>(0).is_err() && gpu.alloc_pinned::<f32>(usize::MAX).is_err());
    Ok(())
}

/// Prints whether a buffer became a slice with no copy.
fn conversions() -> Result {
    let gpu = Allocator::new(0)?;
    let checked = vramtrace::scope("conversions");
    let slice = gpu.stream().clone_htod(&[1u8, 2])?;
    let at = slice.device_ptr(&gpu).0;
    let adopted: Buffer<u8> = slice.into();
    assert_eq!((adopted.device_ptr(&gpu).0, adopted.to_vec()?), (at, vec![1, 2]));
    assert!(checked.close().is_err(), "an adopted slice is recorded");

    let checked = vramtrace::scope("conversions");
    let buffer = adopted.clone();
    let at = buffer.device_ptr(&gpu).0;
    let slice: CudaSlice<u8> = buffer.into();
    println!("{}", slice.device_ptr(&gpu).0 == at);
    assert_eq!(gpu.clone_dtoh(&slice)?, [1, 2]);
    drop((slice, Buffer::from(CudaSlice::from(gpu.null::<u8>()?))));
    drop((adopted, Buffer::from(gpu.stream().alloc_zeros::<u8>(1)?)));
    checked.close()?;
    assert_eq!(gpu.statistics().live_bytes, 0);
    Ok(gpu.context().check_err()?)
}

fn driver_errors() -> Result {
    fn allocate(gpu: &Allocator, len: usize) -> std::result::Result<usize, DriverError> {
        Ok(gpu.alloc_zeros::<u8>(len)?.len())
    }
    let gpu = Allocator::new(0)?;
    assert_eq!(allocate(&gpu, 1), Ok(1));
    assert_eq!(allocate(&gpu, 1 << 40), Err(DriverError(CUresult::CUDA_ERROR_OUT_OF_MEMORY)));
    Ok(())
}

fn kept_copies() -> Result {
    let gpu = Allocator::new(0)?;
    let (weights, mut kept) = (gpu.alloc_zeros::<u8>(1024)?, Vec::new());
    for _ in 0..60 {
        kept.push(weights.clone()); // the kept copy
        vramtrace::step();
    }
    print!("{}", vramtrace::report()?.to_json());
    Ok(())
}
