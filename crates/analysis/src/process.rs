//! The analysis of one capture, in order.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::context::Context;
use super::devices::{self, Map};
use super::{Finding, ProcessReport, claims, findings, growth, host, incidents, notes, parameters, stranded};
use vramtrace_capture::Capture;

/// One capture's part of a report. Give the parts to [`merge`](super::merge).
pub fn analyse_process(capture: &Capture) -> ProcessReport {
    let context = Context::new(capture);
    let mut report = outline(&context);
    let mut claims = claims::claims(&context);
    host::revise(&context, &mut claims);
    let (found, mut origins): (Vec<_>, Vec<_>) = findings::findings(&context, &claims).into_iter().unzip();
    report.findings = found;

    let maps: Vec<_> =
        devices::indices(capture).into_iter().map(|index| (index, Map::new(&context, index))).collect();
    for (index, map) in &maps {
        let (device, fragmentation) = devices::account(&context, *index, map);
        report.findings.extend(stranded::finding(&context, &device, map).into_iter().chain(fragmentation));
        report.devices.push(device);
    }
    host::extend(&context, &mut report);

    origins.resize(report.findings.len(), Vec::new());
    let mut found: Vec<_> = std::mem::take(&mut report.findings).into_iter().zip(origins).collect();
    found.sort_by_key(|(finding, _)| order(finding));
    let mut finding_of = FxHashMap::default();
    for (index, (finding, origins)) in found.into_iter().enumerate() {
        finding_of.extend(origins.into_iter().map(|origin| (origin, index)));
        report.findings.push(finding);
    }
    for (device, (_, map)) in report.devices.iter_mut().zip(&maps) {
        device.segments = map.segments(|origin| finding_of.get(&origin).copied());
    }

    incidents::extend(&context, &mut report);
    growth::compare_with_devices(&mut report);
    report.parameters = parameters::costs(&context);
    report.now = super::now::now(&context, &report);
    let mut notes = notes::notes(&context, &report);
    if let Some((bytes, note)) = notes::doubt(&context) {
        report.unexplained_bytes += bytes;
        notes.push(note);
    }
    report.notes.splice(0..0, notes);
    super::devices::judge_fit(&mut report);
    report
}

/// Alarms, fragmentation, and then the rest, each by size.
pub fn order(finding: &Finding) -> impl Ord + use<> {
    let tier = if finding.verdict.is_alarm() {
        0
    } else {
        1 + u8::from(finding.verdict != super::Verdict::Fragmentation)
    };
    (tier, finding.is_remainder, Reverse(finding.bytes))
}

fn outline(context: &Context) -> ProcessReport {
    let process = &context.capture.process;
    ProcessReport {
        pid: process.pid,
        rank: process.rank,
        host: process.host.clone(),
        command: process.command.clone(),
        directory: process.directory.clone(),
        start_ticks: process.start_ticks,
        way: process.way,
        ending: process.ending,
        is_truncated: context.capture.truncated,
        simulated: process.simulated,
        millis: process.millis,
        event: context.now_event,
        facts: process.facts.clone(),
        exit_status: process.exit_status,
        steps: context.steps().map(|steps| steps.steps()),
        judged: context.is_judged(),
        timeline: context.points.clone(),
        ..ProcessReport::default()
    }
}
