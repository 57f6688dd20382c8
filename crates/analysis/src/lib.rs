//! Captures to findings. It reads no file but the suppressions, and nothing of the machine it runs on.
//!
//! `piles` finds what kept being added to, `verdicts` says which piles are leaks, and `loops` gives their growth a
//! unit. `claims` gives each origin a verdict and a holder, and `findings` groups the claims. `process` runs these in
//! order.
#![forbid(unsafe_code)]

mod advice;
mod causes;
mod claims;
mod comprehensions;
mod context;
mod conversions;
mod devices;
mod diff;
mod edits;
mod findings;
mod gate;
mod growth;
mod history;
mod holders;
mod host;
mod idle;
mod incidents;
mod libraries;
mod loops;
mod merge;
mod model;
mod naming;
mod native;
mod notes;
mod now;
mod origins;
mod parameters;
mod paths;
mod peak;
mod piles;
mod process;
mod recursion;
mod remedies;
mod retained;
mod settings;
mod stacks;
mod standing;
mod stranded;
mod verdicts;
pub mod words;

pub use libraries::use_public_names;
pub use diff::{Change, Diff, FactChange, NoSuchMark, diff, diff_marks, diff_moments};
pub use gate::{Gate, reaches_threshold};
pub use loops::MIN_STEPS;
pub use merge::merge;
pub use model::*;
pub use origins::Origins;
pub use peak::phase_of;
pub use process::analyse_process;
pub use retained::retained;
pub use settings::{BadSuppressions, Settings, Suppressions};
pub use stacks::{SiteKey, calls_of, frames_of};
pub use standing::{installed_package, is_users_file};

use vramtrace_capture::Capture;

/// The report on some resolved captures.
pub fn analyse(captures: &[Capture], settings: &Settings) -> Report {
    merge(captures.iter().map(analyse_process), settings)
}
