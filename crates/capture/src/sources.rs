//! The user's source lines, as they were while the program ran.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::Step;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct SourceFile {
    pub path: String,
    /// What to call it in place of its path, as `In[7]` for a notebook's cell.
    pub name: Option<String>,
    /// Those that recorded stacks pass through.
    pub lines: Vec<SourceLine>,
    /// The file was edited before it could be read, so its text is not what ran.
    pub is_changed: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourceLine {
    pub line: u32,
    pub text: String,
    /// As in `Call`.
    pub loops: Vec<u32>,
}

/// A statement of the user's that may be the one that puts memory in its holder.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Store {
    pub file: String,
    pub line: u32,
    pub source: String,
    /// The function around it. `None` at a module's top level.
    pub function: Option<String>,
    /// It names the container itself, and not an object that has the container inside.
    pub is_direct: bool,
    /// `None` if it could not be taken apart. Formats 1 and 2 do not say.
    pub statement: Option<Statement>,
}

/// The parts of a storing statement that a fix may change.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Statement {
    pub last_line: u32,
    pub form: Form,
    /// The container, as the statement writes it.
    pub container: Option<String>,
    /// What it assigns to or changes in place, as it writes that, and how many subscripts that has after the name.
    pub target: Option<(String, u32)>,
    /// How many of the holder's steps lead to the name that the statement stores through.
    pub named_steps: u32,
    /// What it stores, and the parts of that which are written out.
    pub values: Vec<Value>,
    pub uses: Uses,
    /// The lines of the same file that read the container.
    pub read_at: Vec<Range<u32>>,
    /// The line of an earlier statement in the same loop or function, if that is the first to read the container.
    #[serde(default)]
    pub first_read: Option<u32>,
    /// Other code takes an entry by a computed index or key, so it may want any one of them.
    #[serde(default)]
    pub is_looked_up: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Form {
    /// `kept.append(x)`, `cache[key] = x`
    #[default]
    Plain,
    /// `total += x`, `means[key] = 0.9 * means[key] + x`
    Updates,
    /// `mean.lerp_(x, 0.1)`
    InPlace,
    /// `bank = torch.cat([bank, x], dim)`
    Joins { dim: i32 },
    /// `out, h = cell(x, h)`, with the targets that it also passes to the call.
    Carries { targets: Vec<String> },
}

/// An expression, and where its value comes to lie.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Value {
    /// From the statement's name.
    pub steps: Vec<Step>,
    pub text: String,
    /// A method call can follow it with no brackets around it.
    pub is_primary: bool,
    /// It has a call, so it must not be evaluated twice.
    pub has_call: bool,
    /// The statement serves several callers or keys, and the value may not be a tensor for all of them.
    pub is_mixed: bool,
}

/// What else the user's code does with a container, going by its text.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Uses {
    /// At most it counts or empties it.
    Never,
    #[default]
    Elsewhere,
    /// It takes entries out again while it fills it, as from a cache or a replay buffer.
    Meanwhile,
    /// It takes gradients with respect to it.
    Differentiated,
}
