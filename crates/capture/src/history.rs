//! How much each origin held, over time. Time is the process's count of allocations and frees.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{FrameId, OriginId};

/// What one origin holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Level {
    pub origin: OriginId,
    pub bytes: u64,
    pub blocks: u64,
}

/// A figure for the whole process that no block accounts for, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Gauge {
    Resident,
    /// The part of `Resident` that is backed by files or shared memory.
    ResidentShared,
    /// The part of `Resident` that is vramtrace's own.
    ResidentOurs,
    /// The part of `Resident` that is the simulated GPU's device memory.
    ResidentSimulated,
    /// The part of `Resident` that no other process shares. Read only in the child of a fork.
    ResidentPrivate,
    /// The heap that vramtrace and the simulated GPU hold, which is not in `ResidentOurs`.
    HeapOurs,
    /// By malloc's own count, less vramtrace's.
    HeapInUse,
    /// Freed, but kept by malloc.
    HeapKept,
}

/// What a series counts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Clock {
    /// The program's calls of `step()`.
    Marked,
    /// The passes of a loop, counted each time that control returns to one call inside it.
    Loop {
        /// The frames down to that call, outermost first. The loop is in the last of them that is in one.
        path: Vec<FrameId>,
    },
    /// Allocations and frees, for a program in which no loop shows. A pass is an event.
    Events,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sample {
    /// The passes completed. A loop's sample is taken just before the next pass allocates.
    pub pass: u64,
    pub event: u64,
    /// Since the process began recording.
    pub millis: u64,
    /// The origins whose level differs from the previous sample's (from zero, for the first).
    pub changes: Vec<Level>,
    /// Empty where reading them would have slowed the program.
    pub gauges: Vec<(Gauge, u64)>,
}

/// Samples at evenly spaced passes, and then one at the last completed pass. The spacing doubles as needed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Series {
    pub clock: Clock,
    /// The event at which the first pass began.
    pub began: u64,
    pub samples: Vec<Sample>,
}

impl Series {
    /// Each origin's level at every sample. Origins that were empty at all of them are left out.
    pub fn levels(&self) -> BTreeMap<OriginId, Vec<Level>> {
        let mut levels = BTreeMap::<OriginId, Vec<Level>>::new();
        let extend = |row: &mut Vec<Level>, origin, length| {
            row.resize(length, row.last().copied().unwrap_or(Level { origin, bytes: 0, blocks: 0 }));
        };
        for (index, sample) in self.samples.iter().enumerate() {
            for change in &sample.changes {
                let row = levels.entry(change.origin).or_default();
                extend(row, change.origin, index);
                row.push(*change);
            }
        }
        for (&origin, row) in &mut levels {
            extend(row, origin, self.samples.len());
        }
        levels
    }
}

/// Every origin that held memory at one event.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Moment {
    pub event: u64,
    pub millis: u64,
    pub levels: Vec<Level>,
}

/// A moment that the program named.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    pub name: String,
    pub moment: Moment,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Device {
    pub index: u8,
    pub name: Option<String>,
    pub total_bytes: Option<u64>,
    /// In use on the device but not reserved by any block: the context, and other processes.
    pub other_bytes: Option<u64>,
    pub peak_live_bytes: u64,
    pub peak_reserved_bytes: u64,
    /// This device's origins at the peak of live bytes, or within 1/64 of it.
    pub peak: Moment,
}
