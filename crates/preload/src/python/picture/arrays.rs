//! NumPy's arrays and `bytearray`s, whose references and buffers the cycle collector does not see.

use super::object::Object;
use crate::memory::{Memory, WORD};

/// Words of a `PyArrayObject`, which are part of NumPy's ABI.
const DATA: usize = 2;
const DIMENSION_COUNT: usize = 3;
const DIMENSIONS: usize = 4;
const BASE: usize = 6;
const DESCRIPTOR: usize = 7;
/// In a descriptor, the letter of its kind.
const KIND_BYTE: usize = 3 * WORD;
const MOST_DIMENSIONS: usize = 64;
/// In a `bytearray`, the start of its buffer.
const BUFFER: usize = 4;
pub const BYTES_HEADER: usize = 4 * WORD;

pub struct Array {
    pub data: usize,
    /// What owns the data, if this array does not. 0 otherwise.
    pub base: usize,
    pub has_objects: bool,
}

impl Array {
    /// `array` is a NumPy array.
    pub fn of(array: Object) -> Self {
        // SAFETY: every array has these words, and a descriptor from its birth.
        unsafe {
            let word = |index| array.raw().cast::<usize>().add(index).read();
            let has_objects =
                word(DESCRIPTOR) != 0 && ((word(DESCRIPTOR) + KIND_BYTE) as *const u8).read() == b'O';
            Self { data: word(DATA), base: word(BASE), has_objects }
        }
    }

    /// How many references lie side by side at `data`. A view has none of its own.
    pub fn own_objects(&self, memory: &mut Memory, array: Object) -> usize {
        if !self.has_objects || self.base != 0 {
            return 0;
        }
        let [count, sizes] =
            [DIMENSION_COUNT, DIMENSIONS].map(|word| memory.field(array.address(), word).unwrap_or(0));
        memory
            .words(sizes, (count as u32 as usize).min(MOST_DIMENSIONS))
            .into_iter()
            .fold(1, usize::saturating_mul)
    }
}

pub fn buffer_of(memory: &mut Memory, bytearray: Object) -> usize {
    memory.field(bytearray.address(), BUFFER).unwrap_or(0)
}
