//! The handle that makes buffers.

use std::ops::Deref;
use std::sync::Arc;

use cudarc::driver::sys::CUresult;
use cudarc::driver::{
    CudaContext, CudaStream, DevicePtr, DeviceRepr, DriverError, HostSlice, PinnedHostSlice, ValidAsZeroBits,
};

use super::buffer::Buffer;
use super::home::Home;
use super::view::copy_to_host;
use crate::allocator::api::backend;
use crate::allocator::api::error::{Error, Result};
use crate::allocator::api::statistics::Statistics;

/// Makes [`Buffer`]s on one stream, with methods named like those of cudarc's `CudaStream`. It dereferences to
/// that stream for the rest, such as `memcpy_htod`, `launch_builder` and `synchronize`.
///
/// It is a cheap handle: all the allocators of a device share one cache.
///
/// ```no_run
/// let gpu = vramtrace::Allocator::new(0)?;
/// let weights = gpu.owned_by("weights").clone_htod(&[0.5f32; 1024])?;
/// let scratch = gpu.alloc_zeros::<f32>(1 << 20)?;
/// assert!(gpu.statistics().live_bytes >= 4 << 20);
/// # Ok::<(), vramtrace::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Allocator {
    home: Arc<Home>,
    label: Option<Arc<str>>,
}

impl Allocator {
    /// Opens a device, and allocates on its default stream.
    ///
    /// Where cudarc would panic because the machine has no CUDA driver, this gives [`Error::NoDriver`].
    pub fn new(ordinal: usize) -> Result<Self> {
        backend::find_driver()?;
        let count = CudaContext::device_count()? as usize;
        if ordinal >= count {
            return Err(Error::NoDevice { ordinal, count });
        }
        Self::on(&CudaContext::new(ordinal)?.default_stream())
    }

    /// Allocates on a stream that the program already has.
    ///
    /// ```no_run
    /// let stream = vramtrace::cudarc::driver::CudaContext::new(0)?.new_stream()?;
    /// let gpu = vramtrace::Allocator::on(&stream)?;
    /// assert_eq!(gpu.clone_htod(&[1u8, 2])?.to_vec()?, [1, 2]);
    /// # Ok::<(), vramtrace::Error>(())
    /// ```
    pub fn on(stream: &Arc<CudaStream>) -> Result<Self> {
        backend::start_allocator()?;
        Ok(Self { home: Home::new(stream), label: None })
    }

    /// The same allocator, but its buffers are owned by `label` within the current [`scope`](crate::scope()).
    /// It replaces any earlier label.
    #[must_use]
    pub fn owned_by(&self, label: &str) -> Self {
        Self { home: self.home.clone(), label: Some(label.into()) }
    }

    /// The stream, for copies and launches.
    pub fn stream(&self) -> &Arc<CudaStream> {
        &self.home.stream
    }

    /// A buffer of `len` elements that hold whatever was there before.
    ///
    /// # Safety
    /// Each element must be written before it is read.
    #[inline]
    pub unsafe fn alloc<T: DeviceRepr>(&self, len: usize) -> Result<Buffer<T>> {
        Buffer::allocate(&self.home, len, self.label.as_deref())
    }

    /// A buffer with no elements.
    pub fn null<T>(&self) -> Result<Buffer<T>> {
        Buffer::allocate(&self.home, 0, None)
    }

    /// A buffer of `len` zeros.
    pub fn alloc_zeros<T: DeviceRepr + ValidAsZeroBits>(&self, len: usize) -> Result<Buffer<T>> {
        self.written(len, |buffer| self.memset_zeros(buffer))
    }

    /// A copy of host memory.
    pub fn clone_htod<T: DeviceRepr>(&self, source: &(impl HostSlice<T> + ?Sized)) -> Result<Buffer<T>> {
        self.written(source.len(), |buffer| self.memcpy_htod(source, buffer))
    }

    /// A copy of device memory.
    pub fn clone_dtod<T: DeviceRepr>(&self, source: &impl DevicePtr<T>) -> Result<Buffer<T>> {
        self.written(source.len(), |buffer| self.memcpy_dtod(source, buffer))
    }

    /// Copies device memory to the host, and waits for the copy.
    pub fn clone_dtoh<T: DeviceRepr>(&self, source: &impl DevicePtr<T>) -> Result<Vec<T>> {
        copy_to_host(self.stream(), source)
    }

    /// `len` zeros in cudarc's pinned host memory, for quick copies to the device. `len` must not be 0.
    ///
    /// It is not cached, and is recorded only under [`install!`](crate::install) or `vramtrace run`.
    pub fn alloc_pinned<T: DeviceRepr + ValidAsZeroBits>(&self, len: usize) -> Result<PinnedHostSlice<T>> {
        // cudarc panics on these sizes.
        if !len.checked_mul(size_of::<T>()).is_some_and(|bytes| (1..isize::MAX as usize).contains(&bytes)) {
            return Err(DriverError(CUresult::CUDA_ERROR_INVALID_VALUE).into());
        }
        // SAFETY: all `len` elements are written at once, with zeros, which are valid.
        unsafe {
            let mut pinned = self.context().alloc_pinned::<T>(len)?;
            pinned.as_mut_ptr()?.write_bytes(0, len);
            Ok(pinned)
        }
    }

    /// The figures of this device's cache. They are kept even when recording is off.
    pub fn statistics(&self) -> Statistics {
        backend::statistics(self.ordinal())
    }

    /// Starts the two peaks of [`statistics`](Self::statistics) again from the present figures.
    pub fn reset_peaks(&self) {
        backend::reset_peaks(self.ordinal())
    }

    /// Gives this device's cached memory back to the driver, waiting for work that still uses it. Returns
    /// the bytes given back.
    pub fn trim(&self) -> u64 {
        backend::trim(self.ordinal())
    }

    fn ordinal(&self) -> usize {
        self.context().ordinal()
    }

    fn written<T>(
        &self,
        len: usize,
        write: impl FnOnce(&mut Buffer<T>) -> Result<(), DriverError>,
    ) -> Result<Buffer<T>> {
        Buffer::written(&self.home, len, self.label.as_deref(), write)
    }
}

impl Deref for Allocator {
    type Target = Arc<CudaStream>;

    fn deref(&self) -> &Arc<CudaStream> {
        self.stream()
    }
}
