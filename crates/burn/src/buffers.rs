//! Tells a new buffer of cubecl's by what it does on the heap.
//!
//! Its handle is an `Arc` of a descriptor and then an `Arc<()>`, and it is returned in a `Vec<MemoryLayout>`. When
//! that vector is freed, its bytes still have both addresses, and the buffer's size.

use std::alloc::Layout;
use std::any::TypeId;
use std::cell::Cell;
use std::mem::{ManuallyDrop, MaybeUninit, offset_of};

use cubecl_cuda::CudaRuntime;
use cubecl_runtime::memory_management::ManagedMemoryDescriptor;
use cubecl_runtime::runtime::Runtime;
use cubecl_runtime::server::{Handle, MemoryLayout};

use crate::counts::{self, Count};

const DESCRIPTOR: Layout = Layout::new::<([usize; 2], ManagedMemoryDescriptor)>();

pub struct Buffer {
    pub count: Count,
    pub bytes: u64,
    pub device: u8,
}

thread_local! {
    /// The latest block, if it could be a descriptor.
    static DESCRIPTOR_AT: Cell<usize> = const { Cell::new(0) };
    /// The latest two that could be a handle. It has no destructor, which an allocator may not register.
    static HANDLE: Cell<Option<(usize, ManuallyDrop<Count>)>> = const { Cell::new(None) };
}

/// # Safety
/// `block` has just been allocated, by [`counts::allocate`] if it has that layout.
#[inline]
pub unsafe fn allocated(block: *mut u8, layout: Layout) {
    let descriptor = DESCRIPTOR_AT.replace(if layout == DESCRIPTOR { block as usize } else { 0 });
    if descriptor != 0 && layout == counts::LAYOUT {
        // SAFETY: the caller's promise.
        let handle = unsafe { Count::keep(block) }.map(|count| (descriptor, ManuallyDrop::new(count)));
        drop(HANDLE.replace(handle).map(|(_, count)| ManuallyDrop::into_inner(count)));
    }
}

/// Whether a block could be a vector of `T`.
#[inline]
pub fn is_array_of<T>(layout: Layout) -> bool {
    layout.align() == align_of::<T>() && layout.size().is_multiple_of(size_of::<T>())
}

/// The buffer on a CUDA device that a block has returned, if it has.
///
/// # Safety
/// `block` is live, and has this layout.
#[inline]
pub unsafe fn returned_in(block: *mut u8, layout: Layout) -> Option<Buffer> {
    let (descriptor, count) = is_array_of::<MemoryLayout>(layout).then(|| HANDLE.take())??;
    // SAFETY: the block has room for a `MemoryLayout`. Bytes with a handle's two addresses in place are that handle.
    unsafe {
        let words = block.add(offset_of!(MemoryLayout, memory.memory)).cast::<[usize; 2]>().read_volatile();
        if !words.contains(&descriptor) || !words.contains(&count.address()) {
            HANDLE.set(Some((descriptor, count)));
            return None;
        }
        let handle =
            block.add(offset_of!(MemoryLayout, memory)).cast::<MaybeUninit<Handle>>().read_volatile();
        let (handle, count) = (handle.assume_init_ref(), ManuallyDrop::into_inner(count));
        let is_cuda = handle.service.service == TypeId::of::<<CudaRuntime as Runtime>::Server>();
        let (bytes, device) = (handle.size(), handle.service.device.index_id as u8);
        (is_cuda && bytes > 0).then_some(Buffer { count, bytes, device })
    }
}
