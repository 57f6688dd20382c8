//! What a snapshot says, in its own terms. Unknown keys and actions are passed over.

use std::collections::{BTreeMap, HashMap};

use super::SnapshotError::{self, Limit, Malformed};
use super::unpickle::{Pickle, Value};

const MAX_DEVICES: usize = 256;
const MAX_FRAMES: usize = 1 << 18;
/// Longer names, which C++ templates make, are cut.
const MAX_NAME_BYTES: usize = 1024;
/// No device is larger, and sums of such sizes are far from overflowing.
const MAX_SIZE: u64 = 1 << 44;

#[derive(Debug, Default)]
pub struct Snapshot {
    /// As they were when the snapshot was taken.
    pub segments: Vec<Segment>,
    /// By device. A trace ends at the snapshot, but may begin mid-run.
    pub traces: Vec<Vec<Entry>>,
    /// Indices into `frames`, innermost first. Stack 0 is empty.
    pub stacks: Vec<Vec<u32>>,
    pub frames: Vec<Frame>,
    pub settings: BTreeMap<String, String>,
}

#[derive(Debug)]
pub struct Segment {
    pub device: u8,
    pub address: u64,
    pub size: u64,
    pub stream: u64,
    /// Only the live ones.
    pub blocks: Vec<Block>,
}

#[derive(Clone, Copy, Debug)]
pub struct Block {
    pub address: u64,
    pub size: u64,
    pub stack: u32,
}

#[derive(Clone, Copy, Debug)]
pub struct Entry {
    pub action: Action,
    pub address: u64,
    /// For a tensor, the bytes asked for, before rounding.
    pub size: u64,
    pub stream: u64,
    pub stack: u32,
    pub unix_micros: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Allocate,
    FreeRequested,
    FreeCompleted,
    /// A segment was allocated, or part of one was mapped.
    Reserve,
    Release,
    OutOfMemory {
        device_free: Option<u64>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    pub file: String,
    pub function: String,
    pub line: u32,
}

impl Snapshot {
    pub fn parse(bytes: &[u8]) -> Result<Self, SnapshotError> {
        let pickle = Pickle::parse(bytes)?;
        let snapshot = Self { stacks: vec![Vec::new()], ..Self::default() };
        let (stacks, frames, frames_by_dict) = Default::default();
        Reader { pickle: &pickle, budget: pickle.values, snapshot, stacks, frames, frames_by_dict }.read()
    }
}

struct Reader<'a> {
    pickle: &'a Pickle<'a>,
    /// How many more items of lists may be visited.
    budget: usize,
    snapshot: Snapshot,
    /// By the pickle's list.
    stacks: HashMap<u32, u32>,
    frames: HashMap<Frame, u32>,
    frames_by_dict: HashMap<u32, u32>,
}

impl<'a> Reader<'a> {
    fn read(mut self) -> Result<Snapshot, SnapshotError> {
        let (pickle, root) = (self.pickle, self.pickle.root);
        // `torch.cuda.memory_snapshot()` gives the segments alone.
        let segments = if pickle.list(root).is_some() { root } else { pickle.get(root, "segments") };
        pickle.list(segments).ok_or(Malformed("it has no segments"))?;
        for &segment in self.items(segments)? {
            let segment = self.segment(segment)?;
            self.snapshot.segments.push(segment);
        }
        for &trace in self.items(pickle.get(root, "device_traces"))? {
            if self.snapshot.traces.len() == MAX_DEVICES {
                return Err(Limit("256 devices"));
            }
            let entries = self.items(trace)?.iter().filter_map(|&entry| self.entry(entry).transpose());
            let entries = entries.collect::<Result<_, _>>()?;
            self.snapshot.traces.push(entries);
        }
        for (name, value) in pickle.entries(pickle.get(root, "allocator_settings")) {
            let value = match value {
                Value::Bool(flag) => flag.to_string(),
                Value::Int(number) => number.to_string(),
                Value::Float(number) => number.to_string(),
                _ => pickle.text(value).map(short_text).unwrap_or_default(),
            };
            self.snapshot.settings.extend((!value.is_empty()).then(|| (short_text(name), value)));
        }
        Ok(self.snapshot)
    }

    /// A small pickle can name one long list many times over.
    fn items(&mut self, list: Value) -> Result<&'a [Value], SnapshotError> {
        let items = self.pickle.list(list).unwrap_or_default();
        self.budget =
            self.budget.checked_sub(items.len()).ok_or(Limit("one record for each value it stores"))?;
        Ok(items)
    }

    fn number(&self, dict: Value, key: &str) -> Option<u64> {
        if let Value::Int(number) = self.pickle.get(dict, key) { Some(number as u64) } else { None }
    }

    fn size(&self, dict: Value, key: &str) -> Result<u64, SnapshotError> {
        self.number(dict, key)
            .filter(|&size| size <= MAX_SIZE)
            .ok_or(Malformed("a size is missing or absurd"))
    }

    fn address(&self, dict: Value, key: &str) -> Option<u64> {
        self.number(dict, key).filter(|&address| address < 1 << 63)
    }

    fn text(&self, dict: Value, key: &str) -> &'a [u8] {
        self.pickle.text(self.pickle.get(dict, key)).unwrap_or_default()
    }

    fn segment(&mut self, dict: Value) -> Result<Segment, SnapshotError> {
        let mut segment = Segment {
            device: self.number(dict, "device").unwrap_or(0).try_into().map_err(|_| Limit("256 devices"))?,
            address: self.address(dict, "address").ok_or(Malformed("a segment has no address"))?,
            size: self.size(dict, "total_size")?,
            stream: self.number(dict, "stream").unwrap_or(0),
            blocks: Vec::new(),
        };
        let mut next = segment.address;
        for &block in self.items(self.pickle.get(dict, "blocks"))? {
            let (address, size) = (self.address(block, "address").unwrap_or(next), self.size(block, "size")?);
            next = (address + size).min(1 << 63);
            if self.text(block, "state") == b"active_allocated" {
                // Before PyTorch 2.1 the frames were in a history.
                let history = self.pickle.list(self.pickle.get(block, "history")).unwrap_or_default();
                let stack = self.stack(history.first().copied().unwrap_or(block))?;
                segment.blocks.push(Block { address, size, stack });
            }
        }
        Ok(segment)
    }

    fn entry(&mut self, dict: Value) -> Result<Option<Entry>, SnapshotError> {
        let action = match self.text(dict, "action") {
            b"alloc" => Action::Allocate,
            b"free_requested" => Action::FreeRequested,
            b"free_completed" | b"free" => Action::FreeCompleted,
            b"segment_alloc" | b"segment_map" => Action::Reserve,
            b"segment_free" | b"segment_unmap" => Action::Release,
            b"oom" => Action::OutOfMemory { device_free: self.number(dict, "device_free") },
            _ => return Ok(None),
        };
        let (address, size) = match action {
            Action::OutOfMemory { .. } => (0, self.number(dict, "size").unwrap_or(0)),
            _ => (
                self.address(dict, "addr").ok_or(Malformed("an event has no address"))?,
                self.size(dict, "size")?,
            ),
        };
        let stream = self.number(dict, "stream").unwrap_or(0);
        let unix_micros = self.number(dict, "time_us");
        Ok(Some(Entry { action, address, size, stream, stack: self.stack(dict)?, unix_micros }))
    }

    fn stack(&mut self, dict: Value) -> Result<u32, SnapshotError> {
        let list = self.pickle.get(dict, "frames");
        let Value::List(key) = list else { return Ok(0) };
        if let Some(&stack) = self.stacks.get(&key) {
            return Ok(stack);
        }
        let frames = self.items(list)?.iter().map(|&frame| self.frame(frame)).collect::<Result<_, _>>()?;
        let stack = self.snapshot.stacks.len() as u32;
        self.snapshot.stacks.push(frames);
        self.stacks.insert(key, stack);
        Ok(stack)
    }

    fn frame(&mut self, dict: Value) -> Result<u32, SnapshotError> {
        let Value::Dict(key) = dict else { return Err(Malformed("a frame is not a dictionary")) };
        if let Some(&index) = self.frames_by_dict.get(&key) {
            return Ok(index);
        }
        let frame = Frame {
            file: short_text(self.text(dict, "filename")),
            function: short_text(self.text(dict, "name")),
            line: self.number(dict, "line").and_then(|line| line.try_into().ok()).unwrap_or(0),
        };
        let all = &mut self.snapshot.frames;
        let index = *self.frames.entry(frame).or_insert_with_key(|frame| {
            all.push(frame.clone());
            all.len() as u32 - 1
        });
        self.frames_by_dict.insert(key, index);
        if all.len() > MAX_FRAMES { Err(Limit("262,144 distinct frames")) } else { Ok(index) }
    }
}

fn short_text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(&bytes[..bytes.len().min(MAX_NAME_BYTES)]).into_owned()
}
