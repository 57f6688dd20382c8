//! The two ways in which a Rust program that links vramtrace allocates.

use std::hint::black_box;
use std::sync::Arc;

use cudarc::driver::{CudaContext, CudaStream, result};
use vramtrace::{Allocator, Buffer};

vramtrace::install!();

/// The frames to add. With the program's own and the runtime's, a stack then has at least 30.
pub const FRAMES: u32 = 24;

pub trait Lane {
    type Block;
    fn allocate(&self, bytes: usize) -> Self::Block;
    fn free(&self, block: Self::Block);
}

pub fn new_stream() -> Arc<CudaStream> {
    CudaContext::new(0).and_then(|context| context.new_stream()).expect("a GPU, or `vramtrace sim`")
}

/// cudarc's own calls, which `install!()` takes over.
impl Lane for Arc<CudaStream> {
    type Block = u64;

    #[inline]
    fn allocate(&self, bytes: usize) -> u64 {
        // SAFETY: the stream is alive, and the memory is never read.
        unsafe { result::malloc_async(self.cu_stream(), bytes) }.expect("the device has room")
    }

    #[inline]
    fn free(&self, address: u64) {
        // SAFETY: the benchmarks free each address that `allocate` gave them, once.
        unsafe { result::free_async(address, self.cu_stream()) }.expect("the block is live");
    }
}

impl Lane for Allocator {
    type Block = Buffer<u8>;

    #[inline]
    fn allocate(&self, bytes: usize) -> Buffer<u8> {
        // SAFETY: the memory is never read.
        unsafe { self.alloc(bytes) }.expect("the device has room")
    }

    #[inline]
    fn free(&self, buffer: Buffer<u8>) {
        drop(buffer);
    }
}

/// Calls `work` with `frames` more frames on the stack, and an owner for what it allocates.
#[inline(never)]
pub fn nested(frames: u32, work: &mut dyn FnMut()) {
    if frames == 0 {
        let _scope = vramtrace::scope("benchmark");
        work();
    } else {
        nested(frames - 1, work);
    }
    black_box(frames);
}
