//! Function names and source lines for native return addresses.

use super::Module;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Symbol {
    /// Demangled, with no hash.
    pub function: String,
    pub file: Option<String>,
    pub line: Option<u32>,
}

/// For each return address in `offsets`, the calls it stands for, innermost inlined call first. The list is
/// empty where nothing is known, or the module's file is gone or was rebuilt.
pub fn resolve(_module: &Module, offsets: &[u64]) -> Vec<Vec<Symbol>> {
    vec![Vec::new(); offsets.len()]
}
