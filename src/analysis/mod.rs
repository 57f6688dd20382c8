//! Captures to findings. It reads no file but the suppressions, and nothing of the machine it runs on.

mod diff;
mod model;
mod settings;
pub mod words;

pub use diff::{Change, Diff, FactChange, NoSuchMark, diff, diff_marks, diff_moments};
pub use model::*;
pub use settings::{BadSuppressions, Settings, Suppressions};

use crate::ledger::Capture;

/// The report on some resolved captures.
pub fn analyse(captures: &[Capture], settings: &Settings) -> Report {
    merge(captures.iter().map(analyse_process), settings)
}

/// One capture's part of a report. Give the parts to [`merge`].
pub fn analyse_process(capture: &Capture) -> ProcessReport {
    ProcessReport { pid: capture.process.pid, simulated: capture.process.simulated, ..Default::default() }
}

/// Joins the parts into one report. It thins them as they come, so pass a lazy iterator.
pub fn merge(processes: impl IntoIterator<Item = ProcessReport>, settings: &Settings) -> Report {
    let mut processes: Vec<_> = processes.into_iter().collect();
    let mut used = vec![false; settings.suppressions.len()];
    processes
        .iter_mut()
        .flat_map(|p| &mut p.findings)
        .for_each(|f| settings.suppressions.apply(f, &mut used));
    let unused_suppressions = settings.suppressions.unused(&used);
    Report { format: FORMAT, processes, unused_suppressions, ..Report::default() }
}
