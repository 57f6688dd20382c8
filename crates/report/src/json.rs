//! The JSON report. Its fields are those of [`Report`], and are kept for good.

use serde::Serialize;

use vramtrace_analysis::{Diff, Report};

pub fn render(report: &Report) -> String {
    line(report)
}

pub fn render_diff(diff: &Diff) -> String {
    line(diff)
}

fn line(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("a report has only string keys") + "\n"
}
