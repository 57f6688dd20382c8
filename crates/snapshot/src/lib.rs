//! Reads and writes PyTorch's memory snapshots.
//!
//! A snapshot is read as a stream. `opcodes` and `unpickle`, or `json`, hand objects to `records`, which
//! keeps only what a `Snapshot` needs. `import` then replays the `Snapshot` as a capture.

#![forbid(unsafe_code)]

mod device_trace;
mod export;
mod import;
mod json;
mod object;
mod opcodes;
mod origins;
mod pickle;
mod ranges;
mod read;
mod records;
mod rewind;
mod snapshot;
mod trace;
mod unpickle;

use std::io;

pub use export::export;
pub use import::{Events, import};
pub use snapshot::Snapshot;

#[derive(Debug, thiserror::Error)]
pub enum SnapshotError {
    #[error("{0}")]
    Io(io::Error),
    #[error("the snapshot is past the limit of {0}")]
    Limit(&'static str),
    #[error("the snapshot ends early; was it copied whole?")]
    Truncated,
    #[error("not a PyTorch memory snapshot: byte {offset} is pickle opcode {opcode:#04x}, not plain data")]
    NotData { opcode: u8, offset: u64 },
    #[error("not valid JSON: {0}")]
    Json(serde_json::Error),
    #[error("not a PyTorch memory snapshot: {0}")]
    Malformed(&'static str),
}

impl From<io::Error> for SnapshotError {
    fn from(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::UnexpectedEof { Self::Truncated } else { Self::Io(error) }
    }
}
