//! A reader of pickles that hold plain data. It has no way to import or call anything.
//!
//! Containers live in an arena and values refer to them, as the pickle's own memo does. So what a pickle
//! shares is never copied, a cycle is harmless, and nothing here recurses.

use super::SnapshotError::{self, Limit, Malformed, NotData, Truncated};
use super::pickle::opcode::*;

const MAX_DEPTH: usize = 64;
const MAX_STACK: usize = 1 << 20;
const MAX_VALUES: usize = 1 << 27;
/// A dictionary with more keys is no record of a snapshot's, and would make each look-up slow.
const MAX_KEYS: usize = 128;

const TOO_DEEP: SnapshotError = Limit("64 levels of nesting");

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value {
    None,
    Bool(bool),
    Int(i64),
    Float(f64),
    Text {
        start: u32,
        length: u32,
    },
    /// A list or a tuple.
    List(u32),
    Dict(u32),
}

#[derive(Default)]
struct Container {
    /// For a dictionary, keys and values in turn.
    items: Vec<Value>,
    depth: usize,
}

pub struct Pickle<'a> {
    bytes: &'a [u8],
    containers: Vec<Container>,
    pub root: Value,
    /// How many values the pickle spells out. A walk that meets more is going over shared ones again.
    pub values: usize,
}

impl<'a> Pickle<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self, SnapshotError> {
        if u32::try_from(bytes.len()).is_err() {
            return Err(Limit("2 GiB"));
        }
        let mut machine = Machine { bytes, ..Machine::default() };
        while machine.step()? {}
        Ok(Self { bytes, root: machine.pop()?, containers: machine.containers, values: machine.values })
    }

    pub fn text(&self, value: Value) -> Option<&'a [u8]> {
        let Value::Text { start, length } = value else { return None };
        Some(&self.bytes[start as usize..][..length as usize])
    }

    pub fn list(&self, value: Value) -> Option<&[Value]> {
        let Value::List(index) = value else { return None };
        Some(&self.containers[index as usize].items)
    }

    pub fn entries(&self, dict: Value) -> impl DoubleEndedIterator<Item = (&'a [u8], Value)> {
        let items =
            if let Value::Dict(index) = dict { &self.containers[index as usize].items[..] } else { &[] };
        items.chunks_exact(2).take(MAX_KEYS).filter_map(|pair| Some((self.text(pair[0])?, pair[1])))
    }

    /// `Value::None` if there is no such key, or `dict` is something else.
    pub fn get(&self, dict: Value, key: &str) -> Value {
        self.entries(dict).rfind(|(name, _)| *name == key.as_bytes()).map_or(Value::None, |(_, value)| value)
    }
}

#[derive(Default)]
struct Machine<'a> {
    bytes: &'a [u8],
    offset: usize,
    stack: Vec<Value>,
    marks: Vec<usize>,
    memo: Vec<Value>,
    containers: Vec<Container>,
    values: usize,
}

impl<'a> Machine<'a> {
    /// False at the pickle's end.
    fn step(&mut self) -> Result<bool, SnapshotError> {
        let opcode = self.take(1)?[0];
        let value = match opcode {
            STOP => return Ok(false),
            NONE => Value::None,
            NEWTRUE | NEWFALSE => Value::Bool(opcode == NEWTRUE),
            BININT => Value::Int((self.number(4)? as i32).into()),
            BININT1 => Value::Int(self.number(1)? as i64),
            BININT2 => Value::Int(self.number(2)? as i64),
            LONG1 => self.long()?,
            BINFLOAT => Value::Float(f64::from_bits(self.number(8)?.swap_bytes())),
            SHORT_BINUNICODE => self.text(1)?,
            BINUNICODE => self.text(4)?,
            EMPTY_LIST | EMPTY_TUPLE => self.collect(Value::List, self.stack.len())?,
            EMPTY_DICT => self.collect(Value::Dict, self.stack.len())?,
            TUPLE1 | TUPLE2 | TUPLE3 => {
                self.collect(Value::List, self.below(usize::from(opcode - TUPLE1) + 1)?)?
            }
            TUPLE | LIST | DICT => {
                let mark = self.pop_mark()?;
                self.collect(if opcode == DICT { Value::Dict } else { Value::List }, mark)?
            }
            BINGET | LONG_BINGET => {
                let index = self.number(if opcode == BINGET { 1 } else { 4 })? as usize;
                *self.memo.get(index).ok_or(Malformed("it refers to an object that it never made"))?
            }
            _ => return self.act(opcode).map(|()| true),
        };
        self.spend(1)?;
        if self.stack.len() == MAX_STACK {
            return Err(Limit("1,048,576 unfinished objects"));
        }
        self.stack.push(value);
        Ok(true)
    }

    /// The opcodes that make no value.
    fn act(&mut self, opcode: u8) -> Result<(), SnapshotError> {
        match opcode {
            PROTO => self.take(1).map(drop),
            FRAME => self.take(8).map(drop),
            MARK if self.marks.len() == MAX_DEPTH => Err(TOO_DEEP),
            MARK => {
                self.marks.push(self.stack.len());
                Ok(())
            }
            MEMOIZE => self.remember(self.memo.len()),
            BINPUT | LONG_BINPUT => {
                let index = self.number(if opcode == BINPUT { 1 } else { 4 })?;
                self.remember(index as usize)
            }
            APPEND => self.extend(self.below(1)?),
            SETITEM => self.extend(self.below(2)?),
            APPENDS | SETITEMS => {
                let mark = self.pop_mark()?;
                self.extend(mark)
            }
            _ => Err(NotData { opcode, offset: self.offset - 1 }),
        }
    }

    fn take(&mut self, length: usize) -> Result<&'a [u8], SnapshotError> {
        let taken = self.bytes[self.offset..].get(..length).ok_or(Truncated)?;
        self.offset += length;
        Ok(taken)
    }

    fn number(&mut self, length: usize) -> Result<u64, SnapshotError> {
        Ok(self.take(length)?.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte)))
    }

    /// Only the low 64 bits are kept, which hold any address.
    fn long(&mut self) -> Result<Value, SnapshotError> {
        let length = self.number(1)? as usize;
        let bytes = self.take(length)?;
        let sign = bytes.last().map_or(0, |&byte| i64::from(byte as i8 >> 7));
        Ok(Value::Int(bytes.iter().rev().fold(sign, |number, &byte| number << 8 | i64::from(byte))))
    }

    fn text(&mut self, length_bytes: usize) -> Result<Value, SnapshotError> {
        let length = self.number(length_bytes)? as u32;
        let start = self.offset as u32;
        self.take(length as usize).map(|_| Value::Text { start, length })
    }

    fn spend(&mut self, values: usize) -> Result<(), SnapshotError> {
        self.values += values;
        if self.values > MAX_VALUES { Err(Limit("134 million values")) } else { Ok(()) }
    }

    fn below(&self, count: usize) -> Result<usize, SnapshotError> {
        self.stack.len().checked_sub(count).ok_or(Malformed("the pickle is damaged"))
    }

    fn pop(&mut self) -> Result<Value, SnapshotError> {
        self.stack.pop().ok_or(Malformed("the pickle is damaged"))
    }

    fn pop_mark(&mut self) -> Result<usize, SnapshotError> {
        self.marks.pop().filter(|&mark| mark <= self.stack.len()).ok_or(Malformed("the pickle is damaged"))
    }

    fn remember(&mut self, index: usize) -> Result<(), SnapshotError> {
        let value = self.stack[self.below(1)?];
        // Picklers count up from 0 or 1, so an index cannot be used to ask for a vast table.
        if index > self.memo.len() + 1 {
            return Err(Malformed("the pickle is damaged"));
        }
        self.spend(1)?;
        self.memo.resize(self.memo.len().max(index + 1), Value::None);
        self.memo[index] = value;
        Ok(())
    }

    /// A new container of the stack's values from `first` on.
    fn collect(&mut self, kind: fn(u32) -> Value, first: usize) -> Result<Value, SnapshotError> {
        self.spend(2)?;
        let index = self.containers.len();
        self.containers.push(Container::default());
        self.fill(index, first).map(|()| kind(index as u32))
    }

    /// Moves the stack's values from `first` on into the container just below them.
    fn extend(&mut self, first: usize) -> Result<(), SnapshotError> {
        match first.checked_sub(1).map(|below| self.stack[below]) {
            Some(Value::List(index) | Value::Dict(index)) => self.fill(index as usize, first),
            _ => Err(Malformed("the pickle is damaged")),
        }
    }

    fn fill(&mut self, index: usize, first: usize) -> Result<(), SnapshotError> {
        let depth_with = |item: &Value| match *item {
            Value::List(inner) | Value::Dict(inner) => self.containers[inner as usize].depth + 1,
            _ => 0,
        };
        let depth = self.stack[first..].iter().map(depth_with).fold(self.containers[index].depth, usize::max);
        if depth >= MAX_DEPTH {
            return Err(TOO_DEEP);
        }
        self.containers[index].depth = depth;
        self.containers[index].items.extend(self.stack.drain(first..));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(bytes: &[u8]) -> String {
        Pickle::parse(bytes).err().expect("it is refused").to_string()
    }

    #[test]
    fn a_shared_list_is_filled_after_it_is_remembered() {
        // x = [-2, 2**40, 1.5]; pickle.dumps({"a": x, "b": x}, 2)
        let pickle = Pickle::parse(
            b"\x80\x02}q\x00(X\x01\x00\x00\x00aq\x01]q\x02(J\xfe\xff\xff\xff\x8a\x06\x00\x00\x00\x00\x00\x01\
              G?\xf8\x00\x00\x00\x00\x00\x00eX\x01\x00\x00\x00bq\x03h\x02u.",
        )
        .unwrap();
        assert_eq!(pickle.get(pickle.root, "a"), pickle.get(pickle.root, "b"));
        let list = pickle.list(pickle.get(pickle.root, "b")).unwrap();
        assert_eq!(list, [Value::Int(-2), Value::Int(1 << 40), Value::Float(1.5)]);
    }

    #[test]
    fn only_plain_data_is_read() {
        assert!(refusal(b"\x80\x02cbuiltins\nset\n)R.").contains("byte 2 is pickle opcode 0x63"));
    }

    #[test]
    fn each_limit_is_named() {
        assert!(refusal(&[[EMPTY_LIST; 100], [APPEND; 100]].concat()).contains("64 levels"));
        assert!(refusal(&[MARK; 100]).contains("64 levels"));
        assert!(refusal(&vec![NONE; MAX_STACK + 1]).contains("unfinished objects"));
        assert!(refusal(b"Nr\xff\xff\xff\xff.").contains("damaged"));
        assert!(refusal(b"X\xff\xff\xff\xffab").contains("ends early"));
    }
}
