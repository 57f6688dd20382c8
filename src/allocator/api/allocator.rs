//! The handle that makes buffers.

use std::sync::Arc;

use cudarc::driver::{CudaContext, CudaStream, DevicePtr, DeviceRepr, HostSlice, ValidAsZeroBits};
use serde::{Deserialize, Serialize};

use super::backend;
use super::{Buffer, Error, Result, scope};

/// Makes [`Buffer`]s on one stream. Its methods are named like those of cudarc's `CudaStream`.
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
    stream: Arc<CudaStream>,
    /// cudarc orders streams by events only while its context has a stream that was created. Without this
    /// idle one it would miss per-thread streams, and the pending work of the last stream to be dropped.
    keeper: Arc<CudaStream>,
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

    /// Allocates on a stream that the program already has. This may wait for the device, so keep the result.
    ///
    /// ```no_run
    /// let stream = vramtrace::cudarc::driver::CudaContext::new(0)?.new_stream()?;
    /// let gpu = vramtrace::Allocator::on(&stream)?;
    /// assert_eq!(gpu.clone_htod(&[1u8, 2])?.to_vec()?, [1, 2]);
    /// # Ok::<(), vramtrace::Error>(())
    /// ```
    pub fn on(stream: &Arc<CudaStream>) -> Result<Self> {
        backend::find_driver()?;
        Ok(Self { stream: stream.clone(), keeper: stream.context().new_stream()?, label: None })
    }

    /// The same allocator, but its buffers are owned by `label` within the current [`scope`](crate::scope()).
    /// It replaces any earlier label.
    #[must_use]
    pub fn owned_by(&self, label: &str) -> Self {
        Self { stream: self.stream.clone(), keeper: self.keeper.clone(), label: Some(label.into()) }
    }

    /// The stream, for copies and launches.
    pub fn stream(&self) -> &Arc<CudaStream> {
        &self.stream
    }

    /// A buffer of `len` elements that hold whatever was there before.
    ///
    /// # Safety
    /// Each element must be written before it is read.
    pub unsafe fn alloc<T: DeviceRepr>(&self, len: usize) -> Result<Buffer<T>> {
        let mut buffer = self.unordered(len)?;
        buffer.order_after_allocation();
        Ok(buffer)
    }

    /// A buffer of `len` zeros.
    pub fn alloc_zeros<T: DeviceRepr + ValidAsZeroBits>(&self, len: usize) -> Result<Buffer<T>> {
        self.written(len, |buffer| self.stream.memset_zeros(buffer))
    }

    /// A copy of host memory.
    pub fn clone_htod<T: DeviceRepr>(&self, source: &(impl HostSlice<T> + ?Sized)) -> Result<Buffer<T>> {
        self.written(source.len(), |buffer| self.stream.memcpy_htod(source, buffer))
    }

    /// A copy of device memory.
    pub fn clone_dtod<T: DeviceRepr>(&self, source: &impl DevicePtr<T>) -> Result<Buffer<T>> {
        self.written(source.len(), |buffer| self.stream.memcpy_dtod(source, buffer))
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
        self.stream.context().ordinal()
    }

    fn written<T>(
        &self,
        len: usize,
        write: impl FnOnce(&mut Buffer<T>) -> Result<(), cudarc::driver::DriverError>,
    ) -> Result<Buffer<T>> {
        let mut buffer = self.unordered(len)?;
        if len > 0 && size_of::<T>() > 0 {
            write(&mut buffer)?;
        }
        Ok(buffer)
    }

    /// Earlier work on our stream may still be using the block. The caller must write it on that stream
    /// first, which is what other streams then wait for.
    fn unordered<T>(&self, len: usize) -> Result<Buffer<T>> {
        let ordinal = self.ordinal();
        let bytes =
            len.checked_mul(size_of::<T>()).ok_or(Error::OutOfMemory { ordinal, bytes: u64::MAX })? as u64;
        let context = self.stream.context();
        if context.is_event_tracking() {
            // cudarc panics if it cannot make a slice's events, as after a kernel's fault. Find out first.
            context.new_event(None)?;
        }
        let address = backend::allocate(&self.stream, bytes, scope::owner_within(self.label.as_deref()))?;
        // SAFETY: the backend has just allocated `len` elements there, on this stream.
        Ok(unsafe { Buffer::adopt(&self.stream, self.keeper.clone(), address, len) })
    }
}

/// The figures of one device's cache. A block counts as its size rounded up to 512 bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Statistics {
    /// In blocks that have not been freed.
    pub live_bytes: u64,
    /// The most that was live at once.
    pub peak_live_bytes: u64,
    /// Taken from the driver: live or cached.
    pub reserved_bytes: u64,
    /// The most that was reserved at once.
    pub peak_reserved_bytes: u64,
    /// How many times the cache has taken memory from the driver. It stops rising once a loop is warm.
    pub driver_allocations: u64,
    /// How many times it has given memory back.
    pub driver_releases: u64,
}
