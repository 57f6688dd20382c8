//! What a walk of the heap found.

use serde::{Deserialize, Serialize};

use super::{Holder, Level, OriginId, Store};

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

/// The blocks of one origin that one holder keeps.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Holding {
    pub origin: OriginId,
    pub bytes: u64,
    pub blocks: u64,
    /// With like paths folded. `None` if the walk did not reach the blocks.
    pub holder: Option<Holder>,
    /// How many of the holder's steps lead to the collection that gained these blocks one after another.
    pub container: Option<u32>,
    /// The bytes that the holder alone keeps, which are freed if it lets go. Format 1 does not say.
    pub retained_bytes: Option<u64>,
    /// The other references that must be cut to free most of the blocks.
    pub also: Vec<Holder>,
    pub role: Option<Role>,
    /// For a parameter, its gradient and its optimizer state: the parameter's path.
    pub parameter: Option<Holder>,
    /// The class of the model, if the holder is a model's parameters or buffers.
    pub model: Option<String>,
    /// Each tensor that the user can reach by the holder has one element.
    pub is_scalar: bool,
    /// The user's statements that store to the container.
    pub stores: Vec<Store>,
    /// The user's code never names the container, so it is a library's.
    pub is_foreign: bool,
    /// By step of the holder: the class of the object that the step is taken from, as far as they are known.
    pub classes: Vec<String>,
    /// The class of the object that has the container as an attribute, and its bases, as `package.Class`.
    pub owner: Vec<String>,
    /// The container has a bound, such as `deque.maxlen`, and this is what `bytes` will be when it is full.
    pub bytes_when_full: Option<u64>,
    /// The tensors that the user can reach by the holder have autograd graphs.
    pub has_graph: bool,
    /// The first few of `also` again, with their own containers and storing statements. They have no bytes.
    pub rivals: Vec<Holding>,
    /// How many of the container's entries lead to the blocks. 0 if it is not known to have several.
    pub entries: u64,
    /// How many models the blocks are parameters of. One path leads to many if each of many threads has its own.
    pub models: u64,
}

impl Holding {
    /// Whether only an unreachable cycle holds the blocks.
    pub fn is_garbage(&self) -> bool {
        self.holder.as_ref().is_some_and(Holder::is_garbage)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Walk {
    pub event: u64,
    pub reason: WalkReason,
    /// What it had to leave out, and why.
    pub partial: Option<String>,
    pub holdings: Vec<Holding>,
    /// The pages that were reserved at that moment. Format 1 does not say.
    pub pages: Option<Vec<Level>>,
    /// It is of a Rust or C++ program.
    pub is_native: bool,
    /// Formats 1 and 2 do not say.
    pub optimizers: Option<Vec<super::Optimizer>>,
}
