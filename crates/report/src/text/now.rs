//! What is live now. A report on a running job leads with it; one on a finished job gives it if it has changed.

use super::findings::in_brief;
use super::page::Page;
use super::style::Ink;
use vramtrace_analysis::words::{counted, size};
use vramtrace_analysis::{Now, ProcessReport, StepKind};
use vramtrace_capture::{AttachMode, Ending, total};

const MAX_HOLDERS: usize = 4;

pub fn worth_showing(process: &ProcessReport) -> Option<&Now> {
    let now = process.now.as_ref().filter(|now| !now.devices.is_empty() || !now.findings.is_empty())?;
    let has_steps = process.steps.as_ref().is_some_and(|steps| steps.kind != StepKind::Events);
    let is_asked = process.ending == Ending::Running && process.way != AttachMode::Snapshot;
    // Nobody could look for the holders of a process at the moment that it was killed.
    (is_asked || now.is_at_end && (now.summary.is_some() || has_steps && now.differs)).then_some(now)
}

/// Says which moment the figures after it are of, unless that is now too.
pub fn turn_to_last_step(page: &mut Page, process: &ProcessReport, now: &Now) {
    if is_apart(process, now) {
        let step = process.step_of_findings().map(|step| format!("At the end of step {step}:"));
        page.line(Ink::Dim, step.as_deref().unwrap_or("At the last step:"));
    }
}

fn is_apart(process: &ProcessReport, now: &Now) -> bool {
    now.event != process.event || now.differs
}

pub fn show(page: &mut Page, process: &ProcessReport, now: &Now) {
    let on_devices =
        now.devices.iter().map(|it| format!("{} live on cuda:{}", size(it.live_bytes), it.index));
    let on_host = total(now.findings.iter().filter(|it| it.device.is_none()).map(|it| it.bytes));
    let on_host = (on_host > 0).then(|| format!("{} of tensors in host memory", size(on_host)));
    let when = if now.is_at_end { " when the program's last line had run" } else { "" };
    page.headed(Ink::Bold, "NOW", &(on_devices.chain(on_host).collect::<Vec<_>>().join(", ") + when));
    if let Some(summary) = &now.summary {
        page.headed(Ink::Yellow, "", summary);
    }
    // Otherwise the findings that follow are these.
    if is_apart(process, now) || now.summary.is_some() {
        holders(page, process, now);
    }
    page.gap();
}

fn holders(page: &mut Page, process: &ProcessReport, now: &Now) {
    let mut held: Vec<_> = now.findings.iter().collect();
    held.sort_by_key(|finding| std::cmp::Reverse(finding.bytes));
    let least = total(held.iter().map(|finding| finding.bytes)) / 50;
    let worth_a_line = held.iter().take_while(|finding| finding.bytes >= least).count();
    let (shown, rest) = held.split_at(page.style.shown(held.len(), worth_a_line.min(MAX_HOLDERS)));
    for finding in shown {
        let text = in_brief(page, process, finding);
        page.headed(Ink::Dim, "", &text);
    }
    if !rest.is_empty() {
        let bytes = size(total(rest.iter().map(|finding| finding.bytes)));
        page.aside(&format!("and {bytes} in {}", counted(rest.len() as u64, "smaller finding")));
    }
}
