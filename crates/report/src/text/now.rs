//! What is live now, where that is not what was live at the last step.

use super::findings::in_brief;
use super::page::Page;
use super::style::Ink;
use vramtrace_analysis::words::size;
use vramtrace_analysis::{Now, ProcessReport, StepKind, Verdict};
use vramtrace_capture::{Ending, total};

const MAX_HOLDERS: usize = 3;

/// `None` if the other findings are of the same moment, or say the same.
pub fn worth_showing(process: &ProcessReport) -> Option<&Now> {
    let has_steps = process.steps.as_ref().is_some_and(|steps| steps.kind != StepKind::Events);
    // Nobody could look for the holders of a process at the moment that it was killed.
    let now = process.now.as_ref().filter(|now| now.is_at_end || process.ending == Ending::Running);
    now.filter(|now| now.summary.is_some() || has_steps && now.differs)
}

pub fn show(page: &mut Page, process: &ProcessReport, now: &Now) {
    let live: Vec<_> = now
        .devices
        .iter()
        .map(|device| format!("{} live on cuda:{}", size(device.live_bytes), device.index))
        .collect();
    let when = if now.is_at_end { " when the program's last line had run" } else { "" };
    page.headed(Ink::Bold, "NOW", &format!("{}{when}", live.join(", ")));
    if let Some(summary) = &now.summary {
        page.headed(Ink::Yellow, "", summary);
    }
    let least = total(now.findings.iter().map(|finding| finding.bytes)) / 50;
    let held: Vec<_> =
        now.findings.iter().filter(|it| it.verdict != Verdict::Library && it.bytes >= least).collect();
    for finding in held.iter().take(page.style.shown(held.len(), MAX_HOLDERS)) {
        let text = in_brief(page, process, finding);
        page.headed(Ink::Dim, "", &text);
    }
    page.gap();
}
