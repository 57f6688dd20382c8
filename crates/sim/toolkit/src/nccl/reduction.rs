//! NCCL's element types, and arithmetic on them.

use std::collections::BTreeSet;

use super::payload::Payload;
use super::{INVALID_ARGUMENT, failure};
use crate::Result;

#[derive(Clone, Copy)]
pub struct Element {
    pub bytes: usize,
    format: Format,
}

#[derive(Clone, Copy)]
enum Format {
    Signed,
    Unsigned,
    Single,
    Double,
    /// A float of under 32 bits. It has the number of fraction bits, and the code that values too large for
    /// it round to.
    Narrow {
        fraction: i32,
        top: u64,
    },
}

#[derive(Clone, Copy, PartialEq)]
pub enum Operation {
    Sum,
    Product,
    Max,
    Min,
    Average,
}

impl Operation {
    /// The built-in values of `ncclRedOp_t`.
    pub const ALL: [Self; 5] = [Self::Sum, Self::Product, Self::Max, Self::Min, Self::Average];
}

impl Element {
    /// From an `ncclDataType_t`.
    pub fn new(code: i32) -> Result<Self> {
        let (bytes, format) = match code {
            0 => (1, Format::Signed),
            1 => (1, Format::Unsigned),
            2 => (4, Format::Signed),
            3 => (4, Format::Unsigned),
            4 => (8, Format::Signed),
            5 => (8, Format::Unsigned),
            6 => (2, Format::Narrow { fraction: 10, top: 0x7c00 }),
            7 => (4, Format::Single),
            8 => (8, Format::Double),
            9 => (2, Format::Narrow { fraction: 7, top: 0x7f80 }),
            10 => (1, Format::Narrow { fraction: 3, top: 0x7e }),
            11 => (1, Format::Narrow { fraction: 2, top: 0x7b }),
            _ => return Err(failure(INVALID_ARGUMENT, format!("{code} is not a data type"))),
        };
        Ok(Self { bytes, format })
    }

    fn sign(self) -> u64 {
        1 << (8 * self.bytes - 1)
    }

    fn integer(self, bits: u64) -> i128 {
        let is_negative = matches!(self.format, Format::Signed) && bits & self.sign() != 0;
        i128::from(bits) - if is_negative { 2 * i128::from(self.sign()) } else { 0 }
    }

    /// The exponent of the smallest normal number.
    fn least_exponent(self, fraction: i32) -> i32 {
        2 - (1 << (8 * self.bytes as i32 - 2 - fraction))
    }

    fn decode(self, bits: u64) -> f64 {
        let Format::Narrow { fraction, top } = self.format else {
            return if self.bytes == 4 { f32::from_bits(bits as u32).into() } else { f64::from_bits(bits) };
        };
        let code = bits & !self.sign();
        let above_least = (code >> fraction).saturating_sub(1);
        let magnitude = match code {
            _ if code > top => f64::NAN,
            _ if code == top && self.bytes == 2 => f64::INFINITY,
            _ => {
                let exponent = self.least_exponent(fraction) + above_least as i32;
                (code - (above_least << fraction)) as f64 * 2f64.powi(exponent - fraction)
            }
        };
        if code == bits { magnitude } else { -magnitude }
    }

    fn encode(self, value: f64) -> u64 {
        let Format::Narrow { fraction, top } = self.format else {
            return if self.bytes == 4 { (value as f32).to_bits().into() } else { value.to_bits() };
        };
        if value.is_nan() {
            return self.sign() - 1;
        }
        let least = self.least_exponent(fraction);
        let exponent = ((value.abs().to_bits() >> 52) as i32 - 1023).clamp(least, 2 - least);
        let steps = (value.abs() * 2f64.powi(fraction - exponent)).round_ties_even() as u64;
        let code = (((exponent - least) as u64) << fraction).saturating_add(steps).min(top);
        code | if value.is_sign_negative() { self.sign() } else { 0 }
    }

    fn combine(self, operation: Operation, elements: &[u64]) -> u64 {
        if matches!(self.format, Format::Signed | Format::Unsigned) {
            let values = elements.iter().map(|bits| self.integer(*bits));
            return match operation {
                Operation::Sum => values.sum(),
                Operation::Product => values.fold(1, i128::wrapping_mul),
                Operation::Max => values.max().unwrap_or(0),
                Operation::Min => values.min().unwrap_or(0),
                Operation::Average => values.sum::<i128>() / elements.len() as i128,
            } as u64;
        }
        let values = elements.iter().map(|bits| self.decode(*bits));
        self.encode(match operation {
            Operation::Sum => values.sum(),
            Operation::Product => values.product(),
            Operation::Max => values.fold(f64::NAN, f64::max),
            Operation::Min => values.fold(f64::NAN, f64::min),
            Operation::Average => values.sum::<f64>() / elements.len() as f64,
        })
    }

    fn write(self, element: &mut [u8], bits: u64) {
        element.copy_from_slice(&bits.to_le_bytes()[..self.bytes]);
    }

    /// Reduces parts of equal length. Every operation turns zeros into zero, so a chunk that no part has is
    /// skipped.
    pub fn reduce(self, operation: Operation, parts: &[Payload]) -> Payload {
        let offsets: BTreeSet<usize> = parts.iter().flat_map(|part| part.chunks.keys().copied()).collect();
        let mut elements = Vec::new();
        let chunks = offsets.into_iter().map(|offset| {
            let sources: Vec<&[u8]> = parts.iter().map(|part| part.chunk(offset)).collect();
            let mut chunk = vec![0; sources[0].len()];
            for (index, element) in chunk.chunks_exact_mut(self.bytes).enumerate() {
                elements.clear();
                elements.extend(
                    sources.iter().map(|source| bits_of(&source[index * self.bytes..][..self.bytes])),
                );
                self.write(element, self.combine(operation, &elements));
            }
            (offset, chunk)
        });
        let (bytes, is_stand_in) = (parts[0].bytes, parts.iter().any(|part| part.is_stand_in));
        Payload { bytes, is_stand_in, chunks: chunks.collect() }
    }

    pub fn scale(self, payload: &mut Payload, factor: u64) {
        for element in payload.chunks.values_mut().flat_map(|chunk| chunk.chunks_exact_mut(self.bytes)) {
            self.write(element, self.combine(Operation::Product, &[bits_of(element), factor]));
        }
    }
}

pub fn bits_of(element: &[u8]) -> u64 {
    let mut bits = [0; 8];
    bits[..element.len()].copy_from_slice(element);
    u64::from_le_bytes(bits)
}
