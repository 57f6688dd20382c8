//! Keeps a buffer from each step, with a global allocator that counts and has a limit.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use vramtrace::cudarc::driver::{CudaContext, DriverError};

/// A picture takes more than this for its cache of pages alone.
const LIMIT: usize = 512 << 10;

struct Limited(AtomicUsize);

// SAFETY: it passes each call on, or refuses it.
unsafe impl GlobalAlloc for Limited {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let is_over = self.0.fetch_add(layout.size(), Relaxed) + layout.size() > LIMIT;
        // SAFETY: the caller's promise.
        if is_over { std::ptr::null_mut() } else { unsafe { System.alloc(layout) } }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        self.0.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(block, layout) }
    }
}

static LIMITED: Limited = Limited(AtomicUsize::new(0));

vramtrace::install!(global_allocator = LIMITED);

fn main() -> Result<(), DriverError> {
    let stream = CudaContext::new(0)?.default_stream();
    let mut history = Vec::new();
    for _ in 0..40 {
        history.push(stream.alloc_zeros::<u8>(1 << 20)?);
    }
    let before = LIMITED.0.load(Relaxed);
    let own = std::hint::black_box(vec![0u8; 1000]);
    assert_eq!(LIMITED.0.load(Relaxed) - before, own.len());
    println!("done");
    Ok(())
}
