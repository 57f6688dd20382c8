//! The objects in a snapshot, and the meaning of its dictionaries' keys. Unknown keys and actions are ignored.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::snapshot::{Block, Frame, Segment};
use super::trace::{Action, Entry, Trace};

/// Longer names, which C++ templates make, are cut.
pub const MAX_TEXT_BYTES: usize = 1024;
/// No record in a snapshot has more keys, and a larger dictionary would make each look-up slow.
const MAX_KEYS: usize = 128;
/// No device is larger, and sums of such sizes are far from overflowing.
const MAX_SIZE: u64 = 1 << 44;
const ADDRESS_END: u64 = 1 << 63;

/// What is wrong with a record.
type Fault = &'static str;

#[derive(Clone)]
pub enum Object {
    None,
    Bool(bool),
    Int(i64),
    Float(f64),
    Text(Rc<str>),
    /// An index into the snapshot's frames.
    Frame(u32),
    /// `None` for an action that says nothing of memory, or that is unknown.
    Event(Option<Rc<Entry>>),
    Block(Rc<BlockRecord>),
    Segment(Rc<Segment>),
    /// Before PyTorch 2.1, a block's stack was in a list of history records. This variant is one record, or
    /// that list.
    History {
        stack: u32,
    },
    /// Any other dictionary.
    Dict(Rc<Dict>),
    EmptyList,
    /// A list of frames, as an index into the snapshot's stacks.
    Stack(u32),
    Trace(Rc<Trace>),
    Traces(Rc<[Rc<Trace>]>),
    Blocks(Rc<[BlockRecord]>),
    Segments(Rc<[Rc<Segment>]>),
    OtherList,
    Bad(&'static str),
}

impl Object {
    pub fn text(bytes: &[u8]) -> Self {
        Self::Text(String::from_utf8_lossy(&bytes[..bytes.len().min(MAX_TEXT_BYTES)]).into())
    }

    /// The error to report when this object is not what was expected: its own if it is `Bad`, or else
    /// `problem`.
    pub fn fault_or(&self, problem: &'static str) -> &'static str {
        if let Self::Bad(fault) = self { fault } else { problem }
    }
}

/// A block before its segment is known.
#[derive(Clone, Copy)]
pub struct BlockRecord {
    /// If the address is missing, the block directly follows the previous one.
    address: Option<u64>,
    size: u64,
    /// `None` if the block is not live.
    stack: Option<u32>,
}

#[derive(Default)]
pub struct Dict(Vec<(Rc<str>, Object)>);

impl Dict {
    /// `items` alternate between keys and values.
    pub fn extend(&mut self, mut items: impl Iterator<Item = Object>) {
        self.0.reserve((items.size_hint().0 / 2).min(MAX_KEYS));
        while let (Some(key), Some(value)) = (items.next(), items.next()) {
            if let Object::Text(key) = key
                && self.0.len() < MAX_KEYS
            {
                self.0.push((key, value));
            }
        }
    }

    pub fn has(&self, key: &str) -> bool {
        self.0.iter().any(|(name, _)| **name == *key)
    }

    /// `Object::None` if there is no such key.
    pub fn get(&self, key: &str) -> &Object {
        self.0.iter().rfind(|(name, _)| **name == *key).map_or(&Object::None, |(_, value)| value)
    }

    pub fn without_containers(mut self) -> Self {
        self.0.retain(|(_, value)| {
            matches!(value, Object::Bool(_) | Object::Int(_) | Object::Float(_) | Object::Text(_))
        });
        self
    }

    pub fn as_text(&self) -> BTreeMap<String, String> {
        let entries = self.0.iter().filter_map(|(name, value)| {
            let value = match value {
                Object::Bool(flag) => flag.to_string(),
                Object::Int(number) => number.to_string(),
                Object::Float(number) => number.to_string(),
                Object::Text(text) if !text.is_empty() => text.to_string(),
                _ => return None,
            };
            Some((name.to_string(), value))
        });
        entries.collect()
    }

    fn number(&self, key: &str) -> Option<u64> {
        if let Object::Int(number) = self.get(key) { Some(*number as u64) } else { None }
    }

    fn size(&self, key: &str) -> Result<u64, Fault> {
        self.number(key).filter(|&size| size <= MAX_SIZE).ok_or("a size is missing or absurd")
    }

    fn address(&self, key: &str) -> Option<u64> {
        self.number(key).filter(|&address| address < ADDRESS_END)
    }

    fn text(&self, key: &str) -> Option<&Rc<str>> {
        if let Object::Text(text) = self.get(key) { Some(text) } else { None }
    }

    pub fn stack(&self) -> Result<u32, Fault> {
        match self.get("frames") {
            Object::Stack(stack) => Ok(*stack),
            Object::None | Object::EmptyList => Ok(0),
            _ => Err("a stack is not a list of frames"),
        }
    }

    pub fn frame(&self) -> Frame {
        Frame {
            file: self.text("filename").cloned().unwrap_or_default(),
            function: self.text("name").cloned().unwrap_or_default(),
            line: self.number("line").and_then(|line| line.try_into().ok()).unwrap_or(0),
        }
    }

    pub fn event(&self) -> Result<Option<Entry>, Fault> {
        let action = match self.text("action").map_or("", |name| name) {
            "alloc" => Action::Allocate,
            "free_requested" => Action::FreeRequested,
            "free_completed" | "free" => Action::FreeCompleted,
            "segment_alloc" | "segment_map" => Action::Reserve,
            "segment_free" | "segment_unmap" => Action::Release,
            "oom" => Action::OutOfMemory { device_free: self.number("device_free") },
            _ => return Ok(None),
        };
        let (address, size) = match action {
            Action::OutOfMemory { .. } => (0, self.number("size").unwrap_or(0)),
            _ => (self.address("addr").ok_or("an event has no address")?, self.size("size")?),
        };
        let (stream, unix_micros) = (self.number("stream").unwrap_or(0), self.number("time_us").unwrap_or(0));
        Ok(Some(Entry { action, address, size, stream, stack: self.stack()?, unix_micros }))
    }

    pub fn block(&self) -> Result<BlockRecord, Fault> {
        let is_live = self.text("state").is_some_and(|state| &**state == "active_allocated");
        let stack =
            || if let Object::History { stack } = self.get("history") { Ok(*stack) } else { self.stack() };
        let stack = is_live.then(stack).transpose()?;
        Ok(BlockRecord { address: self.address("address"), size: self.size("size")?, stack })
    }

    pub fn segment(&self) -> Result<Segment, Fault> {
        let device = self.number("device").unwrap_or(0);
        let mut segment = Segment {
            device: device.try_into().map_err(|_| "a segment is past the limit of 256 devices")?,
            address: self.address("address").ok_or("a segment has no address")?,
            size: self.size("total_size")?,
            stream: self.number("stream").unwrap_or(0),
            blocks: Vec::new(),
        };
        let blocks = match self.get("blocks") {
            Object::Blocks(blocks) => &blocks[..],
            Object::None | Object::EmptyList => &[],
            other => return Err(other.fault_or("a segment's blocks are not a list of blocks")),
        };
        let mut next = segment.address;
        for &BlockRecord { address, size, stack } in blocks {
            let address = address.unwrap_or(next);
            next = (address + size).min(ADDRESS_END);
            segment.blocks.extend(stack.map(|stack| Block { address, size, stack }));
        }
        Ok(segment)
    }
}
