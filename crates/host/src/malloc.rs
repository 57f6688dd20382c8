//! The malloc family. Whatever else an allocator offers, such as `malloc_trim`, is reached directly.

use std::ffi::{c_int, c_void};

use crate::interface::{Mode, Sampler};
use crate::next::malloc::*;
use crate::observe::{allocated, freeing};
use crate::{bootstrap, thread};

type Block = *mut c_void;

export_with_caller!("malloc", 1, malloc);
export_with_caller!("free", 1, free);
export_with_caller!("calloc", 2, calloc);
export_with_caller!("realloc", 2, realloc);
export_with_caller!("posix_memalign", 3, posix_memalign);
export_with_caller!("aligned_alloc", 2, aligned_alloc);
export_with_caller!("memalign", 2, memalign);
export_with_caller!("valloc", 1, valloc);

pub extern "C" fn malloc(size: usize, caller: usize) -> Block {
    let Some(real) = MALLOC.get() else { return bootstrap::allocate(size, 1) };
    // SAFETY: the program's own call, passed on.
    allocated(unsafe { real(size) }, size, caller)
}

pub unsafe extern "C" fn free(block: Block, caller: usize) {
    if let (None, Some(real)) = (bootstrap::readable(block), FREE.get()) {
        freeing(block, caller);
        // SAFETY: the program's own call, passed on.
        unsafe { real(block) };
    }
}

extern "C" fn calloc(count: usize, each: usize, caller: usize) -> Block {
    let size = count.saturating_mul(each);
    let Some(real) = CALLOC.get() else { return bootstrap::allocate(size, 1) };
    // SAFETY: the program's own call, passed on.
    allocated(unsafe { real(count, each) }, size, caller)
}

unsafe extern "C" fn realloc(block: Block, size: usize, caller: usize) -> Block {
    if block.is_null() && REALLOC.get().is_none() {
        return malloc(size, caller);
    }
    if let Some(readable) = bootstrap::readable(block) {
        let moved = malloc(size, caller);
        if !moved.is_null() {
            // SAFETY: both ranges are valid. They may overlap past the old block's end, which is not known.
            unsafe { std::ptr::copy(block.cast::<u8>(), moved.cast(), size.min(readable)) };
        }
        return moved;
    }
    let Some(real) = REALLOC.get() else { return std::ptr::null_mut() };
    freeing(block, caller);
    // SAFETY: the program's own call, passed on.
    let moved = unsafe { real(block, size) };
    if moved.is_null() && size != 0 {
        // It failed, so the old block is still the program's.
        allocated(block, usable_size(block), caller);
    }
    allocated(moved, size, caller)
}

unsafe extern "C" fn posix_memalign(out: *mut Block, alignment: usize, size: usize, caller: usize) -> c_int {
    // SAFETY: the program's own call, passed on; it gave `out` to be written.
    unsafe {
        let Some(real) = POSIX_MEMALIGN.get() else {
            *out = bootstrap::allocate(size, alignment);
            return if (*out).is_null() { libc::ENOMEM } else { 0 };
        };
        let status = real(out, alignment, size);
        if status == 0 {
            allocated(*out, size, caller);
        }
        status
    }
}

extern "C" fn aligned_alloc(alignment: usize, size: usize, caller: usize) -> Block {
    let Some(real) = ALIGNED_ALLOC.get() else { return bootstrap::allocate(size, alignment) };
    // SAFETY: the program's own call, passed on.
    allocated(unsafe { real(alignment, size) }, size, caller)
}

pub extern "C" fn memalign(alignment: usize, size: usize, caller: usize) -> Block {
    let Some(real) = MEMALIGN.get() else { return bootstrap::allocate(size, alignment) };
    // SAFETY: the program's own call, passed on.
    allocated(unsafe { real(alignment, size) }, size, caller)
}

extern "C" fn valloc(size: usize, caller: usize) -> Block {
    let Some(real) = VALLOC.get() else { return std::ptr::null_mut() };
    // SAFETY: the program's own call, passed on.
    allocated(unsafe { real(size) }, size, caller)
}

pub extern "C" fn real_malloc() -> usize {
    MALLOC.get().map_or(0, |real| real as usize)
}

/// Tests with a real call whether malloc reaches the hooks. A symbol look-up could find only the executable's
/// stub.
pub extern "C" fn sees_malloc() -> bool {
    let trial = Sampler { countdown: usize::MAX, always_from: usize::MAX, interval: 0, random: 0 };
    let sampler = thread::current().sampler.get();
    // SAFETY: the symbols are the process's malloc and free, and no hook is running on this thread.
    thread::in_mode(Mode::Observed, || unsafe {
        let find = |name: &std::ffi::CStr| libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr());
        let allocate = std::mem::transmute::<Block, unsafe extern "C" fn(usize) -> Block>(find(c"malloc"));
        let release = std::mem::transmute::<Block, unsafe extern "C" fn(Block)>(find(c"free"));
        let saved = sampler.replace(trial);
        release(allocate(1));
        sampler.replace(saved).countdown != usize::MAX
    })
}
