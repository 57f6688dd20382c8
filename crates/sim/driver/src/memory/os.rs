//! The system calls behind simulated memory.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;

use libc::{
    MAP_ANONYMOUS, MAP_FIXED, MAP_NORESERVE, MAP_PRIVATE, MAP_SHARED, PROT_NONE, PROT_READ, PROT_WRITE,
};

use crate::abi::{OUT_OF_MEMORY, Result};

pub const LARGE_PAGE: u64 = 2 << 20;
const READ_WRITE: c_int = PROT_READ | PROT_WRITE;
const UNTOUCHED: c_int = MAP_ANONYMOUS | MAP_NORESERVE;

pub fn page_size() -> u64 {
    static SIZE: OnceLock<u64> = OnceLock::new();
    // SAFETY: no precondition.
    *SIZE.get_or_init(|| unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as u64)
}

fn mapped(address: *mut c_void) -> Result<u64> {
    if address == libc::MAP_FAILED { Err(OUT_OF_MEMORY) } else { Ok(address as u64) }
}

fn map_anywhere(bytes: u64, protection: c_int, flags: c_int, file: c_int) -> Result<u64> {
    // SAFETY: the kernel picks an unused address.
    mapped(unsafe { libc::mmap(std::ptr::null_mut(), bytes as usize, protection, flags, file, 0) })
}

/// Turns off huge pages, so that the resident size equals what was written.
fn without_huge_pages(address: u64, bytes: u64) -> u64 {
    // SAFETY: this advice changes no contents.
    unsafe { libc::madvise(address as _, bytes as usize, libc::MADV_NOHUGEPAGE) };
    address
}

pub fn map_private(bytes: u64) -> Result<u64> {
    Ok(without_huge_pages(map_anywhere(bytes, READ_WRITE, MAP_PRIVATE | UNTOUCHED, -1)?, bytes))
}

pub fn map_private_aligned(bytes: u64, alignment: u64) -> Result<u64> {
    aligned(bytes, alignment, map_private)
}

/// Memory that [`alias`] can show at a second address.
pub fn map_shared(bytes: u64) -> Result<u64> {
    map_anywhere(bytes, READ_WRITE, MAP_SHARED | UNTOUCHED, -1)
}

pub fn map_file(file: c_int, bytes: u64) -> Result<u64> {
    map_anywhere(bytes, READ_WRITE, MAP_SHARED, file)
}

/// Addresses with nothing behind them, at `hint` if that is free.
pub fn reserve(bytes: u64, alignment: u64, hint: u64) -> Result<u64> {
    if hint != 0 && hint.is_multiple_of(alignment) {
        let flags = MAP_PRIVATE | UNTOUCHED | libc::MAP_FIXED_NOREPLACE;
        // SAFETY: this flag never replaces a mapping.
        if let Ok(address) = mapped(unsafe { libc::mmap(hint as _, bytes as usize, PROT_NONE, flags, -1, 0) })
        {
            return Ok(address);
        }
    }
    aligned(bytes, alignment, |bytes| map_anywhere(bytes, PROT_NONE, MAP_PRIVATE | UNTOUCHED, -1))
}

fn aligned(bytes: u64, alignment: u64, map: impl Fn(u64) -> Result<u64>) -> Result<u64> {
    let padded = map(bytes.checked_add(alignment).ok_or(OUT_OF_MEMORY)?)?;
    let address = padded.next_multiple_of(alignment);
    // SAFETY: both ends are parts of the new mapping that nobody has seen.
    unsafe {
        unmap(padded, address - padded);
        unmap(address + bytes, padded + alignment - address);
    }
    Ok(address)
}

/// # Safety
/// The range is the caller's, and nothing uses it again.
pub unsafe fn unmap(address: u64, bytes: u64) {
    if bytes > 0 {
        // SAFETY: the caller's promise.
        unsafe { libc::munmap(address as _, bytes as usize) };
    }
}

/// Maps the shared memory at `source` at `target` too.
///
/// # Safety
///
/// The caller owns the range at `target`.
pub unsafe fn alias(source: u64, target: u64, bytes: u64) -> Result {
    let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
    // SAFETY: an old size of zero leaves the source in place; the target is the caller's.
    mapped(unsafe { libc::mremap(source as _, 0, bytes as usize, flags, target as *mut c_void) }).map(drop)
}

/// Releases a range's memory but keeps its addresses reserved.
///
/// # Safety
///
/// The caller owns the range.
pub unsafe fn blank(address: u64, bytes: u64) {
    // SAFETY: the caller's promise.
    unsafe {
        libc::mmap(address as _, bytes as usize, PROT_NONE, MAP_PRIVATE | UNTOUCHED | MAP_FIXED, -1, 0)
    };
}

/// Zeroes whole pages by giving their RAM back. False if the kernel refuses, as it does for locked pages.
///
/// # Safety
/// The range is the caller's.
pub unsafe fn discard(address: u64, bytes: u64, shared: bool) -> bool {
    let advice = if shared { libc::MADV_REMOVE } else { libc::MADV_DONTNEED };
    // SAFETY: the caller's promise.
    unsafe { libc::madvise(address as _, bytes as usize, advice) == 0 }
}
