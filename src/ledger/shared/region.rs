//! Zeroed arrays of atomics, which cost nothing until they are touched and can be backed by a file.

use std::fs::File;
use std::io;
use std::ops::{Deref, Range};
use std::os::fd::AsRawFd;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU8, AtomicU64};

/// # Safety
/// The type must consist of atomic integers alone, so that any bytes are a value and any thread may write them.
pub unsafe trait Plain: Sync {}

// SAFETY: it is an atomic integer.
unsafe impl Plain for AtomicU8 {}
// SAFETY: it is an atomic integer.
unsafe impl Plain for AtomicU64 {}

/// A multiple of every page size that Linux uses on x86-64 and aarch64.
pub const ALIGNMENT: usize = 64 << 10;

pub struct Region<T: Plain> {
    start: NonNull<T>,
    length: usize,
}

// SAFETY: a region owns its memory, and gives out only shared references to atomics.
unsafe impl<T: Plain> Send for Region<T> {}
// SAFETY: as above.
unsafe impl<T: Plain> Sync for Region<T> {}

const PRIVATE: i32 = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
const READ_WRITE: i32 = libc::PROT_READ | libc::PROT_WRITE;

impl<T: Plain> Region<T> {
    pub fn new(length: usize) -> io::Result<Self> {
        let bytes = Self::bytes_for(length);
        // SAFETY: a new anonymous mapping overlaps nothing.
        let start = unsafe { libc::mmap(std::ptr::null_mut(), bytes, READ_WRITE, PRIVATE, -1, 0) };
        let start = NonNull::new(start.cast()).filter(|_| start != libc::MAP_FAILED);
        let start = start.ok_or_else(io::Error::last_os_error)?;
        // SAFETY: the range is ours. Huge pages would make a sparse array resident.
        unsafe { libc::madvise(start.cast().as_ptr(), bytes, libc::MADV_NOHUGEPAGE) };
        Ok(Self { start, length })
    }

    pub fn bytes_for(length: usize) -> usize {
        (length * size_of::<T>()).max(1).next_multiple_of(ALIGNMENT)
    }

    /// Replaces some elements, whose first must be aligned, with a file's bytes.
    pub fn back(&self, elements: Range<usize>, file: &File, offset: u64) -> io::Result<()> {
        self.replace(elements.clone(), libc::MAP_SHARED, file.as_raw_fd(), offset).inspect_err(|_| {
            // A failed fixed mapping may leave a hole.
            let _ = self.replace(elements, PRIVATE, -1, 0);
        })
    }

    /// Makes it private zeros again.
    pub fn detach(&self) {
        let _ = self.replace(0..self.length, PRIVATE, -1, 0);
    }

    fn replace(&self, elements: Range<usize>, flags: i32, file: i32, offset: u64) -> io::Result<()> {
        let start = self[elements.clone()].as_ptr().cast_mut().cast();
        let bytes = Self::bytes_for(elements.len());
        assert!((elements.start * size_of::<T>()).is_multiple_of(ALIGNMENT));
        // SAFETY: the range lies within our own mapping, and any bytes are valid elements.
        let mapped =
            unsafe { libc::mmap(start, bytes, READ_WRITE, flags | libc::MAP_FIXED, file, offset as i64) };
        if mapped == libc::MAP_FAILED { Err(io::Error::last_os_error()) } else { Ok(()) }
    }
}

impl<T: Plain> Deref for Region<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        // SAFETY: the mapping holds `length` elements until it is dropped, and any bytes are valid ones.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.length) }
    }
}

impl<T: Plain> Drop for Region<T> {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and no reference into it outlives us.
        unsafe { libc::munmap(self.start.as_ptr().cast(), Self::bytes_for(self.length)) };
    }
}
