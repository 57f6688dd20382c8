//! PyTorch's memory snapshots, both ways.

#![forbid(unsafe_code)]

mod export;
mod history;
mod import;
mod origins;
mod pickle;
mod ranges;
mod rewind;
mod snapshot;
mod unpickle;

use std::fs::File;
use std::io::Read;
use std::path::Path;

pub use export::export;
pub use import::import;
pub use snapshot::Snapshot;

use crate::ledger::Capture;

const MAX_FILE_BYTES: u64 = 2 << 30;

#[derive(Debug, thiserror::Error)]
pub enum SnapshotError {
    #[error("{0}")]
    Io(#[from] std::io::Error),
    #[error("the snapshot is past the limit of {0}")]
    Limit(&'static str),
    #[error("the snapshot ends early; was it copied whole?")]
    Truncated,
    #[error("not a PyTorch memory snapshot: byte {offset} is pickle opcode {opcode:#04x}, not plain data")]
    NotData { opcode: u8, offset: usize },
    #[error("not a PyTorch memory snapshot: {0}")]
    Malformed(&'static str),
}

/// Whether a file that begins with these bytes is a pickle, of protocol 2 to 5.
pub fn is_snapshot(start: &[u8]) -> bool {
    matches!(start, [0x80, 2..=5, ..])
}

/// Reads a snapshot file as a capture.
pub fn read(path: &Path) -> Result<Capture, SnapshotError> {
    let mut capture = import(&read_snapshot(path)?)?;
    capture.process.command = vec![path.display().to_string()];
    Ok(capture)
}

fn read_snapshot(path: &Path) -> Result<Snapshot, SnapshotError> {
    let too_large = SnapshotError::Limit("2 GiB");
    let file = File::open(path)?;
    if file.metadata()?.len() > MAX_FILE_BYTES {
        return Err(too_large);
    }
    let mut bytes = Vec::new();
    if file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_FILE_BYTES {
        return Err(too_large);
    }
    Snapshot::parse(&bytes)
}
