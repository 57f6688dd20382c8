//! Typed device memory from the cache.

use std::fmt;
use std::mem::ManuallyDrop;
use std::ops::RangeBounds;
use std::sync::Arc;

use cudarc::driver::{CudaSlice, CudaStream, DevicePtrMut, DeviceRepr};

use super::backend;
use super::readers::Readers;
use super::{Result, View, ViewMut, scope};

/// Device memory that goes back to the cache when it is dropped. An [`Allocator`](super::Allocator) makes it.
///
/// It goes wherever cudarc takes a `DevicePtr`, a `DevicePtrMut` or a kernel argument: copies, memsets,
/// launches and cuBLAS.
///
/// It may be used on any streams and dropped on any thread. A read waits for the last write, and a write or
/// the next tenant of the memory waits for all earlier use. The device waits, not the host. cudarc's unsafe
/// `disable_event_tracking` turns all of that off, and leaves the order to the program.
///
/// A launch is unsafe, and has two duties here. Pass a buffer that the kernel writes as `&mut`. And of two
/// launches that read one buffer on different streams, launch the first before passing it to the second.
///
/// ```no_run
/// let gpu = vramtrace::Allocator::new(0)?;
/// let source = gpu.clone_htod(&[1u32, 2, 3, 4])?;
/// let mut target = gpu.alloc_zeros::<u32>(2)?;
/// let side = gpu.stream().fork()?;
/// side.memcpy_dtod(&source.slice(2..), &mut target)?;
/// drop(source); // its memory is not reused until the copy is done
/// assert_eq!(target.to_vec()?, [3, 4]);
/// # Ok::<(), vramtrace::Error>(())
/// ```
pub struct Buffer<T> {
    /// Never lent out: safe code could swap it for another, and cudarc would then free our block.
    pub(super) memory: ManuallyDrop<CudaSlice<T>>,
    pub(super) readers: Readers,
    address: u64,
    /// See `Allocator::keeper`.
    _keeper: Arc<CudaStream>,
}

impl<T> Buffer<T> {
    /// # Safety
    /// `address` must be the backend's new block of `len` elements on `stream`, with no other owner.
    pub(super) unsafe fn adopt(
        stream: &Arc<CudaStream>,
        keeper: Arc<CudaStream>,
        address: u64,
        len: usize,
    ) -> Self {
        // SAFETY: the caller vouches for the block, and `drop` takes it back before cudarc could free it.
        let memory = ManuallyDrop::new(unsafe { stream.upgrade_device_ptr(address, len) });
        Self { memory, readers: Readers::default(), address, _keeper: keeper }
    }

    /// Counts the allocation as a write, so that another stream waits for the block's previous tenant.
    pub(super) fn order_after_allocation(&mut self) {
        let stream = self.stream().clone();
        drop(self.memory.device_ptr_mut(&stream));
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.memory.len()
    }

    /// Whether it has no elements.
    pub fn is_empty(&self) -> bool {
        self.memory.is_empty()
    }

    /// The stream that it was allocated on, and will be freed on.
    pub fn stream(&self) -> &Arc<CudaStream> {
        self.memory.stream()
    }

    /// A part of it, to read.
    ///
    /// # Panics
    /// If the range is out of bounds.
    pub fn slice(&self, range: impl RangeBounds<usize>) -> View<'_, T> {
        View { memory: self.memory.slice(range), readers: &self.readers }
    }

    /// A part of it, to write.
    ///
    /// ```no_run
    /// # let gpu = vramtrace::Allocator::new(0)?;
    /// let mut buffer = gpu.alloc_zeros::<u8>(3)?;
    /// gpu.stream().memcpy_htod(&[7u8, 8], &mut buffer.slice_mut(1..))?;
    /// assert_eq!(buffer.to_vec()?, [0, 7, 8]);
    /// # Ok::<(), vramtrace::Error>(())
    /// ```
    ///
    /// # Panics
    /// If the range is out of bounds.
    pub fn slice_mut(&mut self, range: impl RangeBounds<usize>) -> ViewMut<'_, T> {
        ViewMut { memory: self.memory.slice_mut(range), readers: &mut self.readers }
    }

    /// Gives it a new owner, which reports name as its holder from now on. The line that allocated it stays.
    ///
    /// `owner` is a whole path: the current scope is not put in front. So this is also how a result leaves
    /// a scope that [must release](super::Scope::close) the rest.
    pub fn hand_over(&self, owner: &str) {
        backend::hand_over(self.address, scope::owner_named(owner))
    }
}

impl<T: DeviceRepr> Buffer<T> {
    /// Copies it to the host, and waits for the copy.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        let values = self.stream().clone_dtoh(self)?;
        self.stream().synchronize()?;
        Ok(values)
    }
}

impl<T> Drop for Buffer<T> {
    fn drop(&mut self) {
        let stream = self.stream().clone();
        let context = stream.context();
        // cudarc keeps an error from a drop for its next call, which then does nothing: that must not be
        // one of these waits. The error is put back afterwards.
        let earlier = context.check_err();
        let read = if context.is_event_tracking() { self.readers.hold_back(&stream) } else { Ok(()) };
        // SAFETY: nothing uses the field again.
        unsafe { ManuallyDrop::take(&mut self.memory) }.leak();
        let ordered = read.and(context.check_err()).or_else(|_| context.synchronize());
        // A block that may still be in use is never reused.
        let freed = ordered.and_then(|()| backend::free(&stream, self.address));
        self.readers = Readers::default();
        context.record_err(earlier.and(freed));
    }
}

impl<T> fmt::Debug for Buffer<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Buffer")
            .field("device", &self.memory.ordinal())
            .field("address", &format_args!("{:#x}", self.address))
            .field("len", &self.len())
            .finish()
    }
}
