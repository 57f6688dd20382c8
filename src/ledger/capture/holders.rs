//! What a walk of the Python heap found.

use serde::{Deserialize, Serialize};

use super::OriginId;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WalkReason {
    #[default]
    Step,
    OutOfMemory,
    Asked,
    /// The interpreter is about to shut down. Module globals are still there; `main()`'s locals are not.
    Exit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Parameter,
    Gradient,
    OptimizerState,
    /// Saved for backward.
    Activation,
    Buffer,
}

/// What a holder's path passes through, so that advice need not read its text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Hint {
    Autograd,
    /// A small view of a larger block.
    View,
    Traceback,
    /// A module's table of hooks.
    Hook,
    /// A `functools` cache.
    Cache,
    BoundMethod,
    Closure,
    Generator,
    /// A tensor and its gradient hold each other through C++.
    GradCycle,
    /// It begins at a running function's variable.
    Local,
    /// It begins at an object that only native code refers to.
    Native,
}

/// The blocks of one origin that one holder keeps.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Holding {
    pub origin: OriginId,
    pub bytes: u64,
    pub blocks: u64,
    /// As the user would type it, with like paths folded. `None` if the walk did not reach the blocks.
    pub holder: Option<String>,
    /// Other holders of the same blocks: cutting only one frees nothing.
    pub also: Vec<String>,
    pub role: Option<Role>,
    /// For a parameter, its gradient and its optimizer state: the parameter's path.
    pub parameter: Option<String>,
    /// Only an unreachable cycle holds them, which `holder` shows.
    pub garbage: bool,
    pub hints: Vec<Hint>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Walk {
    pub event: u64,
    pub reason: WalkReason,
    /// The cap that it hit, if it did.
    pub partial: Option<String>,
    pub holdings: Vec<Holding>,
}
