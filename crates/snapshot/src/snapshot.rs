//! The contents of a snapshot, before conversion to a capture.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::trace::Trace;

#[derive(Debug, Default)]
pub struct Snapshot {
    /// The segments at the moment when the snapshot was taken.
    pub(super) segments: Vec<Rc<Segment>>,
    /// By device. A trace ends at the snapshot, but may begin mid-run.
    pub(super) traces: Vec<Rc<Trace>>,
    /// Indices into `frames`, innermost first. Stack 0 is empty.
    pub(super) stacks: Vec<Rc<[u32]>>,
    pub(super) frames: Vec<Frame>,
    pub(super) settings: BTreeMap<String, String>,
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

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    pub file: Rc<str>,
    pub function: Rc<str>,
    pub line: u32,
}
