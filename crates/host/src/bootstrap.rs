//! Memory for whatever `dlsym` allocates while it is looking for malloc. It is zeroed and never reused.

use std::cell::UnsafeCell;
use std::ffi::c_void;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const SIZE: usize = 64 << 10;

#[repr(align(4096))]
struct Arena(UnsafeCell<[u8; SIZE]>);

// SAFETY: each byte is handed out once.
unsafe impl Sync for Arena {}

static ARENA: Arena = Arena(UnsafeCell::new([0; SIZE]));
static USED: AtomicUsize = AtomicUsize::new(0);

#[cold]
pub fn allocate(size: usize, alignment: usize) -> *mut c_void {
    let start = |used: usize| used.checked_next_multiple_of(alignment.max(16));
    let end = |used| start(used)?.checked_add(size.max(1)).filter(|&end| end <= SIZE);
    match USED.fetch_update(Relaxed, Relaxed, end).ok().and_then(start) {
        Some(offset) => ARENA.0.get().cast::<c_void>().wrapping_byte_add(offset),
        None => std::ptr::null_mut(),
    }
}

/// If `block` is from here, how many bytes may be read from it.
#[inline(always)]
pub fn readable(block: *mut c_void) -> Option<usize> {
    let offset = (block as usize).wrapping_sub(ARENA.0.get() as usize);
    (offset < SIZE).then(|| SIZE - offset)
}
