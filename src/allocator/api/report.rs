//! The report on this process, while it runs.

use std::fmt;
use std::path::Path;

use super::backend;
use super::error::{Error, Result};
use crate::ledger::{self, Capture};
use crate::options::Options;
use vramtrace_analysis::{self as analysis, Settings};
use vramtrace_report::text::Style;

/// Judges the whole process as of its last completed step. It reads debug information, so it is slow.
///
/// ```no_run
/// # let gpu = vramtrace::Allocator::new(0)?;
/// let report = vramtrace::report()?;
/// if report.has_leak() {
///     eprintln!("{report}");
/// }
/// # Ok::<(), vramtrace::Error>(())
/// ```
pub fn report() -> Result<Report> {
    let options = Options::get();
    let settings = Settings::new(options.leak_threshold, options.suppressions.as_deref())
        .map_err(|problem| Error::Suppressions { reason: problem.to_string() })?;
    Ok(Report(analysis::analyse(&[resolved()?], &settings)))
}

/// Writes a capture of the process so far, with its symbols, for `vramtrace report` or `diff` on any machine.
///
/// ```no_run
/// # let gpu = vramtrace::Allocator::new(0)?;
/// let weights = gpu.alloc_zeros::<f32>(1024)?;
/// vramtrace::dump("loaded.vramtrace")?;
/// # Ok::<(), vramtrace::Error>(())
/// ```
pub fn dump(path: impl AsRef<Path>) -> Result<()> {
    let path = path.as_ref();
    ledger::write(&resolved()?, path).map_err(|cause| Error::Write { path: path.into(), cause })
}

/// For tests: panics with the report if the process has a leak, or has misused memory.
///
/// A leak is memory that keeps growing, so call this after a loop. It also panics when it cannot tell,
/// because the run was too short, growth is unexplained or nothing was recorded. It judges the whole process;
/// to check one piece of code among tests that run side by side, use [`Scope::close`](super::Scope::close).
///
/// ```no_run
/// # let gpu = vramtrace::Allocator::new(0)?;
/// for _ in 0..50 {
///     let batch = gpu.alloc_zeros::<f32>(1024)?;
///     vramtrace::step();
/// }
/// vramtrace::assert_no_leaks();
/// # Ok::<(), vramtrace::Error>(())
/// ```
#[track_caller]
pub fn assert_no_leaks() {
    let report = match report() {
        Ok(report) => report,
        Err(error) => panic!("cannot tell whether memory leaks: {error}"),
    };
    assert!(!report.has_leak(), "memory leaks\n{report}");
    assert!(!report.has_misuse(), "memory was misused\n{report}");
    if let analysis::Gate::Unsure(reason) = report.0.gate() {
        panic!("cannot tell whether memory leaks: {reason}\n{report}");
    }
}

pub(super) fn unresolved() -> Result<Capture> {
    let capture = backend::capture().ok_or(Error::NotRecording)?.0;
    backend::require_watching().map(|()| capture)
}

pub(super) fn resolved() -> Result<Capture> {
    let mut capture = unresolved()?;
    ledger::resolve(&mut capture);
    Ok(capture)
}

/// What [`report`] found. `Display` gives the text that `vramtrace run` prints.
#[derive(Clone)]
pub struct Report(analysis::Report);

impl Report {
    /// Whether something keeps growing. As for `--fail-on-leak`, what `VRAMTRACE_SUPPRESSIONS` covers and
    /// totals under `VRAMTRACE_LEAK_THRESHOLD` do not count. False proves nothing until
    /// [`is_judged`](Self::is_judged).
    pub fn has_leak(&self) -> bool {
        self.0.fails_gate()
    }

    /// Whether there was a bad free or, in guard mode, a write outside a live block.
    pub fn has_misuse(&self) -> bool {
        self.0.processes.iter().any(|process| !process.misuse.is_empty())
    }

    /// False while the run is too short to tell a leak from warm-up.
    pub fn is_judged(&self) -> bool {
        self.0.processes.iter().any(|process| process.judged)
    }

    /// The same JSON as `vramtrace report --format json`, with every finding, site and stack.
    pub fn to_json(&self) -> String {
        vramtrace_report::json::render(&self.0)
    }
}

impl fmt::Display for Report {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(vramtrace_report::text::render(&self.0, &Style::plain()).trim_end())
    }
}

impl fmt::Debug for Report {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}
