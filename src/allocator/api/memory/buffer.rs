//! Typed device memory from the cache.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, RangeBounds};
use std::sync::Arc;

use cudarc::driver::sys::CUdeviceptr;
use cudarc::driver::{
    CudaContext, CudaSlice, CudaStream, DevicePtr, DevicePtrMut, DeviceRepr, DeviceSlice, DriverError,
    LaunchArgs, PushKernelArg, SyncOnDrop,
};

use super::block::{Access, Block};
use super::home::Home;
use super::loan;
use super::view::{CANNOT_LEND, OUT_OF_BOUNDS, Part, View, ViewMut, copy_to_host, slicing};
use crate::allocator::api::error::{Error, Result};
use crate::allocator::api::{backend, owners};

/// Device memory that goes back to the cache when it is dropped. An [`Allocator`](super::Allocator) makes it.
///
/// It has the methods of cudarc's `CudaSlice`, and goes wherever cudarc takes a `DevicePtr`, a `DevicePtrMut` or
/// a kernel argument: copies, memsets, launches and cuBLAS.
///
/// # Streams
///
/// It may be used on any streams and dropped on any thread. A read waits for the last write, and a write or
/// the next tenant of the memory waits for all earlier use. The device waits, not the host. It has no event
/// until a second stream uses it. cudarc's unsafe `disable_event_tracking` leaves the order to the program.
///
/// A launch is unsafe, and has two duties here. Pass a buffer that the kernel writes as `&mut`. And of two
/// launches that use one buffer on different streams, launch the first before passing it to the second.
///
/// ```no_run
/// let gpu = vramtrace::Allocator::new(0)?;
/// let source = gpu.clone_htod(&[1u32, 2, 3, 4])?;
/// let mut target = gpu.alloc_zeros::<u32>(2)?;
/// let side = gpu.fork()?;
/// side.memcpy_dtod(&source.slice(2..), &mut target)?;
/// drop(source); // its memory is not reused until the copy is done
/// assert_eq!(target.to_vec()?, [3, 4]);
/// # Ok::<(), vramtrace::Error>(())
/// ```
///
/// # As a `CudaSlice`
///
/// A `&Buffer<T>` serves as a `&CudaSlice<T>`. That gives it events, and panics if the driver cannot make them,
/// as after a kernel's fault. The uses of one such reference are ordered as cudarc orders a slice's. `From`
/// converts in both directions.
pub struct Buffer<T> {
    block: Block,
    source: Source,
    elements: PhantomData<fn() -> T>,
}

/// Who takes the memory back.
#[derive(Clone, Copy)]
enum Source {
    Cache,
    Cudarc,
    /// The memory now belongs to a `CudaSlice`.
    Nobody,
}

impl<T> Buffer<T> {
    /// Its elements hold whatever was there before.
    #[inline]
    pub(super) fn allocate(home: &Arc<Home>, len: usize, label: Option<&str>) -> Result<Self> {
        let too_large = || Error::OutOfMemory { ordinal: home.context().ordinal(), bytes: u64::MAX };
        let bytes = len.checked_mul(size_of::<T>()).ok_or_else(too_large)? as u64;
        let address = backend::allocate(&home.stream, bytes, owners::within_scope(label))?;
        // SAFETY: the backend has just allocated `len` elements there on this stream, and only `drop` frees them.
        let block = unsafe { Block::new::<T>(home.clone(), address, len) };
        let buffer = Self { block, source: Source::Cache, elements: PhantomData };
        buffer.block.after_allocation()?;
        Ok(buffer)
    }

    /// A new buffer that `write` has filled.
    pub(super) fn written(
        home: &Arc<Home>,
        len: usize,
        label: Option<&str>,
        write: impl FnOnce(&mut Self) -> Result<(), DriverError>,
    ) -> Result<Self> {
        let mut buffer = Self::allocate(home, len, label)?;
        if buffer.num_bytes() > 0 {
            write(&mut buffer)?;
        }
        Ok(buffer)
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.block.len
    }

    /// Whether it has no elements.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The size of its elements together.
    pub fn num_bytes(&self) -> usize {
        self.len() * size_of::<T>()
    }

    /// The stream that it was allocated on, and will be freed on.
    pub fn stream(&self) -> &Arc<CudaStream> {
        &self.block.home.stream
    }

    /// The context of its stream.
    pub fn context(&self) -> &Arc<CudaContext> {
        self.block.home.context()
    }

    /// The number of its device.
    pub fn ordinal(&self) -> usize {
        self.context().ordinal()
    }

    /// All of it, to read.
    pub fn as_view(&self) -> View<'_, T> {
        Part::whole(&self.block).to_view()
    }

    /// All of it, to write.
    pub fn as_view_mut(&mut self) -> ViewMut<'_, T> {
        self.part_mut().into_view_mut()
    }

    fn part_mut(&mut self) -> Part<'_> {
        self.block.reclaim();
        Part::whole(&self.block)
    }

    slicing!();

    /// Gives it a new owner, which reports name as its holder from now on. The line that allocated it stays.
    ///
    /// `owner` is a whole path: the current scope is not put in front. So this is also how a result leaves
    /// a scope that [must release](crate::Scope::close) the rest.
    pub fn hand_over(&self, owner: &str) {
        backend::hand_over(self.block.address, owners::named(owner))
    }
}

impl<T: DeviceRepr> Buffer<T> {
    /// Copies it to the host, and waits for the copy.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        copy_to_host(self.stream(), self)
    }

    /// A copy on the same stream, owned by the current scope.
    pub fn try_clone(&self) -> Result<Self> {
        Self::written(&self.block.home, self.len(), None, |copy| self.stream().memcpy_dtod(self, copy))
    }

    /// Turns it into cudarc's own type.
    ///
    /// Under [`install!`](crate::install) or `vramtrace run` the slice takes over the memory. Otherwise cudarc
    /// could not give it back to the cache, so the slice is a copy, which vramtrace does not see.
    pub fn into_cuda_slice(mut self) -> Result<CudaSlice<T>> {
        let stream = self.stream().clone();
        if self.num_bytes() == 0 {
            // SAFETY: it has no bytes to read, and freeing a null address does nothing.
            return Ok(unsafe { loan::upgrade(&stream, 0, self.len()) }?);
        }
        if !backend::has_hooks() {
            return Ok(stream.clone_dtod(&self)?);
        }
        self.block.return_home()?;
        // SAFETY: the hooks bring the slice's free to whoever allocated the block, and we give up ours.
        let mut slice = unsafe { loan::upgrade(&stream, self.block.address, self.len()) }?;
        self.source = Source::Nobody;
        // Other streams must wait for what this one has done with it.
        drop(slice.device_ptr_mut(&stream));
        Ok(slice)
    }
}

impl<T> Drop for Buffer<T> {
    #[inline]
    fn drop(&mut self) {
        // A block that may still be in use is never reused.
        let freed = self.block.return_home().and_then(|()| match self.source {
            Source::Cache => backend::free(self.stream(), self.block.address),
            Source::Cudarc => backend::free_adopted(self.stream(), self.block.address),
            Source::Nobody => Ok(()),
        });
        self.context().record_err(freed);
    }
}

/// As [`Buffer::try_clone`], but it panics on an error, as a `CudaSlice` does.
impl<T: DeviceRepr> Clone for Buffer<T> {
    fn clone(&self) -> Self {
        self.try_clone().expect("the buffer could not be copied")
    }
}

/// Takes over the slice's memory, with no copy. It goes back to where cudarc got it.
impl<T> From<CudaSlice<T>> for Buffer<T> {
    fn from(slice: CudaSlice<T>) -> Self {
        let (home, len, bytes) = (Home::new(slice.stream()), slice.len(), slice.num_bytes());
        // An error that cudarc is keeping would stop `leak` from waiting for the slice's last uses.
        let earlier = home.context().check_err();
        let address = slice.leak();
        backend::adopt(&home.stream, address, bytes as u64);
        // SAFETY: the slice has given up the block, and has made its stream wait for every other.
        let block = unsafe { Block::new::<T>(home, address, len) };
        block.home.context().record_err(earlier.and(block.after_allocation()));
        Self { block, source: Source::Cudarc, elements: PhantomData }
    }
}

/// As [`Buffer::into_cuda_slice`], but it panics on an error.
impl<T: DeviceRepr> From<Buffer<T>> for CudaSlice<T> {
    fn from(buffer: Buffer<T>) -> Self {
        buffer.into_cuda_slice().expect("the buffer could not become a cudarc slice")
    }
}

impl<T: DeviceRepr> TryFrom<Buffer<T>> for Vec<T> {
    type Error = Error;

    fn try_from(buffer: Buffer<T>) -> Result<Self> {
        buffer.to_vec()
    }
}

impl<T> Deref for Buffer<T> {
    type Target = CudaSlice<T>;

    fn deref(&self) -> &CudaSlice<T> {
        // SAFETY: the block was made with this element type.
        unsafe { self.block.lend(Access::Read).expect(CANNOT_LEND).slice() }
    }
}

impl<T> DeviceSlice<T> for Buffer<T> {
    fn len(&self) -> usize {
        self.block.len
    }

    fn stream(&self) -> &Arc<CudaStream> {
        &self.block.home.stream
    }
}

impl<T> DevicePtr<T> for Buffer<T> {
    fn device_ptr<'a>(&'a self, stream: &'a CudaStream) -> (CUdeviceptr, SyncOnDrop<'a>) {
        (self.block.address, self.block.access(stream, Access::Read))
    }
}

impl<T> DevicePtrMut<T> for Buffer<T> {
    fn device_ptr_mut<'a>(&'a mut self, stream: &'a CudaStream) -> (CUdeviceptr, SyncOnDrop<'a>) {
        self.block.reclaim();
        (self.block.address, self.block.access(stream, Access::Write))
    }
}

// SAFETY: the argument is a device address, which cudarc's own implementations push.
unsafe impl<'a, 'b: 'a, T> PushKernelArg<&'b Buffer<T>> for LaunchArgs<'a> {
    fn arg(&mut self, read: &'b Buffer<T>) -> &mut Self {
        match read.block.for_launch(self, Access::Read) {
            // SAFETY: the block was made with this element type.
            Some(loan) => self.arg(unsafe { loan.slice::<T>() }),
            None => self.arg(&read.block.address),
        }
    }
}

// SAFETY: as above.
unsafe impl<'a, 'b: 'a, T> PushKernelArg<&'b mut Buffer<T>> for LaunchArgs<'a> {
    fn arg(&mut self, written: &'b mut Buffer<T>) -> &mut Self {
        let block = &mut written.block;
        block.reclaim();
        match block.for_launch(self, Access::Write) {
            Some(_) => self.arg(block.loan_mut().expect("it has just been lent").output()),
            None => self.arg(&block.address),
        }
    }
}

impl<T> fmt::Debug for Buffer<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Buffer")
            .field("device", &self.ordinal())
            .field("address", &format_args!("{:#x}", self.block.address))
            .field("len", &self.len())
            .finish()
    }
}
