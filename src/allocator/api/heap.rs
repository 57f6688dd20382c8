//! Keeps what the recorder and the walker allocate away from a program's own global allocator.
//!
//! That allocator may count, refuse, or call CUDA itself while it holds a lock. Our blocks come from malloc instead.
//! Any thread may free one, so each is known by a seal in the word before it.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::allocator::record;

/// The word before a block can only be read if it is in the block's own page.
const PAGE: usize = 4096;

/// The global allocator that `install!(global_allocator = ...)` defines, around the program's.
pub struct SeparateHeap(pub &'static (dyn GlobalAlloc + Sync));

/// What lies just before each of our blocks.
#[repr(C)]
struct Header {
    start: *mut u8,
    seal: u64,
}

/// It depends on the address, and on a number that the kernel drew for this process, so no input can forge one.
fn seal_of(block: *mut u8) -> u64 {
    static SECRET: AtomicU64 = AtomicU64::new(0);
    if SECRET.load(Relaxed) == 0 {
        // SAFETY: the kernel gives every process the address of 16 random bytes.
        let random = unsafe { (libc::getauxval(libc::AT_RANDOM) as *const [u64; 2]).read_unaligned() };
        SECRET.store(random[0].wrapping_add(random[1]) | 1 << 63, Relaxed);
    }
    SECRET.load(Relaxed) ^ block as u64
}

/// The room before a block, which is taken twice if the block would otherwise begin a page, and the whole layout.
fn padded(layout: Layout) -> Option<(usize, Layout)> {
    let room = layout.align().max(size_of::<Header>());
    let whole = Layout::from_size_align(layout.size().checked_add(2 * room)?, room).ok()?;
    (room < PAGE).then_some((room, whole))
}

fn for_us(layout: Layout) -> Option<(usize, Layout)> {
    record::is_inside().then(|| padded(layout))?
}

/// # Safety
/// `start` is null, or has twice `room` to spare.
unsafe fn sealed(start: *mut u8, room: usize) -> *mut u8 {
    if start.is_null() {
        return start;
    }
    // SAFETY: the header lies within the spare room.
    unsafe {
        let block = start.add(if (start as usize + room).is_multiple_of(PAGE) { 2 * room } else { room });
        block.cast::<Header>().sub(1).write(Header { start, seal: seal_of(block) });
        block
    }
}

/// # Safety
/// `block` is live.
unsafe fn is_ours(block: *mut u8) -> bool {
    let address = block.expose_provenance();
    let before = || std::ptr::with_exposed_provenance::<u64>(address - size_of::<u64>());
    address.is_multiple_of(size_of::<Header>())
        && !address.is_multiple_of(PAGE)
        // SAFETY: the word is in a live block's page, so the read cannot fault, whoever the word belongs to.
        && unsafe { before().read_volatile() } == seal_of(block)
}

// SAFETY: each block goes back to the allocator that made it, with the layout that it was made with.
unsafe impl GlobalAlloc for SeparateHeap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        unsafe {
            match for_us(layout) {
                Some((room, whole)) => sealed(System.alloc(whole), room),
                None => self.0.alloc(layout),
            }
        }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        unsafe {
            match for_us(layout) {
                Some((room, whole)) => sealed(System.alloc_zeroed(whole), room),
                None => self.0.alloc_zeroed(layout),
            }
        }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the block is live, and one with a seal has a header.
        unsafe {
            let Some((_, whole)) = is_ours(block).then(|| padded(layout)).flatten() else {
                return self.0.dealloc(block, layout);
            };
            let header = std::ptr::with_exposed_provenance_mut::<Header>(block.expose_provenance()).sub(1);
            // The program's allocator may get this address next. The write must stay, though the block is freed.
            (&raw mut (*header).seal).write_volatile(0);
            System.dealloc((*header).start, whole);
        }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the block is live, and the caller vouches for the new size.
        unsafe {
            if !is_ours(block) {
                return self.0.realloc(block, layout, size);
            }
            let Some((room, whole)) = padded(Layout::from_size_align_unchecked(size, layout.align())) else {
                return std::ptr::null_mut();
            };
            let moved = sealed(System.alloc(whole), room);
            if !moved.is_null() {
                moved.copy_from_nonoverlapping(block, layout.size().min(size));
                self.dealloc(block, layout);
            }
            moved
        }
    }
}
