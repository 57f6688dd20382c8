//! The report as text. The answer comes first, and it fits a screen.

mod devices;
pub mod findings;
mod host;
mod now;
pub mod page;
mod peaks;
mod style;

pub use style::{Ink, Style, harmless};

use self::page::{Page, clipped};
use vramtrace_analysis::words::{counted, size};
use vramtrace_analysis::{Group, MIN_STEPS, ProcessReport, Report, StepKind, Verdict};
use vramtrace_capture::{AttachMode, Ending, file_name};

/// Groups past this many get a line each, and past twice as many only a count.
const MAX_GROUPS: usize = 3;

pub fn render(report: &Report, style: &Style) -> String {
    let mut page = Page::new(style);
    if report.processes.is_empty() {
        page.line(Ink::Yellow, "vramtrace: nothing was recorded, so nothing is known about leaks");
    }
    let is_many = report.processes.len() > 1;
    if is_many {
        overview(&mut page, report);
    }
    for group in report.groups.iter().take(style.shown(report.groups.len(), MAX_GROUPS)) {
        let process = &report.processes[group.processes[0]];
        page.directory.clone_from(&process.directory);
        page.line(Ink::Bold, &title(&page, report, group));
        let is_background = !style.full && group.differs.is_none() && report.groups.len() > 1;
        process_in_full(&mut page, process, is_background);
    }
    gate(&mut page, report);
    page.finish()
}

fn overview(page: &mut Page, report: &Report) {
    let hosts =
        report.processes.iter().map(|process| &process.host).collect::<std::collections::BTreeSet<_>>();
    let all = format!(
        "{} on {}",
        counted(report.processes.len() as u64, "process"),
        counted(hosts.len() as u64, "host")
    );
    page.line(
        Ink::Bold,
        &format!("vramtrace: {all}{}", if report.groups.len() == 1 { ", all alike" } else { "" }),
    );
    if let Some(bytes) = report.resident_bytes {
        page.line(Ink::Dim, &format!("  {} resident in all, with shared memory counted once", size(bytes)));
    }
    let shown = page.style.shown(report.groups.len(), 2 * MAX_GROUPS);
    for group in report.groups.iter().take(shown).filter(|_| report.groups.len() > 1) {
        let (who, process) = (members(report, group), &report.processes[group.processes[0]]);
        match &group.differs {
            Some(how) => {
                let verb = if group.processes.len() == 1 { "differs" } else { "differ" };
                page.line(Ink::Yellow, &format!("  {who} {verb}: {how}"));
            }
            None => page.line(Ink::Dim, &format!("  {who}: {}", outcome(process))),
        }
    }
    if report.groups.len() > shown {
        let rest = counted((report.groups.len() - shown) as u64, "more group");
        page.line(Ink::Dim, &format!("  and {rest} (report --all lists them)"));
    }
    page.gap();
}

fn outcome(process: &ProcessReport) -> String {
    match process.leaked_bytes() {
        0 if !process.out_of_memory.is_empty() => "ran out of memory".into(),
        0 if !process.judged => "too short to judge".into(),
        0 if process.unexplained_bytes > 0 => "something grew that is not explained".into(),
        0 => "no leak".into(),
        bytes => format!("{} in alarms", size(bytes)),
    }
}

/// `ranks 0-2, 5`, or `pid 7`.
fn members(report: &Report, group: &Group) -> String {
    let processes = || group.processes.iter().map(|&at| &report.processes[at]);
    let ranks: Option<Vec<u32>> = processes().map(|process| process.rank).collect();
    let (noun, mut numbers) =
        ranks.map_or_else(|| ("pid", processes().map(|p| p.pid).collect()), |r| ("rank", r));
    numbers.sort_unstable();
    let runs = numbers.chunk_by(|a, b| b - a <= 1).map(|run| match (run[0], run[run.len() - 1]) {
        (first, last) if first == last => first.to_string(),
        (first, last) => format!("{first}-{last}"),
    });
    let mut runs: Vec<String> = runs.collect();
    if runs.len() > 8 {
        runs.splice(8.., [format!("... ({} in all)", numbers.len())]);
    }
    let first = &report.processes[group.processes[0]];
    let is_spread = report.processes.iter().any(|process| process.host != first.host);
    let host =
        if numbers.len() == 1 && is_spread { format!(" on {}", clipped(&first.host)) } else { String::new() };
    format!("{noun}{} {}{host}", if numbers.len() == 1 { "" } else { "s" }, runs.join(", "))
}

fn title(page: &Page, report: &Report, group: &Group) -> String {
    let process = &report.processes[group.processes[0]];
    let words = process.command.iter().map(|word| file_name(word));
    let command = clipped(&words.collect::<Vec<_>>().join(" "));
    let mut parts = match (report.processes.len(), process.way) {
        (1, AttachMode::Snapshot) => {
            vec![format!("vramtrace: PyTorch snapshot {command}").trim_end().to_owned()]
        }
        (1, _) => vec![format!("vramtrace: {command} ({})", members(report, group))],
        _ if group.processes.len() == 1 => vec![format!("{}: {command}", members(report, group))],
        _ => vec![format!("{}, each: {command}", members(report, group))],
    };
    parts.extend(process.steps.as_ref().and_then(|steps| match steps.kind {
        StepKind::Marked => Some(counted(steps.count, "marked step")),
        StepKind::Loop if steps.file.is_none() && steps.function.is_none() => {
            Some(counted(steps.count, "step"))
        }
        StepKind::Loop => {
            let place = page.place(steps.file.as_deref(), steps.line, steps.function.as_deref());
            Some(format!("{} of the loop at {place}", counted(steps.count, "step")))
        }
        StepKind::Events => None,
    }));
    if process.ending == Ending::Running && matches!(process.way, AttachMode::Shim) {
        parts.push("still running".into());
    }
    if process.simulated {
        parts.push("on the simulated GPU".into());
    }
    parts.join(", ")
}

/// `is_background` is for the ordinary ranks, when another one is the story.
fn process_in_full(page: &mut Page, process: &ProcessReport, is_background: bool) {
    page.gap();
    devices::misuses(page, process);
    peaks::out_of_memory(page, process);
    // Whoever asks a running program wants to know what it holds. Of one that has ended, the verdict matters most.
    let now = now::worth_showing(process).filter(|_| !is_background);
    now.filter(|_| process.ending == Ending::Running).inspect(|now| now::show(page, process, now));
    findings::urgent(page, process);
    if !process.findings.iter().any(|finding| finding.is_alarm()) {
        all_clear(page, process);
    }
    crash(page, process);
    now.filter(|_| process.ending != Ending::Running).inspect(|now| now::show(page, process, now));
    now.inspect(|now| now::turn_to_last_step(page, process, now));
    if !is_background {
        findings::calm(page, process);
    }
    if !is_background {
        peaks::healthy(page, process);
    }
    for device in &process.devices {
        devices::account(page, device);
    }
    process.host_memory.iter().for_each(|memory| host::account(page, memory));
    page.gap();
    for note in &process.notes {
        page.wrapped("note", note);
    }
    page.gap();
}

fn all_clear(page: &mut Page, process: &ProcessReport) {
    let suppressed = process.findings.iter().filter(|finding| finding.suppressed_by.is_some()).count();
    if suppressed > 0 {
        page.headed(
            Ink::Green,
            "OK",
            &format!("no leak but {}", counted(suppressed as u64, "suppressed finding")),
        );
    } else if process.judged && process.unexplained_bytes > 0 {
        page.headed(
            Ink::Yellow,
            "UNSURE",
            "no leak showed, but something grew that is not explained: see the note below",
        );
    } else if process.judged {
        let is_by_events = process.steps.as_ref().is_some_and(|steps| steps.kind == StepKind::Events);
        let how = if is_by_events { " (no loop showed, so the run was judged as a whole)" } else { "" };
        let has_gathered = process.findings.iter().any(|finding| finding.verdict == Verdict::Gathered);
        let what =
            if has_gathered { "all that grew was gathered on purpose" } else { "nothing kept growing" };
        page.headed(Ink::Green, "OK", &format!("no leak: {what}{how}"));
    } else {
        let seen = match &process.steps {
            Some(steps) if steps.kind != StepKind::Events => {
                format!("only {} ran", counted(steps.count, "step"))
            }
            _ => "no loop showed".into(),
        };
        let text = format!(
            "too short to judge growth: {seen}, and it takes {MIN_STEPS} to tell a leak from warm-up"
        );
        page.headed(Ink::Yellow, "UNSURE", &text);
    }
    page.gap();
}

/// Says how a program ended, unless it succeeded or is still running.
pub fn failure(process: &ProcessReport) -> Option<String> {
    match (process.exit_status, process.ending) {
        (Some(0), _) => None,
        (Some(status), _) => Some(format!("failed with exit status {status}")),
        (None, Ending::Cut) if process.way != AttachMode::Snapshot => {
            Some("was killed, or ended without its exit handlers".into())
        }
        (None, _) => None,
    }
}

/// A verdict on a run that was cut short says nothing of the rest.
fn crash(page: &mut Page, process: &ProcessReport) {
    let Some(how) = failure(process) else { return };
    page.headed(Ink::Yellow, "STOPPED", &format!("the program {how}; this is the run up to then"));
    page.gap();
}

fn gate(page: &mut Page, report: &Report) {
    let has_alarm = report.findings().any(|finding| finding.is_alarm());
    if has_alarm && !report.fails_gate() {
        page.wrapped(
            "note",
            &format!("the alarms are under the leak threshold of {}", size(report.leak_threshold)),
        );
    }
    for entry in &report.unused_suppressions {
        page.labelled("note", &format!("unused suppression: {}", clipped(entry)));
    }
}
