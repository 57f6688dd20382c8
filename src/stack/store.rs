//! What the stack readers hand to the ledger.

use vramtrace_capture::{ChainId, Flow, Module, ModuleId};

/// A thread's whole stack. Under Python the native chain ends at the innermost interpreter frame.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Trace {
    pub native: ChainId,
    pub python: ChainId,
}

#[derive(Clone, Copy)]
pub enum RawFrame<'a> {
    /// A return address, as a virtual address in the module's ELF file.
    Native { module: ModuleId, offset: u64 },
    /// `instruction` tells apart two calls on one line. `loops` is slow, so it is called only for a new frame.
    Python {
        file: &'a str,
        function: &'a str,
        line: u32,
        instruction: u32,
        loops: &'a dyn Fn() -> Option<Loops>,
    },
}

/// The lines of the loops around a call, outermost first, and its place in the code.
pub type Loops = (Vec<u32>, Flow);

/// Where stacks are kept. Its calls are slow and may allocate, so readers remember the answers.
pub trait StackStore {
    fn module(&self, module: &Module) -> ModuleId;

    /// `frames` run from the innermost outwards. `cut` says that outer ones were left out.
    fn chain(&self, frames: &[RawFrame<'_>], cut: bool) -> ChainId;
}
