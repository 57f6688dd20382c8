//! Reduces a snapshot's dictionaries and lists to small records, as soon as each is complete.
//!
//! Inner containers complete before outer ones, so a dictionary is recognised by its keys and a list by its
//! items. A malformed container becomes `Object::Bad`, which is an error only if the snapshot turns out to
//! need it.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::SnapshotError::{self, Limit, Malformed};
use super::object::{BlockRecord, Dict, Object};
use super::snapshot::{Frame, Segment, Snapshot};
use super::trace::{Trace, TraceWriter};

pub const MAX_DEVICES: usize = 256;
const MAX_FRAMES: usize = 1 << 18;
const MAX_FRAMES_IN_STACKS: usize = 1 << 26;
const MAX_EVENTS_AND_BLOCKS: usize = 1 << 27;

#[derive(Clone, Copy)]
pub enum Shape {
    List,
    Dict,
}

/// A dictionary or a list that is being filled. A list's first item decides its kind.
pub enum Container {
    Dict(Dict),
    EmptyList,
    Frames(Vec<u32>),
    Events(Box<TraceWriter>),
    Traces(Vec<Rc<Trace>>),
    Blocks(Vec<BlockRecord>),
    Segments(Vec<Rc<Segment>>),
    /// A list whose result is already known, whatever items follow.
    Decided(Object),
}

impl Container {
    pub fn new(shape: Shape) -> Self {
        match shape {
            Shape::List => Self::EmptyList,
            Shape::Dict => Self::Dict(Dict::default()),
        }
    }

    fn for_items_like(item: &Object) -> Self {
        match item {
            Object::Frame(_) => Self::Frames(Vec::with_capacity(64)),
            Object::Event(_) => Self::Events(Box::default()),
            Object::Trace(_) | Object::EmptyList => Self::Traces(Vec::new()),
            Object::Block(_) => Self::Blocks(Vec::new()),
            Object::Segment(_) => Self::Segments(Vec::new()),
            Object::History { .. } | Object::Bad(_) => Self::Decided(item.clone()),
            _ => Self::Decided(Object::OtherList),
        }
    }
}

pub struct Records {
    frames: FxHashMap<Frame, u32>,
    stacks: FxHashMap<Rc<[u32]>, u32>,
    frames_in_stacks: usize,
    /// How many events and blocks the file contains, and how many have been visited through references to
    /// them.
    stored: usize,
    visited: usize,
}

impl Records {
    pub fn new() -> Self {
        let stacks = FxHashMap::from_iter([(Rc::default(), 0)]);
        Self { frames: FxHashMap::default(), stacks, frames_in_stacks: 0, stored: 0, visited: 0 }
    }

    /// For a dictionary, `items` are keys and values in turn.
    pub fn fill(
        &mut self,
        container: &mut Container,
        mut items: impl Iterator<Item = Object>,
    ) -> Result<(), SnapshotError> {
        let Container::Dict(dict) = container else {
            return items.try_for_each(|item| self.append(container, item));
        };
        dict.extend(items);
        Ok(())
    }

    #[inline]
    fn append(&mut self, list: &mut Container, item: Object) -> Result<(), SnapshotError> {
        if let Container::EmptyList = list {
            *list = Container::for_items_like(&item);
        }
        match (&mut *list, item) {
            (Container::Frames(frames), Object::Frame(frame)) => frames.push(frame),
            (Container::Events(trace), Object::Event(entry)) => {
                self.store()?;
                entry.iter().for_each(|entry| trace.push(entry));
            }
            (Container::Blocks(blocks), Object::Block(block)) => {
                self.store()?;
                blocks.push(*block);
            }
            (Container::Segments(segments), Object::Segment(segment)) => {
                self.visit(segment.blocks.len())?;
                segments.push(segment);
            }
            // Traces past the device limit are not stored. One extra is enough to report the error.
            (Container::Traces(traces), _) if traces.len() > MAX_DEVICES => {}
            (Container::Traces(traces), Object::EmptyList) => traces.push(Rc::default()),
            (Container::Traces(traces), Object::Trace(trace)) => {
                self.visit(trace.len())?;
                traces.push(trace);
            }
            (Container::Decided(_), _) => {}
            (_, bad @ Object::Bad(_)) => *list = Container::Decided(bad),
            _ => *list = Container::Decided(Object::OtherList),
        }
        Ok(())
    }

    fn store(&mut self) -> Result<(), SnapshotError> {
        self.stored += 1;
        if self.stored > MAX_EVENTS_AND_BLOCKS { Err(Limit("134 million events and blocks")) } else { Ok(()) }
    }

    /// Counts visited records against a limit, since a small pickle can refer to one long list many times.
    fn visit(&mut self, records: usize) -> Result<(), SnapshotError> {
        self.visited += records;
        let is_too_many = self.visited > 8 * self.stored;
        if is_too_many { Err(Limit("eight uses of each event and block that it stores")) } else { Ok(()) }
    }

    pub fn close(&mut self, container: Container) -> Result<Object, SnapshotError> {
        Ok(match container {
            Container::Dict(dict) => self.close_dict(dict)?,
            Container::EmptyList => Object::EmptyList,
            Container::Frames(frames) => Object::Stack(self.stack(&frames)?),
            Container::Events(trace) => Object::Trace(trace.finish().into()),
            Container::Traces(traces) => Object::Traces(traces.into()),
            Container::Blocks(blocks) => Object::Blocks(blocks.into()),
            Container::Segments(segments) => Object::Segments(segments.into()),
            Container::Decided(object) => object,
        })
    }

    fn close_dict(&mut self, dict: Dict) -> Result<Object, SnapshotError> {
        let record = if dict.has("segments") {
            Ok(Object::Dict(dict.into()))
        } else if dict.has("action") {
            dict.event().map(|entry| Object::Event(entry.map(Rc::new)))
        } else if dict.has("filename") || dict.has("line") {
            Ok(Object::Frame(self.frame(dict.frame())?))
        } else if dict.has("total_size") || dict.has("blocks") {
            if let Object::Blocks(blocks) = dict.get("blocks") {
                self.visit(blocks.len())?;
            }
            dict.segment().map(|segment| Object::Segment(segment.into()))
        } else if dict.has("state") || dict.has("size") {
            dict.block().map(|block| Object::Block(block.into()))
        } else if dict.has("frames") {
            dict.stack().map(|stack| Object::History { stack })
        } else {
            Ok(Object::Dict(dict.without_containers().into()))
        };
        Ok(record.unwrap_or_else(Object::Bad))
    }

    fn frame(&mut self, frame: Frame) -> Result<u32, SnapshotError> {
        let next = self.frames.len() as u32;
        let index = *self.frames.entry(frame).or_insert(next);
        if self.frames.len() > MAX_FRAMES { Err(Limit("262,144 distinct frames")) } else { Ok(index) }
    }

    fn stack(&mut self, frames: &[u32]) -> Result<u32, SnapshotError> {
        if let Some(&index) = self.stacks.get(frames) {
            return Ok(index);
        }
        self.frames_in_stacks += frames.len();
        if self.frames_in_stacks > MAX_FRAMES_IN_STACKS {
            return Err(Limit("67 million frames in distinct stacks"));
        }
        let index = self.stacks.len() as u32;
        self.stacks.insert(frames.into(), index);
        Ok(index)
    }

    /// `root` is the file's outermost object.
    pub fn finish(self, root: &Object) -> Result<Snapshot, SnapshotError> {
        let no_keys = Dict::default();
        // `torch.cuda.memory_snapshot()` gives the segments alone.
        let (dict, segments) =
            if let Object::Dict(dict) = root { (&**dict, dict.get("segments")) } else { (&no_keys, root) };
        let segments = match segments {
            Object::Segments(segments) => segments.to_vec(),
            Object::EmptyList => Vec::new(),
            other => return Err(Malformed(other.fault_or("it has no segments"))),
        };
        let traces = match dict.get("device_traces") {
            Object::Traces(traces) if traces.len() > MAX_DEVICES => return Err(Limit("256 devices")),
            Object::Traces(traces) => traces.to_vec(),
            Object::None | Object::EmptyList => Vec::new(),
            other => return Err(Malformed(other.fault_or("its traces are not lists of events"))),
        };
        let settings =
            if let Object::Dict(settings) = dict.get("allocator_settings") { settings } else { &no_keys };
        let (stacks, frames) = (by_index(self.stacks), by_index(self.frames));
        Ok(Snapshot { segments, traces, stacks, frames, settings: settings.as_text() })
    }
}

fn by_index<T>(indices: FxHashMap<T, u32>) -> Vec<T> {
    let mut entries = Vec::from_iter(indices);
    entries.sort_unstable_by_key(|&(_, index)| index);
    entries.into_iter().map(|(value, _)| value).collect()
}
