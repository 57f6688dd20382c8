//! Groups claims into findings: the memory that one holder keeps for one reason.

use std::borrow::Cow;
use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::claims::Claim;
use super::context::Context;
use super::history::{level_in, sum_by_origin, total};
use super::loops::LoopId;
use super::stacks::{Amount, SiteKey};
use super::{Finding, Memory, StepKind, Verdict, advice, causes, growth, idle, naming, paths, recursion};
use vramtrace_capture::{Holder, Level, OriginId, Role, Root, Step, without_numbers};

/// Findings past this many, of one verdict in one memory, are added up as one.
const MAX_FINDINGS: usize = 100;

#[derive(Clone, PartialEq, Eq, Hash)]
enum Keeper<'a> {
    Library(&'static str),
    Path(Holder, Option<Role>),
    Owner(Cow<'a, str>),
    /// Memory that a walk looked for and could not reach.
    Unreachable,
    /// Leaks with no known holder that rose in the same steps, as the parts of one graph do.
    Together(u64, u64),
    Site(SiteKey),
}

/// The loop that a pile grew in, and whether it is of another moment than the report.
type Period = (LoopId, bool);

/// A verdict, and the device if it is not the host.
type Class = (Verdict, Option<u8>);

/// Each finding with the origins that it is the largest part of.
pub fn findings(context: &Context, claims: &[Claim]) -> Vec<(Finding, Vec<OriginId>)> {
    let mut alike = FxHashMap::<(Class, Option<Period>), Vec<&Claim>>::default();
    for claim in claims {
        let space = context.capture.origin(claim.origin).space;
        let class = (claim.verdict, (!space.kind.is_host()).then_some(space.device));
        let is_apart = |growing| !context.is_present(claim.origin, &growing);
        let pile = claim.growing.filter(|_| claim.verdict.is_pile());
        alike.entry((class, pile.map(|it| (it.unit, is_apart(it))))).or_default().push(claim);
    }
    let mut groups = FxHashMap::<(Class, Option<Period>, Keeper), Vec<&Claim>>::default();
    for ((class, period), claims) in alike {
        let causes = if class.0 == Verdict::Leak { causes::causes(&claims) } else { FxHashMap::default() };
        for claim in claims {
            groups.entry((class, period, keeper(context, claim, &causes))).or_default().push(claim);
        }
    }
    let mut groups: Vec<_> = groups.into_iter().map(|((class, ..), claims)| (class, claims)).collect();
    groups.sort_by_cached_key(|(class, claims)| {
        let holder = claims[0].holding.and_then(|holding| holding.holder.as_ref());
        (*class, Reverse(total(claims.iter().map(|claim| claim.amount.bytes))), claims[0].origin, holder)
    });

    let mut findings = Vec::new();
    for alike in groups.chunk_by(|a, b| a.0 == b.0) {
        let (shown, rest) = alike.split_at(alike.len().min(MAX_FINDINGS));
        findings.extend(shown.iter().map(|(class, claims)| finding(context, *class, claims, true)));
        if let Some((class, _)) = rest.first() {
            let claims: Vec<_> = rest.iter().flat_map(|(_, claims)| claims).copied().collect();
            let (mut finding, origins) = finding(context, *class, &claims, false);
            finding.what = Some(super::words::counted(rest.len() as u64, "smaller finding"));
            finding.is_remainder = true;
            findings.push((finding, origins));
        }
    }
    findings
}

fn keeper<'a>(context: &Context<'a>, claim: &Claim, causes: &FxHashMap<Holder, Holder>) -> Keeper<'a> {
    let owner = context.stacks.owner(claim.origin);
    let path = claim.holding.and_then(|holding| Some((holding.holder.as_ref()?, holding.role)));
    let growing = claim.holding.filter(|_| claim.verdict.is_pile()).and_then(paths::container);
    // A stale word may seem to keep a part of a graph, so places on the stack do not tell leaks apart.
    if let Some(Holder { root: Root::Slot { .. }, .. }) = growing
        && let Some(pile) = claim.growing
    {
        let together = Keeper::Together(pile.pace.since(), pile.pace.rises);
        return owner.map_or(together, |owner| Keeper::Owner(without_numbers(owner).into()));
    }
    if let Some(container) = growing.filter(|_| claim.library.is_none()).map(paths::shape) {
        return Keeper::Path(causes.get(&container).cloned().unwrap_or(container), None);
    }
    match (claim.library, path, owner) {
        (Some(library), ..) => Keeper::Library(library.name),
        (_, Some((path, Some(role))), _) if !claim.verdict.is_alarm() => {
            // One object, such as a trainer, may have several models.
            let is_model = path.passes(&Step::Parameters);
            Keeper::Path(if is_model { paths::whole(path) } else { paths::variable(path) }, Some(role))
        }
        (_, Some((path, _)), _) => Keeper::Path(paths::shape(paths::outer_container(path)), None),
        (_, None, Some(owner)) if claim.verdict.is_pile() => Keeper::Owner(without_numbers(owner).into()),
        (_, None, Some(owner)) => Keeper::Owner(owner.into()),
        _ if claim.verdict == Verdict::Leak && claim.holding.is_some() && context.is_python => {
            Keeper::Unreachable
        }
        // Each line that leaks from malloc is a bug of its own.
        _ if context.capture.origin(claim.origin).space.kind.is_on_heap() => {
            Keeper::Site(context.stacks.key(claim.origin))
        }
        _ => match claim.growing.filter(|_| claim.verdict == Verdict::Leak) {
            Some(growing) => Keeper::Together(growing.pace.since(), growing.pace.rises),
            None => Keeper::Site(context.stacks.key(claim.origin)),
        },
    }
}

fn finding(
    context: &Context,
    class: Class,
    claims: &[&Claim],
    has_one_holder: bool,
) -> (Finding, Vec<OriginId>) {
    let (verdict, device) = class;
    let mut amount = Amount::default();
    claims.iter().for_each(|claim| amount += claim.amount);
    let levels = sum_by_origin(claims.iter().map(|claim| (claim.origin, claim.amount)));
    let mut finding = Finding {
        verdict,
        device,
        memory: if device.is_some() { Memory::Device } else { Memory::Host },
        bytes: amount.bytes,
        blocks: amount.blocks,
        origins: levels
            .iter()
            .map(|&(origin, Amount { bytes, blocks })| Level { origin, bytes, blocks })
            .collect(),
        sites: context.stacks.sites(levels),
        timeline: timeline(context, claims),
        ..Finding::default()
    };
    let mut largest_first = claims.to_vec();
    largest_first.sort_by_key(|claim| Reverse(claim.amount.bytes));
    growth::describe(context, &largest_first, &mut finding);
    finding.is_idle = idle::is_idle(context, claims);
    if has_one_holder {
        naming::name_holder(context, &largest_first, &mut finding);
        if verdict == Verdict::Leak && finding.growing.as_ref().is_some_and(|by| by.kind == StepKind::Events)
        {
            recursion::explain(context, &largest_first, &mut finding);
        }
    }
    advice::advise(context, &largest_first, &mut finding);
    let mut parts = FxHashMap::<OriginId, f64>::default();
    claims.iter().for_each(|claim| *parts.entry(claim.origin).or_default() += claim.part);
    (finding, parts.into_iter().filter(|&(_, part)| part >= 0.5).map(|(origin, _)| origin).collect())
}

fn timeline(context: &Context, claims: &[&Claim]) -> Vec<u64> {
    if context.points.is_empty() {
        return Vec::new();
    }
    // Differences, so that a level that lasts costs no more than one that does not.
    let mut changes = vec![0.0; context.history.samples.len() + 1];
    for claim in claims {
        context.history.each_stretch(claim.origin, |range, level| {
            changes[range.start] += level.bytes as f64 * claim.part;
            changes[range.end] -= level.bytes as f64 * claim.part;
        });
    }
    changes.pop();
    let sums = changes.into_iter().scan(0.0, |sum: &mut f64, change| {
        *sum += change;
        Some(sum.round() as u64)
    });
    let now = claims.iter().map(|claim| level_in(&context.now, claim.origin).bytes as f64 * claim.part);
    sums.chain([now.sum::<f64>().round() as u64]).take(context.points.len()).collect()
}
