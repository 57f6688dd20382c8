//! Reads a snapshot from a pickle or from JSON, within a limit on its size.

use std::io::{self, Read};

use super::SnapshotError::{self, Truncated};
use super::records::Records;
use super::snapshot::Snapshot;
use super::{json, unpickle};

const MAX_BYTES: u64 = 4 << 30;
const TOO_LARGE: SnapshotError =
    SnapshotError::Limit("4 GiB; record fewer events, with _record_memory_history(max_entries=N)");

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
