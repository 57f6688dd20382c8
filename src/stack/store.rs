//! What the stack readers hand to the ledger.

use serde::{Deserialize, Serialize};

/// A stored list of frames, all native or all Python. Equal lists have equal ids.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ChainId(pub u32);

impl ChainId {
    /// No frames: the thread has none of this kind, or the store is full.
    pub const NONE: Self = Self(0);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ModuleId(pub u32);

/// A thread's whole stack. Under Python the native chain ends at the innermost interpreter frame.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Trace {
    pub native: ChainId,
    pub python: ChainId,
}

/// An executable or a shared library.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Module {
    pub path: String,
    /// In hexadecimal; empty if the file has none. Symbols are not taken from a file with another.
    pub build_id: String,
    pub is_executable: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum RawFrame<'a> {
    /// A return address, as a virtual address in the module's ELF file.
    Native { module: ModuleId, offset: u64 },
    /// `instruction` tells apart two calls on one line.
    Python { file: &'a str, function: &'a str, line: u32, instruction: u32 },
}

/// Where stacks are kept. Its calls are slow and may allocate, so readers remember the answers.
pub trait StackStore {
    fn module(&self, module: &Module) -> ModuleId;

    /// `frames` run from the innermost outwards. `cut` says that outer ones were left out.
    fn chain(&self, frames: &[RawFrame<'_>], cut: bool) -> ChainId;
}
