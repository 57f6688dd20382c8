//! A `CudaSlice` over a buffer's memory, for code that takes only cudarc's own types.
//!
//! The slice does not own the memory, so `&mut CudaSlice` is never given out: safe code could swap it for
//! another, and cudarc would then free our block.

use std::mem::transmute;
use std::ops::Range;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use cudarc::driver::{
    CudaEvent, CudaSlice, CudaStream, CudaView, CudaViewMut, DevicePtr, DevicePtrMut, DriverError, SyncOnDrop,
};

/// [`Loan::new`] for one element type. Views may have another, so the type is not part of a loan's.
pub type Lend = unsafe fn(&Arc<CudaStream>, u64, usize) -> Result<Loan, DriverError>;

/// Each `'static` here borrows from `slice`, and is shortened before it leaves this module.
pub struct Loan {
    slice: NonNull<()>,
    release: unsafe fn(NonNull<()>),
    bytes: CudaViewMut<'static, u8>,
    events: Option<Events<'static>>,
}

/// cudarc's events for the last read and the last write of a slice.
#[derive(Clone, Copy)]
pub struct Events<'a> {
    pub read: &'a CudaEvent,
    pub write: &'a CudaEvent,
}

// SAFETY: `slice` is a box of a `CudaSlice`, which is `Send` for every element type.
unsafe impl Send for Loan {}
// SAFETY: as above, for `Sync`.
unsafe impl Sync for Loan {}

/// cudarc's `upgrade_device_ptr`, with an error where that panics, as it does after a kernel's fault.
///
/// # Safety
/// `address` is a block of `len` elements, which the slice frees unless it is leaked.
pub unsafe fn upgrade<T>(
    stream: &Arc<CudaStream>,
    address: u64,
    len: usize,
) -> Result<CudaSlice<T>, DriverError> {
    if stream.context().is_event_tracking() {
        stream.context().new_event(None)?;
    }
    // SAFETY: the caller's promise.
    Ok(unsafe { stream.upgrade_device_ptr(address, len) })
}

impl Loan {
    /// # Safety
    /// `address` is a block of `len` elements that outlives the loan.
    pub unsafe fn new<T>(stream: &Arc<CudaStream>, address: u64, len: usize) -> Result<Self, DriverError> {
        unsafe fn release<T>(slice: NonNull<()>) {
            // SAFETY: it is the box that `new` leaked.
            unsafe { Box::from_raw(slice.cast::<CudaSlice<T>>().as_ptr()) }.leak();
        }

        // SAFETY: `release` leaks the slice, so it never frees the block. The box stays in place until then,
        // and what is borrowed from it is held by shared references alone.
        unsafe {
            let mut slice = NonNull::from(Box::leak(Box::new(upgrade::<T>(stream, address, len)?)));
            let whole = slice.as_mut().transmute_mut::<u8>(len * size_of::<T>()).expect("the same size");
            let bytes = transmute::<CudaViewMut<'_, u8>, CudaViewMut<'static, u8>>(whole);
            let read = event_of(bytes.device_ptr(stream).1);
            let write = event_of(ptr::read(&bytes).device_ptr_mut(stream).1);
            let events = read.zip(write).map(|(read, write)| Events { read: &*read, write: &*write });
            Ok(Self { slice: slice.cast(), release: release::<T>, bytes, events })
        }
    }

    /// `None` if cudarc's event tracking was off when the loan was made.
    pub fn events(&self) -> Option<Events<'_>> {
        self.events
    }

    /// # Safety
    /// `T` is the type that the loan was made with.
    pub unsafe fn slice<T>(&self) -> &CudaSlice<T> {
        // SAFETY: the caller's promise.
        unsafe { self.slice.cast().as_ref() }
    }

    /// The whole block, as a kernel's output.
    pub fn output(&mut self) -> &mut CudaViewMut<'static, u8> {
        &mut self.bytes
    }

    /// # Safety
    /// The range of bytes holds `len` elements.
    pub unsafe fn view<T>(&self, range: Range<usize>, len: usize) -> CudaView<'_, T> {
        // SAFETY: the caller's promise.
        unsafe { self.bytes.slice(range).transmute(len) }.expect("the elements fit")
    }

    /// # Safety
    /// As for [`view`](Self::view), and nothing else uses that range while the result lives.
    pub unsafe fn view_mut<T>(&self, range: Range<usize>, len: usize) -> CudaViewMut<'_, T> {
        // SAFETY: a `CudaViewMut` holds an address and shared references into the slice, and has no destructor.
        // So a copy of one, and what is cut from the copy, are good for as long as the slice is.
        unsafe {
            let mut whole = ptr::read(&self.bytes);
            let mut part = whole.slice_mut(range);
            transmute::<CudaViewMut<'_, T>, CudaViewMut<'_, T>>(part.transmute_mut(len).expect("they fit"))
        }
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        // SAFETY: the two were made together, and nothing uses the slice again.
        unsafe { (self.release)(self.slice) }
    }
}

/// The event that a guard would record. It then records nothing.
fn event_of(mut guard: SyncOnDrop<'_>) -> Option<*const CudaEvent> {
    match &mut guard {
        SyncOnDrop::Record(target) => target.take().map(|(event, _)| ptr::from_ref(event)),
        SyncOnDrop::Sync(_) => None,
    }
}
