//! The report: what analysis makes of captures. These types, serialised, are the JSON report.
//!
//! Sizes are bytes, and `None` means unknown.

mod device;
mod finding;
mod host;

use std::collections::BTreeMap;

use serde::Serialize;

pub use device::{
    Budget, BudgetRole, ByRole, DeviceReport, Fit, MisuseReport, ModuleShare, OutOfMemoryReport, Peak,
    Saving, SavingKind, Segment, Share, ShortageKind, Span, StepPhase, TensorReport,
};
pub use finding::{BackwardSite, Finding, Memory, Rise, Site, StackFrame, StoredAt, Verdict};
pub use host::{Figure, HostReport, HostSplit, Resident};

use vramtrace_capture::{AttachMode, Ending, total};

pub const FORMAT: u32 = 1;

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Report {
    pub format: u32,
    /// Some figure came from the simulated GPU.
    pub simulated: bool,
    /// By rank, then host and pid. Empty if nothing was recorded, which is not the same as no leak.
    pub processes: Vec<ProcessReport>,
    /// The processes that are alike, those with an alarm first. Every process is in one group.
    pub groups: Vec<Group>,
    /// Under `--host`, what several processes of one host held at once, with what they share counted once.
    pub resident_bytes: Option<u64>,
    /// A process passes the gate while its alarms together hold less than this.
    pub leak_threshold: u64,
    pub unused_suppressions: Vec<String>,
    /// How many files were left out because they could not be read.
    #[serde(skip)]
    pub unreadable_captures: usize,
}

impl Report {
    pub fn findings(&self) -> impl Iterator<Item = &Finding> {
        self.processes.iter().flat_map(|process| &process.findings)
    }
}

/// Processes with the same alarms at the same lines, and about as much memory.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Group {
    /// Indices into `Report::processes`. The first stands for them all: in a large group the others have
    /// no stacks, timelines or segments.
    pub processes: Vec<usize>,
    /// How this group differs from the largest one.
    pub differs: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct ProcessReport {
    pub pid: u32,
    pub rank: Option<u32>,
    pub host: String,
    pub command: Vec<String>,
    pub directory: String,
    #[serde(skip)]
    pub start_ticks: u64,
    pub way: AttachMode,
    pub ending: Ending,
    /// `None` if it is running, was killed, or is not known.
    pub exit_status: Option<i32>,
    /// The capture file was cut short.
    #[serde(skip)]
    pub is_truncated: bool,
    pub simulated: bool,
    pub millis: u64,
    /// Versions, thread counts and allocator settings.
    pub facts: BTreeMap<String, String>,
    /// What was taken for a step. `None` if no loop showed.
    pub steps: Option<Steps>,
    /// False if the run was too short to tell a leak from warm-up.
    pub judged: bool,
    /// What grew without an explanation, and may be a leak. A note says what it is.
    pub unexplained_bytes: u64,
    /// The moments at which each finding's `timeline` is read.
    pub timeline: Vec<Point>,
    pub devices: Vec<DeviceReport>,
    pub host_memory: Option<HostReport>,
    /// Alarms first, then by size.
    pub findings: Vec<Finding>,
    /// The moment that `findings` and `devices` are of.
    #[serde(skip)]
    pub event: u64,
    /// What is live at the moment of asking, or when the program's last line had run. `findings` are of its last step.
    pub now: Option<Now>,
    /// Parameters that cost a multiple of their size, the dearest first.
    pub parameters: Vec<ParameterCost>,
    pub out_of_memory: Vec<OutOfMemoryReport>,
    pub misuse: Vec<MisuseReport>,
    /// What makes this report less than complete, and how to get a better one.
    pub notes: Vec<String>,
}

impl ProcessReport {
    /// The step at whose end `findings` were read, if they were read at one.
    pub fn step_of_findings(&self) -> Option<u64> {
        let has_steps = self.steps.as_ref().is_some_and(|steps| steps.kind != StepKind::Events);
        let last = self.timeline.last().filter(|last| has_steps && last.event == self.event)?;
        // A step that the program died in has no end.
        self.exit_status.is_none_or(|status| status == 0).then_some(last.step)
    }

    /// What the alarms that are not suppressed hold.
    pub fn leaked_bytes(&self) -> u64 {
        total(self.findings.iter().filter(|finding| finding.is_alarm()).map(|finding| finding.bytes))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum StepKind {
    /// The program called `step()`.
    Marked,
    /// A pass of a loop.
    #[default]
    Loop,
    /// No loop showed, so time is counted in allocations and frees.
    Events,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Steps {
    pub kind: StepKind,
    /// The steps completed.
    pub count: u64,
    /// The loop statement, or failing that the call that it repeats.
    pub file: Option<String>,
    pub line: Option<u32>,
    pub function: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Point {
    pub step: u64,
    /// The process's count of allocations and frees.
    pub event: u64,
    pub millis: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Now {
    pub devices: Vec<DeviceNow>,
    /// Those on a device add up to its live bytes. They play no part in the gate.
    pub findings: Vec<Finding>,
    /// "180 MiB of a deleted ResNet and its Adam state are still kept by scheduler and loss; both must go"
    pub summary: Option<String>,
    /// Other variables hold the memory than at the last step, or a different amount of it.
    #[serde(skip)]
    pub differs: bool,
    /// It is of the moment when the program's last line had run.
    #[serde(skip)]
    pub is_at_end: bool,
    #[serde(skip)]
    pub event: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct DeviceNow {
    pub index: u8,
    pub live_bytes: u64,
    pub reserved_bytes: u64,
}

/// A parameter with the gradient and the optimizer state that it brings.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct ParameterCost {
    pub parameter: String,
    pub bytes: u64,
    pub gradient_bytes: u64,
    pub optimizer_bytes: u64,
    /// "costs four times its size: weight, gradient, two Adam buffers"
    pub summary: String,
}
