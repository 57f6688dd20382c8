//! Findings as text: alarms in full, the rest a line each.

use super::page::{Page, clipped};
use super::style::Ink;
use vramtrace_analysis::words::{counted, size};
use vramtrace_analysis::{Finding, ProcessReport, Rise, StepKind, Verdict};
use vramtrace_capture::Role;
use vramtrace_capture::total;

const MAX_ALARMS: usize = 4;
const MAX_OTHER_HOLDERS: usize = 4;
const MAX_SITES: usize = 3;
const MAX_CALM: usize = 6;

fn is_urgent(finding: &Finding) -> bool {
    finding.is_alarm() || finding.verdict == Verdict::Fragmentation
}

pub fn urgent(page: &mut Page, process: &ProcessReport) {
    let findings: Vec<_> = process.findings.iter().filter(|finding| is_urgent(finding)).collect();
    let (shown, rest) = findings.split_at(page.style.shown(findings.len(), MAX_ALARMS));
    for finding in shown {
        in_full(page, process, finding);
        page.gap();
    }
    more(page, rest, "alarm");
    page.gap();
}

pub fn calm(page: &mut Page, process: &ProcessReport) {
    let findings: Vec<_> = process.findings.iter().filter(|finding| !is_urgent(finding)).collect();
    let all = total(findings.iter().map(|finding| finding.bytes));
    let least = (all / 200).max(process.leaked_bytes() / 2_000);
    let worth_a_line = findings.iter().take_while(|f| f.bytes >= least || f.suppressed_by.is_some()).count();
    let (shown, rest) = findings.split_at(page.style.shown(findings.len(), MAX_CALM.min(worth_a_line)));
    for (index, finding) in shown.iter().enumerate() {
        if page.style.full {
            in_full(page, process, finding);
            page.gap();
            continue;
        }
        let ((ink, heading), text) = (heading(finding), in_brief(page, process, finding));
        page.headed(ink, &heading, &text);
        // With no alarm the question is why so much is held, and these are the answers that people miss.
        let is_all_library =
            index == 0 && findings.iter().take(worth_a_line).all(|f| f.verdict == Verdict::Library);
        if let Some(reason) = finding.reason.as_ref().filter(|_| finding.verdict == Verdict::Gathered) {
            page.wrapped("", reason);
        }
        let is_worth_a_change =
            finding.is_avoidable && finding.share_of_peak.is_none_or(|share| share >= 0.1);
        if (is_all_library || is_worth_a_change) && !process.findings.iter().any(is_urgent) {
            page.wrapped("", &finding.advice);
        }
    }
    more(page, rest, "smaller finding");
    for cost in process.parameters.iter().take(page.style.shown(process.parameters.len(), 1)) {
        let whole = total([cost.bytes, cost.gradient_bytes, cost.optimizer_bytes]);
        if page.style.full || whole >= all / 5 {
            let text = format!("{} ({}) {}", clipped(&cost.parameter), size(cost.bytes), cost.summary);
            page.headed(Ink::Dim, "", &text);
        }
    }
    page.gap();
}

fn more(page: &mut Page, rest: &[&Finding], noun: &str) {
    if !rest.is_empty() {
        let bytes = total(rest.iter().map(|finding| finding.bytes));
        let text =
            format!("and {} in {} (report --all lists them)", size(bytes), counted(rest.len() as u64, noun));
        page.aside(&text);
    }
}

pub fn location(finding: &Finding) -> String {
    finding.device.map_or_else(|| "in host memory".into(), |index| format!("on cuda:{index}"))
}

fn heading(finding: &Finding) -> (Ink, String) {
    let ink = match finding.verdict {
        _ if finding.suppressed_by.is_some() => return (Ink::Dim, "IGNORED".into()),
        Verdict::Leak => Ink::Red,
        Verdict::Garbage | Verdict::Unfreed | Verdict::Fragmentation => Ink::Yellow,
        Verdict::Steady if finding.is_idle => return (Ink::Bold, "IDLE".into()),
        Verdict::Gathered | Verdict::Library | Verdict::Steady => Ink::Bold,
    };
    (ink, finding.verdict.name().to_uppercase())
}

/// How fast a finding grows: "1.00 MiB a step", or "8.00 MiB every 10 steps".
pub fn pace(finding: &Finding) -> Option<String> {
    let rate = finding.bytes_per_step?;
    if finding.growing.as_ref().is_some_and(|steps| steps.kind == StepKind::Events) {
        return Some(format!("{} every 1,000 allocations and frees", size(rate.saturating_mul(1000))));
    }
    Some(match &finding.rise {
        Some(Rise { bytes, every_steps, function: Some(function) }) => {
            format!("{} a call of {}(), every {every_steps} steps", size(*bytes), clipped(function))
        }
        Some(Rise { bytes, every_steps, .. }) => format!("{} every {every_steps} steps", size(*bytes)),
        None => format!("{} a step", size(rate)),
    })
}

/// The evidence for a finding's verdict, and how soon a leak fills its device.
pub fn why(finding: &Finding) -> Option<String> {
    let counts_steps = finding.growing.as_ref().is_some_and(|steps| steps.kind != StepKind::Events);
    let until_full = finding.steps_until_full.filter(|_| counts_steps);
    let until_full =
        until_full.map(|steps| format!("the device is full in about {}", counted(roughly(steps), "step")));
    let parts: Vec<String> = finding.reason.iter().cloned().chain(until_full).collect();
    (!parts.is_empty()).then(|| parts.join("; "))
}

fn growth(page: &Page, process: &ProcessReport, finding: &Finding) -> String {
    let (Some(pace), Some(steps)) = (pace(finding), &finding.growing) else { return String::new() };
    if steps.kind == StepKind::Events {
        return format!(", growing {pace}");
    }
    let is_main =
        process.steps.as_ref().is_some_and(|main| (&main.file, main.line) == (&steps.file, steps.line));
    let place = page.place(steps.file.as_deref(), steps.line, steps.function.as_deref());
    let other = if is_main || steps.kind == StepKind::Marked {
        String::new()
    } else {
        format!(" of the loop at {place}")
    };
    let comma = if finding.rise.as_ref().is_some_and(|rise| rise.function.is_some()) { "," } else { "" };
    format!(", growing {pace}{comma} for {}{other}", counted(steps.count, "step"))
}

/// To two figures, since the rate is only roughly known.
fn roughly(count: u64) -> u64 {
    let unit = 10u64.pow(count.checked_ilog10().unwrap_or(0).saturating_sub(1));
    count / unit * unit
}

fn in_full(page: &mut Page, process: &ProcessReport, finding: &Finding) {
    let state = match finding.verdict {
        Verdict::Garbage => ", unreachable and waiting for the cycle collector".into(),
        Verdict::Unfreed => format!(" in {}, never freed", counted(finding.blocks, "block")),
        Verdict::Fragmentation if finding.device.is_none() => " is freed, but kept by malloc".into(),
        Verdict::Fragmentation => " is reserved and free, but can be neither reused nor released".into(),
        _ => String::new(),
    };
    let is_said = finding.what == finding.holder
        || finding.is_described_by_holder() && finding.role != Some(Role::Activation);
    let what = finding.what.as_ref().filter(|_| !is_said);
    let what = what.map(|what| format!(" of {what}")).unwrap_or_default();
    let (ink, heading) = heading(finding);
    let growth = growth(page, process, finding);
    page.headed(
        ink,
        &heading,
        &format!("{}{what} {}{state}{growth}", size(finding.bytes), location(finding)),
    );

    let mut label = if finding.verdict == Verdict::Fragmentation { "pinned by" } else { "allocated" };
    let (shown, rest) = finding.sites.split_at(page.style.shown(finding.sites.len(), MAX_SITES));
    let callers = if finding.sites.len() == 1 { 2 } else { 0 };
    for site in shown {
        let part = if finding.sites.len() > 1 { format!("   ({})", size(site.bytes)) } else { String::new() };
        page.site(std::mem::take(&mut label), site, &part, callers);
    }
    if !rest.is_empty() {
        let bytes = total(rest.iter().map(|site| site.bytes));
        page.labelled("", &format!("and {} at {}", size(bytes), counted(rest.len() as u64, "more site")));
    }
    if let Some(store) = &finding.stored_at {
        let (place, doubt) = (
            page.place(Some(&store.file), Some(store.line), None),
            if store.certain { "" } else { "probably " },
        );
        page.labelled("stored", &format!("{doubt}{place}   {}", clipped(&store.source)));
    }
    let is_python = finding.sites.iter().flat_map(|site| &site.file).any(|file| file.ends_with(".py"));
    match &finding.holder {
        Some(holder) => page.labelled("held by", &clipped(holder)),
        None if is_python && finding.is_alarm() => page.labelled("held by", "no holder was found"),
        None => {}
    }
    let others = &finding.also_held_by;
    let (shown, rest) = others.split_at(page.style.shown(others.len(), MAX_OTHER_HOLDERS));
    shown.iter().for_each(|other| page.labelled("and by", &clipped(other)));
    if !rest.is_empty() {
        page.labelled(
            "",
            &format!("and {} (report --all lists them)", counted(rest.len() as u64, "more holder")),
        );
    }
    if let Some(bytes) = finding.retained_bytes.filter(|_| !others.is_empty()) {
        page.labelled("", &format!("the first of these alone keeps {}", size(bytes)));
    }
    if let Some(entry) = &finding.suppressed_by {
        page.labelled("suppressed", entry);
    }
    if let Some(why) = why(finding) {
        page.wrapped("why", &why);
    }
    page.wrapped(if is_urgent(finding) { "fix" } else { "note" }, &finding.advice);
}

pub fn in_brief(page: &Page, process: &ProcessReport, finding: &Finding) -> String {
    let mut text = size(finding.bytes);
    if finding.device.is_none() || process.devices.len() > 1 {
        text += &format!(" {}", location(finding));
    }
    text += &match (&finding.what, finding.holder.as_deref().map(clipped)) {
        (Some(what), Some(holder)) if holder == *what => format!(" {what}"),
        (Some(what), Some(holder)) if !finding.is_described_by_holder() => {
            format!(" {what} in {holder}")
        }
        (_, Some(holder)) => format!(" held by {holder}"),
        (Some(what), None) => format!(" {what}"),
        (None, None) => format!(" in {}", counted(finding.blocks, "block")),
    };
    if let Some(site) = finding.sites.first() {
        text +=
            &format!(", {}", if finding.holder.is_some() { page.place_of(site) } else { page.quote(site) });
    }
    match finding.share_of_peak {
        Some(share) => text += &format!(", {:.0}% of the peak", 100.0 * share),
        None => text += &growth(page, process, finding),
    }
    if finding.is_idle {
        text += ", unread for most of the run";
    }
    if let Some(entry) = &finding.suppressed_by {
        text += &format!(" ({}, suppressed by {entry})", finding.verdict.name());
    }
    text
}
