//! Copies and fills, on ranges of memory that have already been looked up.

use std::ops::Range;
use std::sync::Arc;

use super::backing::Backing;

/// Part of one backing, which it keeps alive until blocked work has run.
#[derive(Clone)]
pub struct Piece {
    pub backing: Arc<Backing>,
    /// Addresses within the backing. For mapped memory they differ from the program's.
    pub range: Range<u64>,
}

impl Piece {
    /// Pageable host memory, which CUDA does not know and the program guarantees to be valid.
    pub fn pageable(address: u64, bytes: u64) -> Self {
        Self { backing: Backing::borrowed(address, bytes), range: address..address + bytes }
    }

    pub fn bytes(&self) -> u64 {
        self.range.end - self.range.start
    }

    fn take_front(&mut self, bytes: u64) -> Self {
        let start = self.range.start;
        self.range.start += bytes;
        Self { backing: self.backing.clone(), range: start..start + bytes }
    }

    /// Repeats a value of 1, 2 or 4 bytes.
    pub fn fill(&self, pattern: &[u8]) {
        if pattern.iter().all(|byte| *byte == 0) {
            return self.backing.zero(self.range.clone());
        }
        self.backing.will_write(self.range.clone());
        // SAFETY: the backing is mapped while we hold it.
        let target =
            unsafe { std::slice::from_raw_parts_mut(self.range.start as *mut u8, self.bytes() as usize) };
        let mut filled = pattern.len();
        target[..filled].copy_from_slice(pattern);
        while filled < target.len() {
            let more = filled.min(target.len() - filled);
            target.copy_within(..more, filled);
            filled += more;
        }
    }

    fn copy_from(&self, source: &Self) {
        const STRIDE: u64 = 256 << 10;
        static ZEROS: [u8; STRIDE as usize] = [0; STRIDE as usize];
        let target_of = |address: u64| address - source.range.start + self.range.start;
        let mut copied_to = source.range.start;
        for part in source.backing.written_within(source.range.clone()) {
            for start in part.clone().step_by(STRIDE as usize) {
                let bytes = STRIDE.min(part.end - start);
                // SAFETY: the source is mapped while we hold it.
                if unsafe { std::slice::from_raw_parts(start as *const u8, bytes as usize) }
                    == &ZEROS[..bytes as usize]
                {
                    continue;
                }
                self.backing.zero(target_of(copied_to)..target_of(start));
                copied_to = start + bytes;
                self.backing.will_write(target_of(start)..target_of(copied_to));
                // SAFETY: both are mapped while we hold them, and equally long.
                unsafe { std::ptr::copy(start as *const u8, target_of(start) as *mut u8, bytes as usize) };
            }
        }
        self.backing.zero(target_of(copied_to)..self.range.end);
    }
}

/// Copies `sources` to `targets`. Each list is contiguous in the program's addresses, and the two have equal
/// sizes.
pub fn copy(targets: Vec<Piece>, sources: Vec<Piece>) {
    let (mut targets, mut sources) = (targets.into_iter(), sources.into_iter());
    let (mut next_target, mut next_source) = (targets.next(), sources.next());
    while let (Some(target), Some(source)) = (&mut next_target, &mut next_source) {
        let bytes = target.bytes().min(source.bytes());
        target.take_front(bytes).copy_from(&source.take_front(bytes));
        if source.bytes() == 0 {
            next_source = sources.next();
        }
        if target.bytes() == 0 {
            next_target = targets.next();
        }
    }
}
