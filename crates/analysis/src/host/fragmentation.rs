//! Heap that was freed, but that malloc can neither reuse nor give back.

use super::heap::gain;
use super::resident::Readings;
use super::sources::Sources;
use crate::context::Context;
use crate::history::{share, total};
use crate::libraries;
use crate::remedies::Remedy;
use crate::stacks::Amount;
use crate::{Finding, HostReport, Memory, Site, Verdict};
use vramtrace_capture::Kind;

/// Free heap that stays level is the next step's memory, so only growth counts.
pub fn finding(context: &Context, readings: &Readings, host: &HostReport) -> Option<Finding> {
    readings.repeated_growth(|reading| reading.kept)?;
    readings.repeated_growth(|reading| reading.anonymous())?;
    let (steps, kept) = (context.steps()?, host.split.as_ref()?.kept_by_malloc);

    // Which survivor lies beside which hole is not known, so the holes are shared out by size.
    let sources = Sources::new(context.capture);
    let survivors = context.history.risen().into_iter().filter(|&origin| {
        matches!(context.capture.origin(origin).space.kind, Kind::Heap | Kind::HostTensor)
            && gain(&context.history, origin) > 0
            && !sources.is_import(origin)
    });
    let survivors: Vec<_> = survivors.map(|origin| (origin, context.history.last(origin))).collect();
    let all = total(survivors.iter().map(|(_, level)| level.bytes));
    let blocks = total(survivors.iter().map(|(_, level)| level.blocks));
    let pinned = |(origin, level): (_, Amount)| {
        (origin, Amount { bytes: share(kept.bytes, level.bytes, all), ..level })
    };
    let mut sites = context.stacks.sites(survivors.into_iter().map(pinned));
    // The heap is sampled, so survivors that are few and small may all have been missed.
    sites.extend(sites.is_empty().then(Site::default));
    sites[0].bytes += kept.bytes.saturating_sub(total(sites.iter().map(|site| site.bytes)));

    Some(Finding {
        verdict: Verdict::Fragmentation,
        memory: Memory::Host,
        bytes: kept.bytes,
        blocks,
        bytes_per_step: kept.bytes_per_step.and_then(|rate| rate.try_into().ok()),
        growing: Some(steps.steps()),
        advice: remedy(context).to_string(),
        sites,
        ..Finding::default()
    })
}

fn remedy(context: &Context) -> Remedy {
    Remedy::ReleasePages {
        switch: libraries::malloc_switch(&context.capture.process),
        is_python: context.is_python,
    }
}
