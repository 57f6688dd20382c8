//! The global allocator that watches for burn's tensors.

use std::alloc::{GlobalAlloc, Layout};

use crate::buffers::{self, Buffer};
#[cfg(feature = "fusion")]
use crate::fusion;
use crate::tensors::{self, Maker};
use crate::{counts, threads};

pub struct Watching<A>(pub A);

fn made(buffer: Buffer) {
    tensors::note_seen();
    #[cfg(feature = "fusion")]
    let Some(buffer) = fusion::keep_for_block(buffer) else { return };
    tensors::made(buffer, if threads::is_server() { Maker::Burn } else { Maker::ThisThread });
}

// SAFETY: every block with the layout of a count goes through `counts` both ways, and the rest are passed on.
unsafe impl<A: GlobalAlloc> GlobalAlloc for Watching<A> {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise, and the block is new.
        unsafe {
            let block =
                if layout == counts::LAYOUT { counts::allocate(&self.0) } else { self.0.alloc(layout) };
            if !threads::is_busy() {
                buffers::allocated(block, layout);
                #[cfg(feature = "fusion")]
                fusion::allocated(block, layout);
            }
            block
        }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        if layout != counts::LAYOUT {
            // SAFETY: the caller's promise.
            return unsafe { self.0.alloc_zeroed(layout) };
        }
        let block = counts::allocate(&self.0);
        if !block.is_null() {
            // SAFETY: the block is new, and has this size.
            unsafe { block.write_bytes(0, layout.size()) };
        }
        block
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the block is live until it is passed on, and came from where its layout says.
        unsafe {
            if layout == counts::LAYOUT {
                return counts::release(block, &self.0);
            }
            if !threads::is_busy() {
                if let Some(buffer) = buffers::returned_in(block, layout) {
                    threads::unwatched(|| made(buffer));
                }
                #[cfg(feature = "fusion")]
                if let Some(operation) = fusion::returned_in(block, layout).filter(|_| !threads::is_server())
                {
                    threads::unwatched(|| tensors::asked_for(operation));
                }
            }
            self.0.dealloc(block, layout)
        }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller vouches for the block and the new size.
        unsafe {
            let wanted = Layout::from_size_align_unchecked(size, layout.align());
            if layout != counts::LAYOUT && wanted != counts::LAYOUT {
                return self.0.realloc(block, layout, size);
            }
            let moved = self.alloc(wanted);
            if !moved.is_null() {
                moved.copy_from_nonoverlapping(block, layout.size().min(size));
                self.dealloc(block, layout);
            }
            moved
        }
    }
}
