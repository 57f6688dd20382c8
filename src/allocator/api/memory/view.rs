//! Parts of a buffer.

use std::fmt;
use std::ops::{Bound, Deref, DerefMut, Range, RangeBounds};
use std::sync::{Arc, OnceLock};

use cudarc::driver::sys::CUdeviceptr;
use cudarc::driver::{
    CudaStream, CudaView, CudaViewMut, DevicePtr, DevicePtrMut, DeviceRepr, DeviceSlice, LaunchArgs,
    PushKernelArg, SyncOnDrop,
};

use super::block::{Access, Block};
use super::loan::Loan;
use crate::allocator::api::error::Result;

pub(super) const OUT_OF_BOUNDS: &str = "the range is out of the buffer's bounds";
pub(super) const CANNOT_LEND: &str = "the driver could not make the events of a cudarc slice";

/// Some elements of a block.
#[derive(Clone, Copy)]
pub(super) struct Part<'a> {
    block: &'a Block,
    address: u64,
    len: usize,
}

impl<'a> Part<'a> {
    pub fn whole(block: &'a Block) -> Self {
        Self { block, address: block.address, len: block.len }
    }

    pub fn slice<T>(self, range: impl RangeBounds<usize>) -> Option<Self> {
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&start) => start.checked_add(1)?,
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&end) => end.checked_add(1)?,
            Bound::Excluded(&end) => end,
            Bound::Unbounded => self.len,
        };
        let len = end.checked_sub(start).filter(|_| end <= self.len)?;
        Some(Self { address: self.address + (start * size_of::<T>()) as u64, len, ..self })
    }

    pub fn transmute<T, S>(self, len: usize) -> Option<Self> {
        (len.checked_mul(size_of::<S>())? <= self.len * size_of::<T>()).then_some(Self { len, ..self })
    }

    fn halves<T>(self, mid: usize) -> Option<(Self, Self)> {
        self.slice::<T>(..mid).zip(self.slice::<T>(mid..))
    }

    #[track_caller]
    fn chunks<T>(self, size: usize) -> impl Iterator<Item = Self> {
        assert!(size > 0 && self.len.is_multiple_of(size), "the chunks must divide the view exactly");
        (0..self.len).step_by(size).filter_map(move |start| self.slice::<T>(start..start + size))
    }

    pub fn to_view<T>(self) -> View<'a, T> {
        View { part: self, lent: OnceLock::new() }
    }

    /// The caller has borrowed these elements mutably.
    pub fn into_view_mut<T>(self) -> ViewMut<'a, T> {
        ViewMut { part: self, lent: OnceLock::new() }
    }

    /// As for [`into_view_mut`](Self::into_view_mut).
    pub fn split_mut<T>(self, mid: usize) -> Option<(ViewMut<'a, T>, ViewMut<'a, T>)> {
        self.block.split();
        self.halves::<T>(mid).map(|(first, second)| (first.into_view_mut(), second.into_view_mut()))
    }

    fn bytes<T>(self) -> Range<usize> {
        let start = (self.address - self.block.address) as usize;
        start..start + self.len * size_of::<T>()
    }
}

/// A part of a [`Buffer`](super::Buffer), to read. It has the methods of cudarc's `CudaView`, and a reference to
/// it serves as a `&CudaView`, as a buffer's [serves as a `&CudaSlice`](super::Buffer#as-a-cudaslice).
pub struct View<'a, T> {
    part: Part<'a>,
    lent: OnceLock<CudaView<'a, T>>,
}

/// A part of a [`Buffer`](super::Buffer), to write. It has the methods of cudarc's `CudaViewMut`, and a
/// reference to it serves as a `&mut CudaViewMut`.
pub struct ViewMut<'a, T> {
    part: Part<'a>,
    lent: OnceLock<CudaViewMut<'a, T>>,
}

impl<'a, T> View<'a, T> {
    /// A part of it. Panics if the range is out of bounds.
    #[track_caller]
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Self {
        self.try_slice(range).expect(OUT_OF_BOUNDS)
    }

    /// A part of it, unless the range is out of bounds.
    pub fn try_slice(&self, range: impl RangeBounds<usize>) -> Option<Self> {
        self.part.slice::<T>(range).map(Part::to_view)
    }

    /// The elements before `mid`, and the rest. Panics if `mid` is past the end.
    #[track_caller]
    pub fn split_at(&self, mid: usize) -> (Self, Self) {
        self.try_split_at(mid).expect(OUT_OF_BOUNDS)
    }

    /// The elements before `mid`, and the rest, unless `mid` is past the end.
    pub fn try_split_at(&self, mid: usize) -> Option<(Self, Self)> {
        self.part.halves::<T>(mid).map(|(first, second)| (first.to_view(), second.to_view()))
    }

    /// Its parts of `size` elements. Panics if some elements would be left over.
    #[track_caller]
    pub fn chunks_exact(&self, size: usize) -> impl Iterator<Item = Self> + use<'a, T> {
        self.part.chunks::<T>(size).map(Part::to_view)
    }

    /// Its first bytes as `len` elements of another type, if they fit.
    ///
    /// # Safety
    /// The bytes must be valid and aligned as values of `S`.
    pub unsafe fn transmute<S>(&self, len: usize) -> Option<View<'a, S>> {
        self.part.transmute::<T, S>(len).map(Part::to_view)
    }

    fn lent(&self, loan: &'a Loan) -> &CudaView<'a, T> {
        // SAFETY: the range is that of these elements.
        self.lent.get_or_init(|| unsafe { loan.view(self.part.bytes::<T>(), self.part.len) })
    }
}

/// The methods that a buffer and a mutable view share. Each has `as_view` and `part_mut`.
macro_rules! slicing {
    () => {
        /// A part of it, to read. Panics if the range is out of bounds.
        #[track_caller]
        pub fn slice(&self, range: impl RangeBounds<usize>) -> View<'_, T> {
            self.as_view().slice(range)
        }

        /// A part of it to read, unless the range is out of bounds.
        pub fn try_slice(&self, range: impl RangeBounds<usize>) -> Option<View<'_, T>> {
            self.as_view().try_slice(range)
        }

        /// A part of it, to write. Panics if the range is out of bounds.
        ///
        /// ```no_run
        /// # let gpu = vramtrace::Allocator::new(0)?;
        /// let mut buffer = gpu.alloc_zeros::<u8>(3)?;
        /// gpu.memcpy_htod(&[7u8, 8], &mut buffer.slice_mut(1..))?;
        /// assert_eq!(buffer.to_vec()?, [0, 7, 8]);
        /// # Ok::<(), vramtrace::Error>(())
        /// ```
        #[track_caller]
        pub fn slice_mut(&mut self, range: impl RangeBounds<usize>) -> ViewMut<'_, T> {
            self.try_slice_mut(range).expect(OUT_OF_BOUNDS)
        }

        /// A part of it to write, unless the range is out of bounds.
        pub fn try_slice_mut(&mut self, range: impl RangeBounds<usize>) -> Option<ViewMut<'_, T>> {
            self.part_mut().slice::<T>(range).map(Part::into_view_mut)
        }

        /// The elements before `mid`, and the rest. Panics if `mid` is past the end.
        #[track_caller]
        pub fn split_at(&self, mid: usize) -> (View<'_, T>, View<'_, T>) {
            self.as_view().split_at(mid)
        }

        /// The elements before `mid`, and the rest, unless `mid` is past the end.
        pub fn try_split_at(&self, mid: usize) -> Option<(View<'_, T>, View<'_, T>)> {
            self.as_view().try_split_at(mid)
        }

        /// The elements before `mid`, and the rest, to write. Panics if `mid` is past the end.
        #[track_caller]
        pub fn split_at_mut(&mut self, mid: usize) -> (ViewMut<'_, T>, ViewMut<'_, T>) {
            self.try_split_at_mut(mid).expect(OUT_OF_BOUNDS)
        }

        /// The elements before `mid`, and the rest, to write, unless `mid` is past the end.
        pub fn try_split_at_mut(&mut self, mid: usize) -> Option<(ViewMut<'_, T>, ViewMut<'_, T>)> {
            self.part_mut().split_mut(mid)
        }

        /// Its first bytes as `len` elements of another type, if they fit.
        ///
        /// # Safety
        /// The bytes must be valid and aligned as values of `S`.
        pub unsafe fn transmute<S>(&self, len: usize) -> Option<View<'_, S>> {
            // SAFETY: the caller's promise.
            unsafe { self.as_view().transmute(len) }
        }

        /// Its first bytes as `len` elements of another type to write, if they fit.
        ///
        /// # Safety
        /// As for [`transmute`](Self::transmute), and what is written must be valid as values of `T`.
        pub unsafe fn transmute_mut<S>(&mut self, len: usize) -> Option<ViewMut<'_, S>> {
            self.part_mut().transmute::<T, S>(len).map(Part::into_view_mut)
        }
    };
}
pub(super) use slicing;

impl<'a, T> ViewMut<'a, T> {
    /// The same elements, to read.
    pub fn as_view(&self) -> View<'_, T> {
        self.part.to_view()
    }

    /// The same elements, to read for as long as the buffer is borrowed.
    pub fn into_view(self) -> View<'a, T> {
        self.part.to_view()
    }

    fn part_mut(&mut self) -> Part<'_> {
        self.part
    }

    slicing!();

    /// Its parts of `size` elements, to write. Panics if some elements would be left over.
    #[track_caller]
    pub fn chunks_exact_mut(self, size: usize) -> impl Iterator<Item = Self> {
        self.part.block.split();
        self.part.chunks::<T>(size).map(Part::into_view_mut)
    }

    fn lent(&self, loan: &'a Loan) -> &CudaViewMut<'a, T> {
        // SAFETY: the range is that of these elements, which this view has borrowed mutably.
        self.lent.get_or_init(|| unsafe { loan.view_mut(self.part.bytes::<T>(), self.part.len) })
    }

    fn lent_mut(&mut self, loan: &'a Loan) -> &mut CudaViewMut<'a, T> {
        // An earlier borrower may have swapped it for a view of other memory.
        self.lent.take();
        self.lent(loan);
        self.lent.get_mut().expect("it has just been set")
    }
}

/// Copies device memory to the host, and waits for the copy.
pub(super) fn copy_to_host<T: DeviceRepr>(
    stream: &Arc<CudaStream>,
    source: &impl DevicePtr<T>,
) -> Result<Vec<T>> {
    let values = stream.clone_dtoh(source)?;
    stream.synchronize()?;
    Ok(values)
}

macro_rules! readable {
    ($view:ident, $lent:ident) => {
        impl<T> $view<'_, T> {
            /// The number of elements.
            pub fn len(&self) -> usize {
                self.part.len
            }

            /// Whether it has no elements.
            pub fn is_empty(&self) -> bool {
                self.part.len == 0
            }

            /// The size of its elements together.
            pub fn num_bytes(&self) -> usize {
                self.part.len * size_of::<T>()
            }

            /// Copies it to the host, and waits for the copy.
            pub fn to_vec(&self) -> Result<Vec<T>>
            where
                T: DeviceRepr,
            {
                copy_to_host(self.stream(), self)
            }
        }

        impl<T> DeviceSlice<T> for $view<'_, T> {
            fn len(&self) -> usize {
                self.part.len
            }

            fn stream(&self) -> &Arc<CudaStream> {
                &self.part.block.home.stream
            }
        }

        impl<T> DevicePtr<T> for $view<'_, T> {
            fn device_ptr<'a>(&'a self, stream: &'a CudaStream) -> (CUdeviceptr, SyncOnDrop<'a>) {
                (self.part.address, self.part.block.access(stream, Access::Read))
            }
        }

        impl<'a, T> Deref for $view<'a, T> {
            type Target = $lent<'a, T>;

            fn deref(&self) -> &Self::Target {
                self.lent(self.part.block.lend(Access::Read).expect(CANNOT_LEND))
            }
        }

        impl<T> fmt::Debug for $view<'_, T> {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.debug_struct(stringify!($view)).field("len", &self.len()).finish()
            }
        }
    };
}

readable!(View, CudaView);
readable!(ViewMut, CudaViewMut);

impl<T> Clone for View<'_, T> {
    fn clone(&self) -> Self {
        self.part.to_view()
    }
}

impl<T> DevicePtrMut<T> for ViewMut<'_, T> {
    fn device_ptr_mut<'a>(&'a mut self, stream: &'a CudaStream) -> (CUdeviceptr, SyncOnDrop<'a>) {
        (self.part.address, self.part.block.access(stream, Access::Write))
    }
}

impl<T> DerefMut for ViewMut<'_, T> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        self.lent_mut(self.part.block.lend(Access::Write).expect(CANNOT_LEND))
    }
}

// SAFETY: the argument is a device address, which cudarc's own implementations push.
unsafe impl<'a, 'b: 'a, 'c: 'b, T> PushKernelArg<&'b View<'c, T>> for LaunchArgs<'a> {
    fn arg(&mut self, read: &'b View<'c, T>) -> &mut Self {
        match read.part.block.for_launch(self, Access::Read) {
            Some(loan) => self.arg(read.lent(loan)),
            None => self.arg(&read.part.address),
        }
    }
}

// SAFETY: as above.
unsafe impl<'a, 'b: 'a, 'c: 'b, T> PushKernelArg<&'b mut ViewMut<'c, T>> for LaunchArgs<'a> {
    fn arg(&mut self, written: &'b mut ViewMut<'c, T>) -> &mut Self {
        match written.part.block.for_launch(self, Access::Write) {
            Some(loan) => self.arg(written.lent_mut(loan)),
            None => self.arg(&written.part.address),
        }
    }
}
