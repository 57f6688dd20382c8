//! Reads a pickle without holding it in memory.
//!
//! A pickler puts every object in the memo, in case it is needed again, and few are. So a first pass counts
//! the uses of each memo entry, and the second keeps an object only until its last use. Containers stay open
//! on the stack while they are filled. Once one is used it is closed, which reduces it to a record. Nothing
//! recurses.

use std::io::Read;

use rustc_hash::FxHashMap;

use super::SnapshotError::{self, Limit, Malformed};
use super::object::Object;
use super::opcodes::{DAMAGED, Instruction, Instructions, Items};
use super::records::{Container, Records, Shape};

const MAX_DEPTH: u8 = 64;
const MAX_STACK: usize = 1 << 20;
const MAX_SHARED: usize = 1 << 23;
/// An object with this many uses or more is kept to the end.
const MANY_USES: u8 = u8::MAX;

const TOO_DEEP: SnapshotError = Limit("64 levels of nesting");

/// How many times each memo entry is still to be fetched, by index.
pub struct Uses(Vec<u8>);

pub fn count_uses(input: &mut dyn Read) -> Result<Uses, SnapshotError> {
    let (mut instructions, mut uses) = (Instructions::new(input), Vec::<u8>::new());
    loop {
        match instructions.next()? {
            Instruction::Get(index) => {
                let index = index as usize;
                if index >= uses.len() {
                    uses.resize(index + 1, 0);
                }
                uses[index] = uses[index].saturating_add(1);
            }
            Instruction::Stop => return Ok(Uses(uses)),
            _ => {}
        }
    }
}

/// Returns the pickle's outermost object. `input` must be the same pickle that `uses` was counted from,
/// reopened.
pub fn unpickle(input: &mut dyn Read, uses: Uses, records: &mut Records) -> Result<Object, SnapshotError> {
    let mut machine =
        Machine { records, uses, stack: Vec::new(), marks: Vec::new(), memo: FxHashMap::default() };
    let mut instructions = Instructions::new(input);
    loop {
        match instructions.next()? {
            Instruction::None => machine.push(Object::None, 0),
            Instruction::Bool(flag) => machine.push(Object::Bool(flag), 0),
            Instruction::Int(number) => machine.push(Object::Int(number), 0),
            Instruction::Float(number) => machine.push(Object::Float(number), 0),
            Instruction::Text(bytes) => machine.push(Object::text(bytes), 0),
            Instruction::Mark => machine.mark(),
            Instruction::Collect(shape, items) => machine.collect(shape, items),
            Instruction::Extend(items) => machine.extend(items),
            Instruction::Put(index) => machine.put(index),
            Instruction::Get(index) => machine.get(index),
            Instruction::Stop => return machine.close(machine.top()?).map(|slot| slot.object.clone()),
        }?;
    }
}

struct Slot {
    /// This is `Object::None` while the container in `open` is still being filled.
    object: Object,
    open: Option<Box<Open>>,
    /// How many levels of containers it has.
    depth: u8,
}

struct Open {
    container: Container,
    memo_index: Option<u32>,
}

enum Shared {
    Closed { object: Object, depth: u8 },
    OpenAt(usize),
}

struct Machine<'a> {
    records: &'a mut Records,
    uses: Uses,
    stack: Vec<Slot>,
    marks: Vec<usize>,
    memo: FxHashMap<u32, Shared>,
}

impl Machine<'_> {
    #[inline]
    fn push(&mut self, object: Object, depth: u8) -> Result<(), SnapshotError> {
        if self.stack.len() == MAX_STACK {
            return Err(Limit("1,048,576 unfinished objects"));
        }
        self.stack.push(Slot { object, open: None, depth });
        Ok(())
    }

    fn top(&self) -> Result<usize, SnapshotError> {
        self.stack.len().checked_sub(1).ok_or(DAMAGED)
    }

    fn mark(&mut self) -> Result<(), SnapshotError> {
        self.marks.push(self.stack.len());
        if self.marks.len() > MAX_DEPTH.into() { Err(TOO_DEEP) } else { Ok(()) }
    }

    fn first_of(&mut self, items: Items) -> Result<usize, SnapshotError> {
        match items {
            Items::Top(count) => self.stack.len().checked_sub(count),
            Items::SinceMark => self.marks.pop().filter(|&mark| mark <= self.stack.len()),
        }
        .ok_or(DAMAGED)
    }

    fn collect(&mut self, shape: Shape, items: Items) -> Result<(), SnapshotError> {
        let first = self.first_of(items)?;
        let mut open = Box::new(Open { container: Container::new(shape), memo_index: None });
        let depth = self.fill(&mut open.container, first)?;
        self.push(Object::None, depth)?;
        self.stack[first].open = Some(open);
        Ok(())
    }

    fn extend(&mut self, items: Items) -> Result<(), SnapshotError> {
        let first = self.first_of(items)?;
        let below = first.checked_sub(1).ok_or(DAMAGED)?;
        // A container is used before it is complete only if it contains itself.
        let mut open = self.stack[below].open.take().ok_or(Malformed("the pickle is damaged or circular"))?;
        let depth = self.fill(&mut open.container, first)?;
        let slot = &mut self.stack[below];
        (slot.open, slot.depth) = (Some(open), slot.depth.max(depth));
        Ok(())
    }

    /// Moves the stack's objects from `first` onwards into a container, and returns the nesting depth that
    /// results.
    fn fill(&mut self, container: &mut Container, first: usize) -> Result<u8, SnapshotError> {
        let mut depth = 1;
        for position in first..self.stack.len() {
            depth = depth.max(self.close(position)?.depth + 1);
        }
        if depth > MAX_DEPTH {
            return Err(TOO_DEEP);
        }
        self.records.fill(container, self.stack.drain(first..).map(|slot| slot.object))?;
        Ok(depth)
    }

    #[inline]
    fn close(&mut self, position: usize) -> Result<&Slot, SnapshotError> {
        let slot = &mut self.stack[position];
        if let Some(open) = slot.open.take() {
            slot.object = self.records.close(open.container)?;
            let shared = open.memo_index.and_then(|index| self.memo.get_mut(&index));
            if let Some(shared) =
                shared.filter(|shared| matches!(shared, Shared::OpenAt(at) if *at == position))
            {
                *shared = Shared::Closed { object: slot.object.clone(), depth: slot.depth };
            }
        }
        Ok(slot)
    }

    fn put(&mut self, index: u32) -> Result<(), SnapshotError> {
        let top = self.top()?;
        if self.uses.0.get(index as usize).is_none_or(|&uses| uses == 0) {
            return Ok(());
        }
        let shared = if let Some(Open { memo_index: unset @ None, .. }) = self.stack[top].open.as_deref_mut()
        {
            *unset = Some(index);
            Shared::OpenAt(top)
        } else {
            self.close(top).map(|slot| Shared::Closed { object: slot.object.clone(), depth: slot.depth })?
        };
        self.memo.insert(index, shared);
        if self.memo.len() > MAX_SHARED { Err(Limit("8 million shared objects at once")) } else { Ok(()) }
    }

    #[inline]
    fn get(&mut self, index: u32) -> Result<(), SnapshotError> {
        let (object, depth) = match self.memo.get(&index) {
            Some(Shared::Closed { object, depth }) => (object.clone(), *depth),
            Some(&Shared::OpenAt(position)) => {
                self.close(position).map(|slot| (slot.object.clone(), slot.depth))?
            }
            None => return Err(DAMAGED),
        };
        // An entry is in the memo only while it has uses left.
        match &mut self.uses.0[index as usize] {
            &mut MANY_USES => {}
            uses => {
                *uses -= 1;
                if *uses == 0 {
                    self.memo.remove(&index);
                }
            }
        }
        self.push(object, depth)
    }
}

#[cfg(test)]
mod tests {
    use super::super::Snapshot;
    use super::super::pickle::opcode::*;
    use super::*;

    fn refusal(bytes: &[u8]) -> String {
        Snapshot::from_pickle(|| Ok(bytes)).expect_err("it is refused").to_string()
    }

    #[test]
    fn a_shared_dictionary_is_filled_after_it_is_remembered() {
        // x = {"a": -2, "b": 2**40, "c": 1.5}; {"first": x, "allocator_settings": x, "segments": []}
        let bytes =
            b"\x80\x04}\x94(\x8c\x05first}\x94(\x8c\x01aJ\xfe\xff\xff\xff\x8c\x01b\x8a\x06\0\0\0\0\0\x01\
                      \x8c\x01cG?\xf8\0\0\0\0\0\0u\x8c\x12allocator_settingsh\x01\x8c\x08segments]u.";
        let settings = Snapshot::from_pickle(|| Ok(&bytes[..])).unwrap().settings;
        assert_eq!(Vec::from_iter(settings.values()), ["-2", "1099511627776", "1.5"]);
    }

    #[test]
    fn only_plain_data_is_read() {
        assert!(refusal(b"\x80\x02cbuiltins\nset\n)R.").contains("byte 2 is pickle opcode 0x63"));
        assert!(refusal(b"\x80\x04]\x94h\x00a.").contains("circular"));
    }

    #[test]
    fn each_limit_is_named() {
        let refusal_of = |opcodes: &[u8]| refusal(&[opcodes, &[STOP]].concat());
        assert!(refusal_of(&[[EMPTY_LIST; 100], [APPEND; 100]].concat()).contains("64 levels"));
        assert!(refusal_of(&[MARK; 100]).contains("64 levels"));
        assert!(refusal_of(&vec![NONE; MAX_STACK + 1]).contains("unfinished objects"));
        assert!(refusal(b"Nr\xff\xff\xff\xff.").contains("damaged"));
        assert!(refusal(b"X\xff\xff\xff\xffab").contains("ends early"));
    }
}
