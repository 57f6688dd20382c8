//! Parts of a buffer, and the traits through which cudarc uses buffers and their parts.

use std::fmt;
use std::sync::Arc;

use cudarc::driver::sys::CUdeviceptr;
use cudarc::driver::{
    CudaStream, CudaView, CudaViewMut, DevicePtr, DevicePtrMut, DeviceSlice, LaunchArgs, PushKernelArg,
    SyncOnDrop,
};

use super::Buffer;
use super::readers::Readers;

/// A part of a [`Buffer`], to read. cudarc takes it wherever it takes the whole.
pub struct View<'a, T> {
    pub(super) memory: CudaView<'a, T>,
    pub(super) readers: &'a Readers,
}

/// A part of a [`Buffer`], to write. cudarc takes it wherever it takes the whole, but a kernel only as `&mut`.
pub struct ViewMut<'a, T> {
    pub(super) memory: CudaViewMut<'a, T>,
    pub(super) readers: &'a mut Readers,
}

// Each macro takes a `*` for `Buffer`, whose memory is behind a `ManuallyDrop`.
macro_rules! readable {
    ($type:ty $(, $deref:tt)?) => {
        impl<T> DeviceSlice<T> for $type {
            fn len(&self) -> usize {
                self.memory.len()
            }

            fn stream(&self) -> &Arc<CudaStream> {
                self.memory.stream()
            }
        }

        impl<T> DevicePtr<T> for $type {
            fn device_ptr<'a>(&'a self, stream: &'a CudaStream) -> (CUdeviceptr, SyncOnDrop<'a>) {
                self.readers.read(&$($deref)? self.memory, stream)
            }
        }
    };
}

macro_rules! writable {
    ($type:ty $(, $deref:tt)?) => {
        impl<T> DevicePtrMut<T> for $type {
            fn device_ptr_mut<'a>(&'a mut self, stream: &'a CudaStream) -> (CUdeviceptr, SyncOnDrop<'a>) {
                self.readers.write(&mut $($deref)? self.memory, stream)
            }
        }

        // SAFETY: the argument is pushed by cudarc's own implementation for the memory inside.
        unsafe impl<'a, 'b: 'a, T> PushKernelArg<&'b mut $type> for LaunchArgs<'a> {
            fn arg(&mut self, written: &'b mut $type) -> &mut Self {
                written.readers.before_kernel_write(&mut $($deref)? written.memory);
                self.arg(&mut $($deref)? written.memory)
            }
        }
    };
}

macro_rules! kernel_input {
    ($type:ty $(, $deref:tt)?) => {
        // SAFETY: the argument is pushed by cudarc's own implementation for the memory inside.
        unsafe impl<'a, 'b: 'a, T> PushKernelArg<&'b $type> for LaunchArgs<'a> {
            fn arg(&mut self, read: &'b $type) -> &mut Self {
                read.readers.before_kernel_read(&$($deref)? read.memory);
                self.arg(&$($deref)? read.memory)
            }
        }
    };
}

readable!(Buffer<T>, *);
readable!(View<'_, T>);
readable!(ViewMut<'_, T>);
writable!(Buffer<T>, *);
writable!(ViewMut<'_, T>);
kernel_input!(Buffer<T>, *);
kernel_input!(View<'_, T>);

impl<T> fmt::Debug for View<'_, T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("View").field("len", &self.len()).finish()
    }
}

impl<T> fmt::Debug for ViewMut<'_, T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("ViewMut").field("len", &self.len()).finish()
    }
}
