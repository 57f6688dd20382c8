//! The contents of a snapshot, before conversion to a capture.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::rc::Rc;

use super::SnapshotError::{self, Truncated};
use super::records::Records;
use super::trace::Trace;
use super::{json, unpickle};

const MAX_BYTES: u64 = 4 << 30;
const TOO_LARGE: SnapshotError =
    SnapshotError::Limit("4 GiB; record fewer events, with _record_memory_history(max_entries=N)");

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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    pub action: Action,
    pub address: u64,
    /// For a tensor, the bytes asked for, before rounding.
    pub size: u64,
    pub stream: u64,
    pub stack: u32,
    /// 0 where it is unknown.
    pub unix_micros: u64,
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
    pub file: Rc<str>,
    pub function: Rc<str>,
    pub line: u32,
}

impl Snapshot {
    /// Refuses a file by its size, before any of it is read.
    pub fn check_size(bytes: u64) -> Result<(), SnapshotError> {
        if bytes > MAX_BYTES { Err(TOO_LARGE) } else { Ok(()) }
    }

    /// A pickle is read twice, so `open` must give it from its start each time.
    pub fn from_pickle<R: Read>(mut open: impl FnMut() -> io::Result<R>) -> Result<Self, SnapshotError> {
        let uses = within_limit(open()?, unpickle::count_uses)?;
        let mut records = Records::new();
        let root = within_limit(open()?, |input| unpickle::unpickle(input, uses, &mut records))?;
        records.finish(&root)
    }

    pub fn from_json(input: impl Read) -> Result<Self, SnapshotError> {
        let mut records = Records::new();
        let root = within_limit(input, |input| json::parse(input, &mut records))?;
        records.finish(&root)
    }
}

/// Enforces the size limit while reading, since a compressed file's real size is not known in advance.
fn within_limit<T>(
    input: impl Read,
    read: impl FnOnce(&mut dyn Read) -> Result<T, SnapshotError>,
) -> Result<T, SnapshotError> {
    let mut input = input.take(MAX_BYTES + 1);
    // A decompressor checks its checksum only at the end.
    let outcome =
        read(&mut input).and_then(|value| Ok(io::copy(&mut input, &mut io::sink()).map(|_| value)?));
    match outcome {
        Ok(_) | Err(Truncated) if input.limit() == 0 => Err(TOO_LARGE),
        outcome => outcome,
    }
}
