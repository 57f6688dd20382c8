//! Captures to findings. It reads no file but the suppressions, and nothing of the machine it runs on.
//!
//! `loops` and `phases` choose the steps, `growth` finds what grows in them (by `trend`, `stairs`, `graphs` and
//! `turnover`), `claims` gives each origin a verdict and a holder, and `findings` groups the claims. `process`
//! runs these in order.
#![forbid(unsafe_code)]

mod advice;
mod causes;
mod claims;
mod comprehensions;
mod context;
mod devices;
mod diff;
mod edits;
mod findings;
mod graphs;
mod growth;
mod history;
mod holders;
mod host;
mod incidents;
mod libraries;
mod loops;
mod merge;
mod model;
mod naming;
mod notes;
mod now;
mod parameters;
mod paths;
mod phases;
mod process;
mod recursion;
mod remedies;
mod repeats;
mod retained;
mod settings;
mod stacks;
mod stairs;
mod standing;
mod trend;
mod turnover;
pub mod words;

pub use diff::{Change, Diff, FactChange, NoSuchMark, diff, diff_marks, diff_moments};
pub use merge::merge;
pub use model::*;
pub use process::analyse_process;
pub use retained::retained;
pub use settings::{BadSuppressions, Settings, Suppressions};
pub use stacks::stack_of;
pub use standing::{installed_package, is_users_file};
pub use trend::MIN_SAMPLES;

use vramtrace_capture::Capture;

/// The report on some resolved captures.
pub fn analyse(captures: &[Capture], settings: &Settings) -> Report {
    merge(captures.iter().map(analyse_process), settings)
}
