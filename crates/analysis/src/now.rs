//! What is live at the moment of asking, or when the program's last line had run, and who holds it.

use std::collections::{BTreeMap, BTreeSet};

use super::claims::{self, Claim};
use super::context::Context;
use super::history::{levels_of, levels_of_blocks, total};
use super::holders::{Portion, levels_of_walk};
use super::piles::is_judged_alone;
use super::stacks::Amount;
use super::words::size;
use super::{DeviceNow, Finding, Now, ProcessReport, Verdict, devices, findings, parameters, paths};
use vramtrace_capture::{Ending, Holder, Holding, Kind, OriginId, Role, Step, Walk, WalkReason};

/// A change of less than this part of what is live is not worth a second account.
const NOTICEABLE: u64 = 16;

/// `None` for a program that has ended with no walk at its end.
pub fn now(context: &Context, report: &ProcessReport) -> Option<Now> {
    let capture = context.capture;
    let is_current = |walk: &Walk| {
        capture.process.ending != Ending::Exited
            && walk.event == capture.process.events
            && !walk.holdings.is_empty()
    };
    let walk = capture
        .walks
        .last()
        .filter(|walk| walk.partial.is_none() && (walk.reason == WalkReason::Exit || is_current(walk)));
    let (levels, portions): (_, Vec<(OriginId, Portion)>) = match (walk, capture.process.ending) {
        // Format 1 did not record a walk's pages.
        (Some(walk @ Walk { pages: Some(pages), .. }), _) => {
            let portions = walk
                .holdings
                .iter()
                .map(|it| (it.origin, (Some(it), Amount { bytes: it.bytes, blocks: it.blocks })));
            ([levels_of_walk(walk), levels_of(pages)].concat(), portions.collect())
        }
        (_, Ending::Exited) => return None,
        _ => {
            let levels = levels_of_blocks(&capture.blocks);
            let divided = |&(origin, whole)| {
                context
                    .holders
                    .at(origin, whole, capture.process.events)
                    .into_iter()
                    .map(move |it| (origin, it))
            };
            let portions = levels.iter().flat_map(divided).collect();
            (levels, portions)
        }
    };
    let device = |index| {
        let bytes = |counts: fn(Kind) -> bool| {
            devices::bytes_of(&devices::on_device(capture, &levels, index, counts))
        };
        let live_bytes = bytes(Kind::is_live_on_device);
        DeviceNow { index, live_bytes, reserved_bytes: bytes(Kind::is_reserved_on_device).max(live_bytes) }
    };
    let leaking: BTreeSet<Holder> = report.findings.iter().filter_map(growing_container).collect();
    let portions = portions.into_iter().filter(|(origin, (_, amount))| {
        amount.bytes > 0 && is_judged_alone(capture.origin(*origin).space.kind)
    });
    let mut claims: Vec<Claim> =
        portions.map(|(origin, portion)| claim(context, &leaking, origin, portion)).collect();
    claims::name_caches(context, &mut claims);
    super::host::name_pinned_cache(context, &mut claims);
    let mut found: Vec<Finding> =
        findings::findings(context, &claims).into_iter().map(|(finding, _)| finding).collect();
    found.sort_by_key(super::process::order);
    found.iter_mut().for_each(|finding| (finding.timeline, finding.is_apart) = (Vec::new(), false));
    Some(Now {
        devices: devices::indices(capture).into_iter().map(device).collect(),
        differs: differs(&found, &report.findings),
        is_at_end: walk.is_some_and(|walk| walk.reason == WalkReason::Exit),
        event: walk.map_or(capture.process.events, |walk| walk.event),
        findings: found,
        summary: outlived(context, &claims),
    })
}

fn growing_container(finding: &Finding) -> Option<Holder> {
    Some(paths::shape(finding.path.as_ref()?.prefix(finding.container_steps?)))
}

/// The blocks of a growing origin are a leak only in the container that grew.
fn claim<'a>(
    context: &Context,
    leaking: &BTreeSet<Holder>,
    origin: OriginId,
    (holding, amount): Portion<'a>,
) -> Claim<'a> {
    let (library, path) = (context.libraries.of(origin), holding.and_then(|holding| holding.holder.as_ref()));
    let is_in_leak = |path: &Holder| {
        (0..=path.steps.len()).any(|steps| leaking.contains(&paths::shape(path.prefix(steps))))
    };
    let growing = context.growing.get(&origin).copied().filter(|it| path.map_or(it.is_leak(), is_in_leak));
    let verdict = match library {
        Some(library) if growing.is_none() || library.if_growing.is_none() => Verdict::Library,
        None if holding.is_some_and(Holding::is_garbage) => Verdict::Garbage,
        _ => growing.map_or(Verdict::Steady, |growing| growing.reason.verdict()),
    };
    Claim {
        origin,
        verdict,
        amount,
        part: 1.0,
        growing,
        holding: holding.filter(|_| library.is_none()),
        library,
    }
}

/// Whether a noticeable part of what is level is under other variables than at the last step.
fn differs(now: &[Finding], at_last_step: &[Finding]) -> bool {
    let mut changes = BTreeMap::<_, i128>::new();
    for (findings, sign) in [(now, 1), (at_last_step, -1)] {
        for finding in
            findings.iter().filter(|finding| finding.verdict == Verdict::Steady && finding.device.is_some())
        {
            *changes.entry(finding.path.as_ref().map(paths::variable)).or_default() +=
                sign * i128::from(finding.bytes);
        }
    }
    let most = [now, at_last_step]
        .map(|findings| total(findings.iter().map(|finding| finding.bytes)))
        .into_iter()
        .max();
    changes.values().map(|change| change.unsigned_abs()).sum::<u128>()
        > u128::from(most.unwrap_or(0) / NOTICEABLE)
}

/// Says so if parameters that were a model's are now kept by something that is no model.
fn outlived(context: &Context, claims: &[Claim]) -> Option<String> {
    let earlier = context.capture.walks.iter().flat_map(|walk| &walk.holdings);
    let earlier = earlier.filter(|holding| holding.role == Some(Role::Parameter));
    let models: BTreeMap<OriginId, &str> =
        earlier.filter_map(|holding| Some((holding.origin, holding.model.as_deref()?))).collect();
    let held = || {
        claims
            .iter()
            .filter(|claim| claim.verdict == Verdict::Steady)
            .filter_map(|claim| Some((claim.holding?, claim.amount.bytes)))
    };
    let is_orphan = |holding: &Holding| {
        holding.parameter.as_ref().is_some() && holding.model.is_none() && !holding.is_garbage()
    };
    let weights = || {
        held().filter(|(holding, _)| {
            is_orphan(holding)
                && holding.role == Some(Role::Parameter)
                && models.contains_key(&holding.origin)
        })
    };
    let model = models[&weights().max_by_key(|&(_, bytes)| bytes)?.0.origin];
    // Their gradients and their optimizer's state name the same parameters.
    let parameters: BTreeSet<&Holder> =
        weights().filter_map(|(holding, _)| holding.parameter.as_ref()).collect();
    let parts = || {
        held().filter(|(holding, _)| holding.parameter.as_ref().is_some_and(|path| parameters.contains(path)))
    };
    let mut keepers = Vec::new();
    for path in parts()
        .flat_map(|(holding, _)| holding.holder.iter().chain(&holding.also))
        .filter(|path| !path.passes(&Step::Parameters))
    {
        let name = paths::variable(path).to_string();
        keepers.extend((!keepers.contains(&name)).then_some(name));
    }
    let state = parts().find(|(holding, _)| holding.role == Some(Role::OptimizerState));
    let state = state.map(|(holding, _)| {
        format!(
            " and its {} state",
            parameters::optimizer_name(context.capture, holding.origin).unwrap_or("optimizer's")
        )
    });
    let (last, others) = keepers.split_last()?;
    let keepers = match others {
        [] => last.clone(),
        [other] => format!("{other} and {last}; both must go"),
        _ => format!("{} and {last}; all must go", others.join(", ")),
    };
    let bytes = size(total(parts().map(|(_, bytes)| bytes)));
    Some(format!("{bytes} of a deleted {model}{} are still kept by {keepers}", state.unwrap_or_default()))
}
