//! Findings and their sites.

use serde::Serialize;

use super::Steps;
use vramtrace_capture::{Holder, Level, Role, Step};

/// In the order in which a report lists them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Leak,
    Garbage,
    Unfreed,
    Fragmentation,
    /// It grew, but on purpose: it was used afterwards, or has a bound.
    Gathered,
    Library,
    #[default]
    Steady,
}

impl Verdict {
    pub const ALL: [Self; 7] = [
        Self::Leak,
        Self::Garbage,
        Self::Unfreed,
        Self::Fragmentation,
        Self::Gathered,
        Self::Library,
        Self::Steady,
    ];

    pub fn is_alarm(self) -> bool {
        matches!(self, Self::Leak | Self::Garbage | Self::Unfreed)
    }

    /// Whether it is a verdict on memory that grew.
    pub fn is_pile(self) -> bool {
        matches!(self, Self::Leak | Self::Gathered)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Leak => "leak",
            Self::Garbage => "garbage",
            Self::Unfreed => "unfreed",
            Self::Fragmentation => "fragmentation",
            Self::Gathered => "gathered",
            Self::Library => "library",
            Self::Steady => "steady",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Memory {
    #[default]
    Device,
    Host,
}

/// The memory that one holder keeps for one reason; with no holder known, one site's.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Finding {
    pub verdict: Verdict,
    pub memory: Memory,
    /// `None` for host memory.
    pub device: Option<u8>,
    pub bytes: u64,
    pub blocks: u64,
    pub bytes_per_step: Option<u64>,
    /// For memory that grows: the loop that it grows with, and for how many of its steps it has.
    pub growing: Option<Steps>,
    /// For memory that grows only in some steps.
    pub rise: Option<Rise>,
    /// For a leak on a device: how many more steps the device has room for.
    pub steps_until_full: Option<u64>,
    /// For what was gathered on a device: its part of the peak of live bytes, from 0 to 1.
    pub share_of_peak: Option<f64>,
    /// The evidence for the verdict, or what was assumed, in words.
    pub reason: Option<String>,
    /// It is held, but no operator has touched it for most of the run.
    pub is_idle: bool,
    /// Its bytes are no part of the device's live bytes: they are not in blocks, or are of another moment.
    pub is_apart: bool,
    /// A Python path, a Rust owner, or a library's workspace.
    pub holder: Option<String>,
    /// For a leak: the part of the holder that grows.
    pub container: Option<String>,
    /// For a leak: the statement that puts the memory in its holder.
    pub stored_at: Option<StoredAt>,
    /// The part of `bytes` that the holder alone keeps.
    pub retained_bytes: Option<u64>,
    /// Other holders of the same memory: cutting only one frees nothing.
    pub also_held_by: Vec<String>,
    pub role: Option<Role>,
    /// What the memory is, in words: "parameters", "cuBLAS workspace".
    pub what: Option<String>,
    pub advice: String,
    /// The suppression that matched it.
    pub suppressed_by: Option<String>,
    /// Largest first. Their bytes add up to the finding's.
    pub sites: Vec<Site>,
    /// Bytes at each point of the process's timeline. Empty for fragmentation, which is not live memory.
    pub timeline: Vec<u64>,
    /// The advice says exactly what to change.
    #[serde(skip)]
    pub is_avoidable: bool,
    /// It is the sum of the findings that were too many to list, and comes after them.
    #[serde(skip)]
    pub is_remainder: bool,
    /// The steps that `holder` spells, if it is a path, and how many of them `container` spells.
    #[serde(skip)]
    pub path: Option<Holder>,
    #[serde(skip)]
    pub container_steps: Option<usize>,
    /// What each of the capture's origins has of it. Empty for fragmentation.
    #[serde(skip)]
    pub origins: Vec<Level>,
}

impl Finding {
    pub fn set_holder(&mut self, path: Holder, container_steps: Option<usize>) {
        self.holder = Some(path.to_string());
        self.container = container_steps.map(|steps| path.prefix(steps).to_string());
        (self.path, self.container_steps) = (Some(path), container_steps);
    }

    /// Whether the holder already says what the memory is, as `net.parameters()` does.
    pub fn is_described_by_holder(&self) -> bool {
        let step = match self.role {
            Some(Role::Parameter) => Step::Parameters,
            Some(Role::Buffer) => Step::Buffers,
            Some(Role::Activation) => Step::Saved,
            _ => return false,
        };
        self.path.as_ref().is_some_and(|path| path.passes(&step))
    }

    pub fn is_alarm(&self) -> bool {
        self.verdict.is_alarm() && self.suppressed_by.is_none()
    }
}

/// What a pile gains each time that it grows.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Rise {
    pub bytes: u64,
    pub every_steps: u64,
    /// The user's function that allocates it, unless the loop is in that function.
    pub function: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct StoredAt {
    pub file: String,
    pub line: u32,
    pub source: String,
    /// No other statement of the user's stores to the container.
    pub certain: bool,
}

/// The innermost frame in the user's own code.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Site {
    pub file: Option<String>,
    pub line: Option<u32>,
    pub function: Option<String>,
    pub source: Option<String>,
    pub bytes: u64,
    pub blocks: u64,
    /// For memory allocated in backward, whose site is the call of `backward()`.
    pub backward: Option<BackwardSite>,
    /// The innermost line of a Python library that the site has called, PyTorch aside.
    pub library: Option<StackFrame>,
    /// The path of the `nn.Module` that the largest part of it was made in.
    pub in_module: Option<String>,
    /// Of the largest of the stacks that pass through this site, innermost first.
    pub stack: Vec<StackFrame>,
}

/// The autograd node that was running, and the user's line that made it.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct BackwardSite {
    pub operator: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
    pub source: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct StackFrame {
    /// For native code with no symbol, its offset in the module: `0x1a2b`.
    pub function: String,
    pub file: Option<String>,
    pub line: Option<u32>,
    pub source: Option<String>,
    /// The executable or shared library; `None` for Python.
    pub module: Option<String>,
    /// In the user's own code, not a framework's or start-up code.
    pub user: bool,
}
