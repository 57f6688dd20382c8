//! Which process a capture is of, and how its recording went.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// How vramtrace got into the process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AttachMode {
    #[default]
    Library,
    Installed,
    Shim,
    /// The capture was converted from a PyTorch snapshot.
    Snapshot,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    #[default]
    Running,
    /// It ran its exit handlers, so what is still live was never freed.
    Exited,
    /// It ended without them: a signal, `_exit` or `exec`.
    Cut,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Process {
    pub pid: u32,
    pub parent_pid: u32,
    pub host: String,
    pub rank: Option<u32>,
    /// The program, and its script or module if it is an interpreter. Other arguments may hold secrets.
    pub command: Vec<String>,
    pub directory: String,
    /// When the process started, in the kernel's ticks since boot. With `host` and `pid` it names the process.
    pub start_ticks: u64,
    /// When recording began, in Unix milliseconds.
    pub began_unix_millis: u64,
    /// How long it had been recording, and how many events it had seen, when the capture was taken.
    pub millis: u64,
    pub events: u64,
    pub way: AttachMode,
    pub ending: Ending,
    pub simulated: bool,
    /// What differs between machines: versions, thread counts and allocator settings.
    pub facts: BTreeMap<String, String>,
    /// What the report should pass on, such as an unknown Python.
    pub warnings: Vec<String>,
    /// Its frames have been given their symbols and source lines.
    pub resolved: bool,
    /// The lines of the user's files that were read while it ran.
    pub sources: Vec<super::SourceFile>,
    /// Installed packages that are the user's own code.
    pub user_packages: Vec<String>,
    /// The status that it passed to `exit`, or `_exit`.
    pub exit_status: Option<i32>,
    /// The folder from which the program compiled the vramtrace crate, if it links it.
    pub crate_folder: Option<String>,
}

/// What was left out at the ledger's limits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Dropped {
    /// Allocations that were not recorded.
    pub blocks: u64,
    /// Times that a new stack was not kept. Its blocks are recorded with no frames.
    pub stacks: u64,
    /// Times that a new owner label was not kept.
    pub owners: u64,
    pub incidents: u64,
}

/// The facts that analysis relies on. Each is absent unless true.
pub mod fact {
    pub const HOST_MEMORY: &str = "host memory";
    pub const CUDA_GRAPHS: &str = "CUDA graphs";
}
