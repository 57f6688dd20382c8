//! Where a process's resident memory is.

use std::ops::Range;

use serde::Serialize;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Figure {
    pub bytes: u64,
    pub bytes_per_step: Option<i64>,
}

/// Neither vramtrace's own memory nor the simulated GPU's is in any of these figures.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct HostReport {
    pub resident: Figure,
    /// The part of `resident` that is files, the program's code among them, and shared memory.
    pub files: Figure,
    /// The rest of `resident`, under `--host`.
    pub split: Option<HostSplit>,
    /// For the child of a fork: the part of `resident` that it shares with no other process.
    pub private_bytes: Option<u64>,
    /// The step after which the figures were read.
    pub step: Option<u64>,
    /// In Unix milliseconds.
    #[serde(skip)]
    pub lifetime: Range<u64>,
    /// Every reading, oldest first. The figures above are of the last.
    #[serde(skip)]
    pub history: Vec<Resident>,
}

/// Resident memory at one moment. The parts add up to it; without `--host`, only `files` is told from the rest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Resident {
    pub event: u64,
    pub tensors: u64,
    pub other_heap: u64,
    pub kept_by_malloc: u64,
    pub other_mappings: u64,
    pub files: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct HostSplit {
    pub tensors: Figure,
    pub other_heap: Figure,
    /// Freed, but not given back to the system.
    pub kept_by_malloc: Figure,
    /// Python's small objects, threads' stacks, libraries' data and the program's own mappings.
    pub other_mappings: Figure,
}
