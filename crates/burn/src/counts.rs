//! Keeps the counts of an `Arc<()>` readable after the program has dropped it.
//!
//! Every heap block of that layout gets one more word, which says how many of the program and us still want it. So
//! nothing of the program's is ever written, and a block that was mistaken for an `Arc` is still safe to read.

use std::alloc::{GlobalAlloc, Layout};
use std::ptr::NonNull;
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

pub const LAYOUT: Layout = Layout::new::<[usize; 2]>();
const PADDED: Layout = Layout::new::<Padded>();

/// The allocator that made the blocks.
static HEAP: OnceLock<&'static (dyn GlobalAlloc + Sync)> = OnceLock::new();

#[repr(C)]
struct Padded {
    strong: AtomicUsize,
    weak: AtomicUsize,
    wanted_by: AtomicUsize,
}

pub fn set_heap(heap: &'static (dyn GlobalAlloc + Sync)) {
    let _ = HEAP.set(heap);
}

pub fn allocate(heap: &impl GlobalAlloc) -> *mut u8 {
    // SAFETY: the layout has a size, and the word is within the new block.
    unsafe {
        let block = heap.alloc(PADDED);
        if !block.is_null() {
            (&raw mut (*block.cast::<Padded>()).wanted_by).write(AtomicUsize::new(1));
        }
        block
    }
}

/// # Safety
/// `block` came from [`allocate`] with this heap, and the caller is one of those that want it.
pub unsafe fn release(block: *mut u8, heap: &(impl GlobalAlloc + ?Sized)) {
    // SAFETY: the block is live until the last of them lets go.
    unsafe {
        let wanted_by = &(*block.cast::<Padded>()).wanted_by;
        if wanted_by.load(Acquire) == 1 || wanted_by.fetch_sub(1, AcqRel) == 1 {
            heap.dealloc(block, PADDED);
        }
    }
}

pub struct Count(NonNull<Padded>);

// SAFETY: it only reaches atomics, and a global allocator frees on any thread.
unsafe impl Send for Count {}

impl Count {
    /// # Safety
    /// `block` has just come from [`allocate`], and the program has not seen it yet.
    pub unsafe fn keep(block: *mut u8) -> Option<Self> {
        let block = NonNull::new(block.cast::<Padded>()).filter(|_| HEAP.get().is_some())?;
        // SAFETY: the block is this thread's alone.
        unsafe { (*block.as_ptr()).wanted_by.store(2, Relaxed) };
        Some(Self(block))
    }

    pub fn address(&self) -> usize {
        self.0.as_ptr() as usize
    }

    /// Whether the buffer has a handle besides the one that cubecl's pool keeps.
    pub fn is_in_use(&self) -> bool {
        // SAFETY: we still want the block, so it has not been freed.
        unsafe { (*self.0.as_ptr()).strong.load(Relaxed) > 1 }
    }
}

impl Drop for Count {
    fn drop(&mut self) {
        if let Some(&heap) = HEAP.get() {
            // SAFETY: `keep` counted us among those that want it.
            unsafe { release(self.0.as_ptr().cast(), heap) }
        }
    }
}
