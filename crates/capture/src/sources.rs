//! The user's source lines, as they were while the program ran.

use serde::{Deserialize, Serialize};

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
}
