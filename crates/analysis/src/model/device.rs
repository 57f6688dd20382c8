//! Where a device's bytes are, and what went wrong on it.

use serde::Serialize;

use super::Site;
use vramtrace_capture::Fault;

/// `reserved_bytes` is `live_bytes + cached_bytes + not_reusable_bytes`.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct DeviceReport {
    pub index: u8,
    pub name: Option<String>,
    pub total_bytes: Option<u64>,
    pub live_bytes: u64,
    pub reserved_bytes: u64,
    /// Free, and can be given back to the driver.
    pub cached_bytes: u64,
    /// Free, but in a segment that a live block pins.
    pub not_reusable_bytes: u64,
    /// The part of `live_bytes` that did not go through PyTorch's allocator, in a process that uses it.
    pub outside_framework_bytes: u64,
    /// Managed memory, which moves between host and device and is in none of the other figures.
    pub managed_bytes: u64,
    /// The CUDA context and other processes.
    pub other_bytes: Option<u64>,
    pub peak_live_bytes: u64,
    pub peak_reserved_bytes: u64,
    pub peak_event: u64,
    /// What was live at the peak, largest first.
    pub peak_sites: Vec<Site>,
    /// `None` if nothing was ever live.
    pub peak: Option<Peak>,
    /// The largest reserved ranges, by address.
    pub segments: Vec<Segment>,
    /// Only for a simulated GPU that was chosen by name.
    pub fit: Option<Fit>,
}

/// Whether what ran would fit the real GPU.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Fit {
    pub fits: bool,
    /// Reserved at the peak, with the context. For a job that ran out, what it had asked for by then.
    pub needed_bytes: u64,
    /// The device's size less `needed_bytes`.
    pub spare_bytes: i64,
    /// What a real GPU needs beyond that, and the simulator cannot know.
    pub not_counted: &'static [&'static str],
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Segment {
    pub address: u64,
    pub bytes: u64,
    /// Its live ranges, in order. Neighbours of one finding are joined.
    pub live: Vec<Span>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Span {
    pub offset: u64,
    pub bytes: u64,
    /// An index into the process's findings.
    pub finding: Option<usize>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct OutOfMemoryReport {
    pub device: u8,
    pub event: u64,
    pub millis: u64,
    pub step: Option<u64>,
    pub requested_bytes: u64,
    pub site: Site,
    pub live_bytes: u64,
    pub reserved_bytes: u64,
    pub device_free_bytes: Option<u64>,
    /// Enough was free in all, but not in one piece.
    pub fragmentation: bool,
    pub cause: String,
    /// Largest first.
    pub holders: Vec<Share>,
    pub kind: ShortageKind,
    pub phase: Option<StepPhase>,
    /// The tensor that could not be made.
    pub requested: TensorReport,
    pub budget: Budget,
    /// An estimate of the whole step's peak, with what it had yet to allocate.
    pub needed_bytes: u64,
    /// The most that could have been live.
    pub room_bytes: Option<u64>,
    /// The median peak of the steps before.
    pub usual_peak_bytes: Option<u64>,
    /// Best first. They save from `needed_bytes`.
    pub remedies: Vec<Saving>,
}

/// Why memory ran out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ShortageKind {
    /// What does not depend on the batch leaves no room for one.
    ModelState,
    /// What one step allocates does not fit.
    #[default]
    Activations,
    Growth,
    /// This step needs far more than the others did.
    Spike,
    /// The step would have fitted if the free memory had been in one piece.
    Fragmentation,
    /// The request alone is larger than the device.
    TooLarge,
    /// Other processes, or a limit on this one.
    Elsewhere,
}

/// The part of a step that was running.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum StepPhase {
    Forward,
    Backward,
    Optimizer,
    /// A forward pass that records no gradients.
    Evaluation,
}

impl StepPhase {
    pub fn name(self) -> &'static str {
        match self {
            Self::Forward => "forward",
            Self::Backward => "backward",
            Self::Optimizer => "optimizer",
            Self::Evaluation => "evaluation",
        }
    }
}

/// The moment at which the most was live on a device.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Peak {
    pub event: u64,
    pub millis: u64,
    pub step: Option<u64>,
    pub phase: Option<StepPhase>,
    /// The sum of the budget's roles. It is within 1/64 of the device's `peak_live_bytes`.
    pub live_bytes: u64,
    /// The median peak of the steps around it.
    pub usual_peak_bytes: Option<u64>,
    #[serde(flatten)]
    pub budget: Budget,
    /// Best first.
    pub remedies: Vec<Saving>,
}

/// What was live at one moment.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Budget {
    pub by_role: ByRole,
    /// Largest first. A block counts for the innermost module only.
    pub by_module: Vec<ModuleShare>,
    /// Largest first.
    pub largest: Vec<TensorReport>,
}

/// What a block is for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum BudgetRole {
    Parameter,
    Gradient,
    OptimizerState,
    Activation,
    Temporary,
    Library,
    #[default]
    Other,
}

impl BudgetRole {
    pub const ALL: [Self; 7] = [
        Self::Parameter,
        Self::Gradient,
        Self::OptimizerState,
        Self::Activation,
        Self::Temporary,
        Self::Library,
        Self::Other,
    ];

    pub fn words(self) -> &'static str {
        match self {
            Self::Parameter => "parameters",
            Self::Gradient => "gradients",
            Self::OptimizerState => "optimizer state",
            Self::Activation => "activations",
            Self::Temporary => "temporaries",
            Self::Library => "libraries",
            Self::Other => "other",
        }
    }
}

/// Bytes by role. As JSON it is an object with every role as a key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ByRole([u64; BudgetRole::ALL.len()]);

impl ByRole {
    pub fn get(&self, role: BudgetRole) -> u64 {
        self.0[role as usize]
    }

    pub fn add(&mut self, role: BudgetRole, bytes: u64) {
        self.0[role as usize] = self.get(role).saturating_add(bytes);
    }

    pub fn iter(&self) -> impl Iterator<Item = (BudgetRole, u64)> + use<> {
        BudgetRole::ALL.into_iter().zip(self.0)
    }

    pub fn total(&self) -> u64 {
        vramtrace_capture::total(self.0)
    }
}

impl Serialize for ByRole {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

/// One module, or several like layers.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct ModuleShare {
    /// `transformer.h.*.mlp.act`. A whole model goes by its class.
    pub module: String,
    pub class: String,
    /// How many modules the path stands for.
    pub layers: u64,
    pub bytes: u64,
    pub by_role: ByRole,
}

/// One block, or several that are alike in all of this.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct TensorReport {
    /// Of each.
    pub bytes: u64,
    pub count: u64,
    pub shape: Option<Vec<u64>>,
    pub dtype: Option<String>,
    /// `float32[8, 512, 50257]`
    pub description: Option<String>,
    /// What allocated it: `addmm`, or in backward `AddmmBackward0`.
    pub operator: Option<String>,
    pub module: Option<String>,
    /// The variable that held it, if a picture of the heap saw one.
    pub holder: Option<String>,
    pub role: BudgetRole,
    pub site: Site,
}

/// A change that lowers a peak, and by how much.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Saving {
    pub kind: SavingKind,
    pub action: String,
    pub saves_bytes: u64,
    /// For a shortage: whether the step would then fit. `None` where that is too close to call, or unknown.
    pub enough: Option<bool>,
}

/// In order of what each costs the user, least first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum SavingKind {
    FreeDevice,
    Defragment,
    StopGrowth,
    LimitInput,
    NoGrad,
    DropIdle,
    FusedOptimizer,
    SmallerBatch,
    Checkpoint,
    NarrowerDtype,
    LighterOptimizer,
    Shard,
    Freeze,
}

/// What one holder, or with none known one site, held at some moment.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Share {
    pub holder: Option<String>,
    pub bytes: u64,
    pub blocks: u64,
    /// Its largest site.
    pub site: Site,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct MisuseReport {
    pub fault: Fault,
    pub address: u64,
    pub bytes: Option<u64>,
    /// Of the bad pointer or the first bad byte, from the block's start.
    pub offset: i64,
    pub owner: Option<String>,
    pub allocated: Option<Site>,
    pub freed: Option<Site>,
}
