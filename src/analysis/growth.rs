//! Finds the origins that kept growing, in any phase.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use super::history::{History, level_in, levels_of_blocks};
use super::phases::Phase;
use super::stacks::{SiteKey, Stacks, is_in_model};
use super::trend::{self, Growth, MIN_RISES};
use crate::ledger::capture::{Call, Capture, Ending, Kind, OriginId, Role, WalkReason, Way};

#[derive(Clone, Copy, Debug)]
pub struct Growing {
    /// An index into the phases.
    pub phase: usize,
    pub growth: Growth,
    /// It is not more blocks, but blocks that are replaced by ever larger ones.
    pub by_copying: bool,
}

pub fn is_on_heap(kind: Kind) -> bool {
    matches!(kind, Kind::Heap | Kind::Mapping)
}

/// Pages are not live memory, and the heap is sampled, so `host` pools its origins first.
pub fn is_judged_alone(kind: Kind) -> bool {
    !kind.is_pages() && !is_on_heap(kind)
}

pub fn growing(capture: &Capture, stacks: &Stacks, phases: &[Phase]) -> BTreeMap<OriginId, Growing> {
    let mut growing = BTreeMap::new();
    // A snapshot has no teardown, so what is gone from it was released.
    let dump = (capture.process.way == Way::Snapshot).then(|| levels_of_blocks(&capture.blocks));
    for (index, phase) in phases.iter().enumerate().filter(|(_, phase)| phase.can_be_judged()) {
        // What grows through two phases is measured at the end of the later.
        let is_known = |origin| {
            growing.get(&origin).is_some_and(|known: &Growing| {
                phases[known.phase].end() > phase.end().saturating_sub(phase.width)
            })
        };
        let mut found = growing_in(capture, stacks, &phase.history, is_known);
        if let Some(dump) = &dump {
            found
                .retain(|&(origin, ..)| level_in(dump, origin).bytes >= phase.history.last(origin).bytes / 2);
        }
        if let Some(outer) = phase.within {
            // It began too late for the outer loop to be sure, but must at least outlive that loop's passes.
            found.retain(|&(origin, ..)| rose_in_last_passes(&phases[outer].history, origin));
        } else if phase.width < phases[0].width / 3
            && !found.is_empty()
            && !keeps_intermediates(capture, stacks, &found)
        {
            let kept = kept_after(capture, phases, phase);
            found.retain(|&(origin, ..)| kept(origin));
        }
        let found = found.into_iter();
        growing.extend(
            found.map(|(origin, growth, by_copying)| (origin, Growing { phase: index, growth, by_copying })),
        );
    }
    growing
}

fn growing_in(
    capture: &Capture,
    stacks: &Stacks,
    history: &History,
    is_known: impl Fn(OriginId) -> bool,
) -> Vec<(OriginId, Growth, bool)> {
    let (mut found, mut swelling) = (Vec::new(), Vec::new());
    let mut by_site = BTreeMap::<(SiteKey, _), Vec<OriginId>>::new();
    let mut twins = FxHashMap::<_, Vec<OriginId>>::default();
    for origin in
        history.origins().filter(|&id| is_judged_alone(capture.origin(id).space.kind) && !is_known(id))
    {
        twins.entry(stacks.as_the_program_sees(origin)).or_default().push(origin);
    }
    for mut origins in twins.into_values().filter(|origins| origins.len() > 1) {
        origins.sort_unstable();
        found.extend(growing_together(history, origins));
    }
    let twins: FxHashSet<OriginId> = found.iter().map(|&(origin, ..)| origin).collect();
    for (origin, changes) in history.risen().into_iter().filter(|(origin, _)| !twins.contains(origin)) {
        let space = capture.origin(origin).space;
        if !is_judged_alone(space.kind) || is_known(origin) {
            continue;
        }
        if changes >= MIN_RISES {
            let row = history.row([origin]);
            if let Some(growth) = trend::more_blocks(&history.passes, &row) {
                found.push((origin, growth, false));
                continue;
            }
            let bytes: Vec<u64> = row.iter().map(|level| level.bytes).collect();
            if row[row.len() / 2].blocks >= row[row.len() - 1].blocks {
                swelling.extend(trend::more_bytes(&history.passes, &bytes).map(|growth| (origin, growth)));
            }
        }
        if history.last(origin).blocks > history.at(origin, 0).blocks {
            by_site.entry((stacks.key(origin), space)).or_default().push(origin);
        }
    }

    // One line may be reached by many stacks, of which none recurs often enough to be judged alone.
    for origins in by_site.into_values().filter(|origins| origins.len() > 1) {
        found.extend(growing_together(history, origins));
    }

    // Blocks that only get larger are a leak if each is made from the last, and otherwise just longer batches.
    let joins: Vec<_> = swelling.iter().map(|&(origin, _)| joining(capture, stacks, origin)).collect();
    let shapes_grow = joins.contains(&Joining::No);
    let is_alone = swelling.len() == 1 && !super::context::is_python(capture);
    for ((origin, growth), join) in swelling.into_iter().zip(joins) {
        if join == Joining::ToItself
            || join == Joining::Yes && !shapes_grow
            || is_alone && never_pauses(history, origin)
        {
            found.push((origin, growth, true));
        }
    }
    found
}

/// Judges the sum of some origins, and shares its growth among them.
fn growing_together(history: &History, origins: Vec<OriginId>) -> Vec<(OriginId, Growth, bool)> {
    let Some(all) = trend::more_blocks(&history.passes, &history.row(origins.iter().copied())) else {
        return Vec::new();
    };
    let gain = |origin| history.last(origin).bytes.saturating_sub(history.at(origin, 0).bytes) as f64;
    let whole = origins.iter().map(|&origin| gain(origin)).sum::<f64>().max(1.0);
    let part = |origin| Growth { bytes_per_pass: all.bytes_per_pass * gain(origin) / whole, ..all };
    origins.iter().map(|&origin| (origin, part(origin), false)).collect()
}

/// Whether a line keeps what a model made on its way and not just the result, which only a graph does. This
/// needs no walk, and none may have come in a short phase.
fn keeps_intermediates(capture: &Capture, stacks: &Stacks, found: &[(OriginId, Growth, bool)]) -> bool {
    let mut at_site = FxHashMap::<SiteKey, (usize, bool)>::default();
    for &(origin, ..) in found {
        let (count, in_model) = at_site.entry(stacks.key(origin)).or_default();
        *count += 1;
        *in_model |= is_in_model(capture, capture.origin(origin));
    }
    at_site.into_values().any(|(count, in_model)| count > 1 && in_model)
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Joining {
    No,
    Yes,
    /// As in `seen = torch.cat([seen, batch])`.
    ToItself,
}

fn joining(capture: &Capture, stacks: &Stacks, id: OriginId) -> Joining {
    const JOINS: [&str; 7] =
        ["cat(", "concat(", "concatenate(", "vstack(", "hstack(", "resize_(", "realloc("];
    const KERNELS: [&str; 4] = ["::cat::", "::cat(", "_cat(", "::cat_"];
    let origin = capture.origin(id);
    let innermost = capture.frames_of(origin.python).next().and_then(|frame| frame.calls.first());
    let sources =
        [innermost, stacks.call(id)].into_iter().flatten().filter_map(|call| call.source.as_deref());
    let mut joins = sources.filter(|source| JOINS.iter().any(|join| source.contains(join))).peekable();
    let is_kernel =
        |call: &Call| call.function.ends_with("::cat") || KERNELS.iter().any(|k| call.function.contains(k));
    if joins.peek().is_none() {
        let mut calls = capture.frames_of(origin.native).flat_map(|frame| &frame.calls);
        return if calls.any(is_kernel) { Joining::Yes } else { Joining::No };
    }
    let to_itself = |source: &str| {
        let Some((target, value)) = source.split_once(" = ") else { return false };
        let mut names = value.split(|c: char| " ,()&".contains(c)).map(|name| name.trim_start_matches('['));
        names.any(|name| name == target.trim() || name.strip_suffix(']') == Some(target.trim()))
    };
    if joins.any(to_itself) { Joining::ToItself } else { Joining::Yes }
}

fn never_pauses(history: &History, origin: OriginId) -> bool {
    history.row([origin]).windows(2).all(|pair| pair[1].bytes > pair[0].bytes)
}

fn rose_in_last_passes(outer: &History, origin: OriginId) -> bool {
    let row = outer.row([origin]);
    row.windows(2).rev().take(2).all(|pair| pair[1].bytes > pair[0].bytes)
}

/// Whether an origin outlasted a short phase. An evaluation that gathers its outputs and lets them go is no
/// leak; one that gathers their graphs is.
fn kept_after<'a>(
    capture: &'a Capture,
    phases: &'a [Phase],
    phase: &'a Phase,
) -> impl Fn(OriginId) -> bool + 'a {
    let later = phases.iter().filter(|other| other.end() > phase.end()).max_by_key(|other| other.end());
    let at_exit =
        capture.walks.iter().rfind(|walk| walk.reason == WalkReason::Exit && walk.partial.is_none());
    let afterwards = match (later, at_exit) {
        (Some(later), _) => Some(later.history.final_levels()),
        (None, Some(walk)) => Some(super::holders::levels_of_walk(walk)),
        (None, None) if capture.process.ending != Ending::Exited => Some(levels_of_blocks(&capture.blocks)),
        (None, None) => None,
    };
    let holdings = capture.walks.iter().filter(|walk| walk.event.saturating_add(phase.width) >= phase.end());
    let graphs: FxHashSet<OriginId> = holdings
        .flat_map(|walk| &walk.holdings)
        .filter(|holding| holding.role == Some(Role::Activation))
        .map(|holding| holding.origin)
        .collect();
    move |origin| {
        let outlasted = |levels| level_in(levels, origin).bytes >= phase.history.last(origin).bytes / 2;
        graphs.contains(&origin) || afterwards.as_ref().is_none_or(outlasted)
    }
}
