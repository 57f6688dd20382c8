//! A pickle as a stream of instructions. Only those for plain data are known, so nothing can be imported or
//! called.

use std::io::{self, BufReader, Read};

use super::SnapshotError::{self, Malformed, NotData, Truncated};
use super::object::MAX_TEXT_BYTES;
use super::pickle::opcode::*;
use super::records::Shape;

pub const DAMAGED: SnapshotError = Malformed("the pickle is damaged");

pub enum Instruction<'a> {
    None,
    Bool(bool),
    Int(i64),
    Float(f64),
    /// Cut to `MAX_TEXT_BYTES`.
    Text(&'a [u8]),
    Mark,
    /// Makes a container of objects from the stack. A tuple is a list.
    Collect(Shape, Items),
    /// Moves objects from the stack into the container just below them.
    Extend(Items),
    /// Stores the top of the stack in the memo, at this index.
    Put(u32),
    Get(u32),
    Stop,
}

pub enum Items {
    Top(usize),
    SinceMark,
}

pub struct Instructions<'a> {
    input: BufReader<&'a mut dyn Read>,
    offset: u64,
    memo_length: u32,
    text: Vec<u8>,
}

impl<'a> Instructions<'a> {
    pub fn new(input: &'a mut dyn Read) -> Self {
        Self { input: BufReader::with_capacity(1 << 16, input), offset: 0, memo_length: 0, text: Vec::new() }
    }

    #[inline(always)]
    pub fn next(&mut self) -> Result<Instruction<'_>, SnapshotError> {
        loop {
            let [opcode] = self.take()?;
            return Ok(match opcode {
                PROTO => {
                    self.take::<1>()?;
                    continue;
                }
                FRAME => {
                    self.take::<8>()?;
                    continue;
                }
                STOP => Instruction::Stop,
                NONE => Instruction::None,
                NEWTRUE | NEWFALSE => Instruction::Bool(opcode == NEWTRUE),
                BININT => Instruction::Int(i32::from_le_bytes(self.take()?).into()),
                BININT1 => Instruction::Int(u8::from_le_bytes(self.take()?).into()),
                BININT2 => Instruction::Int(u16::from_le_bytes(self.take()?).into()),
                LONG1 => Instruction::Int(low_64_bits(self.counted_bytes(true)?)),
                BINFLOAT => Instruction::Float(f64::from_be_bytes(self.take()?)),
                SHORT_BINUNICODE | BINUNICODE => Instruction::Text(self.counted_bytes(opcode != BINUNICODE)?),
                MARK => Instruction::Mark,
                EMPTY_LIST | EMPTY_TUPLE => Instruction::Collect(Shape::List, Items::Top(0)),
                EMPTY_DICT => Instruction::Collect(Shape::Dict, Items::Top(0)),
                TUPLE1..=TUPLE3 => {
                    Instruction::Collect(Shape::List, Items::Top((opcode - TUPLE1 + 1).into()))
                }
                TUPLE | LIST => Instruction::Collect(Shape::List, Items::SinceMark),
                DICT => Instruction::Collect(Shape::Dict, Items::SinceMark),
                APPEND => Instruction::Extend(Items::Top(1)),
                SETITEM => Instruction::Extend(Items::Top(2)),
                APPENDS | SETITEMS => Instruction::Extend(Items::SinceMark),
                MEMOIZE | BINPUT | LONG_BINPUT => {
                    let index =
                        if opcode == MEMOIZE { self.memo_length } else { self.unsigned(opcode == BINPUT)? };
                    // Picklers number memo entries consecutively from 0 or 1. Rejecting any other index stops
                    // a small file from demanding a huge table.
                    if index.saturating_sub(1) > self.memo_length {
                        return Err(DAMAGED);
                    }
                    self.memo_length = self.memo_length.max(index.saturating_add(1));
                    Instruction::Put(index)
                }
                BINGET | LONG_BINGET => match self.unsigned(opcode == BINGET)? {
                    index if index < self.memo_length => Instruction::Get(index),
                    _ => return Err(DAMAGED),
                },
                _ => return Err(NotData { opcode, offset: self.offset - 1 }),
            });
        }
    }

    #[inline(always)]
    fn take<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        self.offset += N as u64;
        self.input.read_exact(&mut bytes).map(|()| bytes)
    }

    /// Reads an unsigned number of one byte if `is_short`, or else of four.
    #[inline(always)]
    fn unsigned(&mut self, is_short: bool) -> io::Result<u32> {
        if is_short { self.take().map(|[byte]| byte.into()) } else { self.take().map(u32::from_le_bytes) }
    }

    /// Reads a length, and then that many bytes.
    fn counted_bytes(&mut self, is_short: bool) -> Result<&[u8], SnapshotError> {
        let length = self.unsigned(is_short)? as usize;
        self.offset += length as u64;
        self.text.resize(length.min(MAX_TEXT_BYTES), 0);
        self.input.read_exact(&mut self.text)?;
        let rest = (length - self.text.len()) as u64;
        if rest > 0 && io::copy(&mut self.input.by_ref().take(rest), &mut io::sink())? < rest {
            return Err(Truncated);
        }
        Ok(&self.text)
    }
}

/// The low 64 bits of a signed little-endian number, which are enough for any address.
fn low_64_bits(bytes: &[u8]) -> i64 {
    let sign = bytes.last().map_or(0, |&byte| i64::from(byte as i8 >> 7));
    bytes.iter().rev().fold(sign, |number, &byte| number << 8 | i64::from(byte))
}
