//! Shows vramtrace each tensor of a burn program on CUDA, with the line that made it. Use [`install!`].
//!
//! burn divides its own pages on a thread of its own, and has no hook for an allocation or a free. But it allocates
//! on the heap for each, so `allocator` watches the heap. `buffers` tells cubecl's buffers there, and keeps their
//! reference `counts` readable. `fusion` leads a buffer back to the program's call, and `tensors` records it.

mod allocator;
mod buffers;
mod counts;
#[cfg(feature = "fusion")]
mod fusion;
mod tensors;
mod threads;

use std::alloc::GlobalAlloc;

use vramtrace::internal::record::{self, Framework};

#[doc(hidden)]
pub use {allocator::Watching, vramtrace};

/// Does what [`vramtrace::install!`] does, and records burn's tensors in place of its pages.
///
/// It defines the global allocator. A program that has its own names it as `install!(global_allocator = MINE)`, in
/// place of `#[global_allocator]`.
#[macro_export]
macro_rules! install {
    () => {
        $crate::install!(@around ::std::alloc::System, ::std::alloc::System);
    };
    (global_allocator = $own:path) => {
        $crate::install!(
            @around $crate::vramtrace::internal::exports::SeparateHeap,
            $crate::vramtrace::internal::exports::SeparateHeap(&$own)
        );
    };
    (@around $type:ty, $inner:expr) => {
        $crate::vramtrace::install!();

        #[global_allocator]
        static VRAMTRACE_HEAP: $crate::Watching<$type> = $crate::Watching($inner);

        #[used]
        #[unsafe(link_section = ".init_array")]
        static VRAMTRACE_AT_LOAD: extern "C" fn() = {
            extern "C" fn at_load() {
                $crate::at_load(&VRAMTRACE_HEAP.0);
            }
            at_load
        };
    };
}

#[doc(hidden)]
pub fn at_load(heap: &'static (dyn GlobalAlloc + Sync)) {
    counts::set_heap(heap);
    // If no buffer is ever seen, the pages are still judged as blocks, and no leak can hide in them.
    let takes_pages = || tensors::any_seen() && threads::is_cubecls();
    record::set_framework(Framework { takes_pages, catch_up: tensors::catch_up, finish: tensors::finish });
    #[cfg(feature = "fusion")]
    fusion::observe();
}
