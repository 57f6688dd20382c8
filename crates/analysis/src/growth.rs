//! Gives a finding the figures of its growth, and the evidence for its verdict in words.

use vramtrace_capture::{ChainId, file_name, total};

use super::claims::Claim;
use super::context::Context;
use super::standing::is_users_file;
use super::verdicts::{Growing, Reason};
use super::words::size;
use super::{Finding, ProcessReport, Rise, StepKind, Steps, Verdict};

/// `claims` are the finding's, the largest first.
pub fn describe(context: &Context, claims: &[&Claim], finding: &mut Finding) {
    let growing = || claims.iter().filter_map(|claim| Some((claim.growing?, claim.part)));
    let Some((largest, _)) = growing().next() else { return };
    // A line that the same loop reaches in other ways may have been measured by another loop.
    let passes = |it: &Growing| context.loops[it.unit].passes.max(1) as f64;
    let rate =
        growing().map(|(it, part)| it.pace.bytes_per_pass * part * passes(&it) / passes(&largest)).sum();
    let first = growing().filter(|(it, _)| it.unit == largest.unit).map(|(it, _)| it.pace.first).min();
    measure(
        context,
        &Growing {
            pace: super::piles::Pace { bytes_per_pass: rate, first: first.unwrap_or(0), ..largest.pace },
            ..largest
        },
        finding,
    );
    if let Some(rise) = &mut finding.rise {
        let own = context.stacks.call(claims[0].origin).map(|call| call.function.clone());
        let is_named = |name: &String| {
            !name.starts_with('<')
                && finding.growing.as_ref().is_some_and(|it| it.function.as_ref() != Some(name))
        };
        rise.function = own.filter(is_named);
    }
    if matches!(finding.verdict, Verdict::Leak | Verdict::Gathered) && claims[0].library.is_none() {
        finding.reason = Some(words(context, largest.reason, claims));
        finding.is_apart = claims[0].growing.is_some_and(|it| !context.is_present(claims[0].origin, &it));
    }
}

pub fn measure(context: &Context, growing: &Growing, finding: &mut Finding) {
    let (unit, pace) = (&context.loops[growing.unit], growing.pace);
    let since = pace.since();
    finding.bytes_per_step = Some((pace.bytes_per_pass.round() as u64).max(1));
    let until = if growing.is_leak() { unit.passes } else { pace.last + 1 };
    finding.growing = Some(Steps { count: until.saturating_sub(since), ..unit.steps() });
    finding.rise = (pace.interval >= 1.5 && unit.kind != StepKind::Events).then(|| Rise {
        bytes: (pace.bytes_per_pass * pace.interval).round() as u64,
        every_steps: pace.interval.round() as u64,
        function: None,
    });
}

fn words(context: &Context, reason: Reason, claims: &[&Claim]) -> String {
    let when_full = || {
        let full = claims.iter().filter_map(|claim| claim.holding?.bytes_when_full);
        size(total(full))
    };
    match reason {
        Reason::NeverRead if !super::idle::shows_all_reads(context.capture) => {
            "no operator read it again, and it is assumed that no compiled kernel or CUDA graph did".into()
        }
        Reason::NeverRead => "it was never read again".into(),
        Reason::PartlyRead => "only a small part of each block was read again".into(),
        Reason::ReadAsItGrew => "it was read as it grew, but nothing bounds it".into(),
        Reason::UnusedGraphs => "it keeps autograd graphs that backward never used".into(),
        Reason::BoundTooHigh => {
            format!("its container is full only at {}, which the device cannot hold", when_full())
        }
        Reason::AssumedUnread => "reads could not be seen, so it is assumed that nothing uses it".into(),
        Reason::Used(reader) => {
            format!("it was used once it had stopped growing{}", place(context, reader).unwrap_or_default())
        }
        Reason::Bounded => format!("its container has a bound, and is full at {}", when_full()),
        Reason::FedBack => "each step computes from it what it adds, as when a text is generated".into(),
        Reason::Released => "it is released each time, and gathered anew".into(),
        Reason::AssumedInput => {
            "reads could not be seen; another loop ran afterwards, so it is assumed to be its input".into()
        }
        Reason::AssumedUsed => {
            "reads could not be seen; it was released, so it is assumed to have been used".into()
        }
    }
}

fn place(context: &Context, reader: ChainId) -> Option<String> {
    let packages = &context.capture.process.user_packages;
    let mut calls = context.capture.frames_of(reader).flat_map(|frame| &frame.calls);
    let call = calls.find(|call| call.file.as_deref().is_some_and(|file| is_users_file(file, packages)))?;
    Some(format!(", at {}:{}", file_name(call.file.as_deref()?), call.line?))
}

/// Sets what needs the devices' figures: how long until a leak fills its device, and a gathered pile's share of the peak.
pub fn compare_with_devices(report: &mut ProcessReport) {
    let leaks = || report.findings.iter().filter(|finding| finding.verdict == Verdict::Leak);
    let together = |own: &Finding| {
        let line = |finding: &Finding| finding.growing.as_ref().map(|steps| (steps.kind, steps.line));
        total(
            leaks()
                .filter(|it| it.device == own.device && line(it) == line(own))
                .filter_map(|it| it.bytes_per_step),
        )
    };
    let rates: Vec<u64> =
        report.findings.iter().map(|it| if it.verdict == Verdict::Leak { together(it) } else { 0 }).collect();
    for (finding, rate) in report.findings.iter_mut().zip(rates) {
        let Some(device) = report.devices.iter().find(|device| Some(device.index) == finding.device) else {
            continue;
        };
        if finding.verdict == Verdict::Gathered {
            finding.share_of_peak =
                Some((finding.bytes as f64 / device.peak_live_bytes.max(1) as f64).min(1.0));
        }
        let used = total([device.peak_reserved_bytes, device.other_bytes.unwrap_or(0)]);
        let is_full = report.out_of_memory.iter().any(|shortage| shortage.device == device.index);
        let room = device.total_bytes.filter(|_| !is_full).map(|bytes| bytes.saturating_sub(used));
        finding.steps_until_full = room.and_then(|room| room.checked_div(rate));
    }
}
