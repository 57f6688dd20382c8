//! Starting a program with the shim, the simulated GPU or both.

pub mod child;
pub mod environment;
pub mod libraries;
pub mod program;
pub mod resident;
pub mod settings;
