//! What the fuzzers run.

mod readers;

pub use readers::{capture, options, snapshot, suppressions};
