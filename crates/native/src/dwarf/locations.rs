//! Where a variable is in one frame. Only the operations that compilers use for that are known.

use gimli::{DwAt, Expression, Operation};

use super::{Debug, Die, Reader};
use crate::memory::{Memory, WORD};
use crate::threads::Frame;

const MOST_WORDS: usize = 4096;

pub enum Location {
    Address(usize),
    /// It is in registers, or in pieces. Some of its words may not be known.
    Words(Vec<Option<usize>>),
}

impl Location {
    pub(super) fn into_base(self) -> Option<usize> {
        match self {
            Self::Address(address) => Some(address),
            Self::Words(words) => *words.first()?,
        }
    }
}

pub(super) struct Context<'a> {
    pub address: u64,
    pub bias: usize,
    pub frame: &'a Frame,
    pub base: Option<usize>,
    pub memory: &'a mut Memory,
}

impl Debug {
    pub(super) fn locate(&self, die: &Die, name: DwAt, context: &mut Context) -> Option<Location> {
        let (unit, value) = (&self.loaded(die.id.unit)?.unit, die.entry.attr_value(name)?);
        let expression = value.exprloc_value().or_else(|| {
            let mut list = self.dwarf.attr_locations(unit, value).ok()??;
            let mut entries = std::iter::from_fn(|| list.next().ok()?);
            Some(entries.find(|entry| (entry.range.begin..entry.range.end).contains(&context.address))?.data)
        })?;
        evaluate(expression, unit.encoding(), context)
    }
}

fn evaluate(
    expression: Expression<Reader>,
    encoding: gimli::Encoding,
    context: &mut Context,
) -> Option<Location> {
    let registers = context.frame.registers;
    let plus = |base: Option<usize>, offset: i64| Some(base?.wrapping_add_signed(offset as isize));
    let (mut top, mut below, mut is_value, mut is_lost) = (None::<usize>, None::<usize>, false, false);
    let (mut words, mut size) = (Vec::new(), 0usize);
    let mut operations = expression.operations(encoding);
    while let Some(operation) = operations.next().ok()? {
        match operation {
            Operation::Address { address } => top = Some(context.bias.wrapping_add(address as usize)),
            Operation::CallFrameCFA => top = Some(context.frame.stack.end),
            Operation::FrameOffset { offset } => top = plus(context.base, offset),
            Operation::RegisterOffset { register, offset, .. } => {
                top = plus(registers.get(register.0.into()), offset)
            }
            Operation::Register { register } => (top, is_value) = (registers.get(register.0.into()), true),
            Operation::UnsignedConstant { value } => below = top.replace(value as usize),
            Operation::SignedConstant { value } => below = top.replace(value as usize),
            Operation::Plus => top = below.take().zip(top).map(|(left, right)| left.wrapping_add(right)),
            Operation::Minus => top = below.take().zip(top).map(|(left, right)| left.wrapping_sub(right)),
            Operation::PlusConstant { value } => top = plus(top, value as i64),
            Operation::Deref { size: 8, .. } => top = top.and_then(|address| context.memory.word(address)),
            Operation::StackValue => is_value = true,
            Operation::Piece { size_in_bits, .. } => {
                let end =
                    size.checked_add(size_in_bits as usize / 8).filter(|end| end / WORD < MOST_WORDS)?;
                let piece = top.take().filter(|_| !is_lost && size % WORD == 0);
                for index in 0..end.div_ceil(WORD) - words.len() {
                    let read = |piece| {
                        if is_value {
                            (index == 0).then_some(piece)
                        } else {
                            context.memory.field(piece, index)
                        }
                    };
                    words.push(piece.and_then(read));
                }
                (size, is_value, is_lost) = (end, false, false);
            }
            _ => is_lost = true,
        }
    }
    if size > 0 {
        return Some(Location::Words(words));
    }
    let top = top.filter(|_| !is_lost)?;
    Some(if is_value { Location::Words(vec![Some(top)]) } else { Location::Address(top) })
}
