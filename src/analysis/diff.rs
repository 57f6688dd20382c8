//! What changed between two captures, or two moments of one.

use serde::Serialize;

use super::{Memory, Report, Site};
use crate::ledger::capture::{Capture, Moment};

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Diff {
    pub format: u32,
    pub simulated: bool,
    /// Device and host memory together.
    pub bytes_before: u64,
    pub bytes_after: u64,
    /// What grew most comes first, and what shrank most last.
    pub changes: Vec<Change>,
    /// What differs between the two machines.
    pub facts: Vec<FactChange>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Change {
    pub memory: Memory,
    pub holder: Option<String>,
    /// As it is afterwards, unless it is gone.
    pub site: Site,
    /// Where the line was before, if it has moved.
    pub moved_from: Option<u32>,
    pub bytes_before: u64,
    pub bytes_after: u64,
    pub blocks_before: u64,
    pub blocks_after: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct FactChange {
    pub name: String,
    pub before: Option<String>,
    pub after: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct NoSuchMark(String);

/// Two runs, each of any number of processes.
pub fn diff(_before: &Report, _after: &Report) -> Diff {
    Diff::default()
}

/// Two marks of one process, by name.
pub fn diff_marks(_capture: &Capture, _before: &str, _after: &str) -> Result<Diff, NoSuchMark> {
    Ok(Diff::default())
}

pub fn diff_moments(_capture: &Capture, _before: &Moment, _after: &Moment) -> Diff {
    Diff::default()
}
