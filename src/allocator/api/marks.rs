//! Points in the program's time: steps, marks, and what changed between two marks.

use std::fmt;

use super::error::{Error, Result};
use super::{backend, report};
use vramtrace_analysis as analysis;
use vramtrace_capture::{Capture, Moment};
use vramtrace_report::text::Style;

/// Marks the end of a step, so that growth is given for each step.
///
/// Without it a step is one pass of the outermost loop that allocates, which is usually the same.
pub fn step() {
    backend::step()
}

/// Notes what is live now. The name goes into the capture, for `vramtrace diff`.
///
/// ```no_run
/// # let gpu = vramtrace::Allocator::new(0)?;
/// let before = vramtrace::mark("before");
/// let kept = gpu.alloc_zeros::<u8>(4096)?;
/// let diff = before.diff(&vramtrace::mark("after"))?;
/// assert_eq!(diff.net_bytes(), 4096, "{diff}");
/// # Ok::<(), vramtrace::Error>(())
/// ```
pub fn mark(name: &str) -> Mark {
    Mark(backend::mark(name.into()))
}

/// What the whole process held when [`mark`] was called.
#[derive(Clone, Debug)]
pub struct Mark(Option<Moment>);

impl Mark {
    /// What grew and what shrank from this mark to a later one. It reads debug information, so it is slow.
    pub fn diff(&self, later: &Self) -> Result<Diff> {
        let (before, after) = self.0.as_ref().zip(later.0.as_ref()).ok_or(Error::NotRecording)?;
        Ok(Diff::of(&report::resolved()?, before, after))
    }
}

/// What changed between two marks. `Display` lists it by line and owner.
#[derive(Clone)]
pub struct Diff(analysis::Diff);

impl Diff {
    pub(super) fn of(capture: &Capture, before: &Moment, after: &Moment) -> Self {
        Self(analysis::diff_moments(capture, before, after))
    }

    /// How much more was live at the later mark. Negative if less was.
    pub fn net_bytes(&self) -> i64 {
        self.0.bytes_after.wrapping_sub(self.0.bytes_before) as i64
    }

    /// Whether every line and owner held the same at both marks.
    pub fn is_empty(&self) -> bool {
        self.0.changes.is_empty()
    }

    /// The same JSON as `vramtrace diff --format json`.
    pub fn to_json(&self) -> String {
        vramtrace_report::json::render_diff(&self.0)
    }
}

impl fmt::Display for Diff {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(vramtrace_report::diff::render(&self.0, &Style::plain()).trim_end())
    }
}

impl fmt::Debug for Diff {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}
