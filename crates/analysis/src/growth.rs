//! Finds the origins that kept growing, in any phase.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use super::graphs;
use super::history::{History, level_in, levels_of_blocks};
use super::holders::levels_at_exit;
use super::libraries::Libraries;
use super::phases::Phase;
use super::stacks::{SiteKey, Stacks};
use super::stairs::Stairs;
use super::standing::is_in_model;
use super::trend::{self, Growth, MIN_RISES};
use super::turnover::Turnover;
use vramtrace_capture::{Call, Capture, Ending, Kind, OriginId, Role, Way};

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

pub fn growing(
    capture: &Capture,
    stacks: &Stacks,
    libraries: &Libraries,
    phases: &[Phase],
    stairs: &[Stairs],
) -> BTreeMap<OriginId, Growing> {
    let mut growing = BTreeMap::new();
    let turnover = Turnover::new(capture);
    // A snapshot has no teardown, so what is gone from it was released.
    let dump = (capture.process.way == Way::Snapshot).then(|| levels_of_blocks(&capture.blocks));
    for (index, phase) in phases.iter().enumerate().filter(|(_, phase)| phase.can_be_judged()) {
        // What grows through two phases is measured at the end of the later.
        let is_known = |origin| {
            growing.get(&origin).is_some_and(|known: &Growing| {
                phases[known.phase].end() > phase.end().saturating_sub(phase.width)
            })
        };
        let mut found = growing_in(capture, stacks, libraries, &phase.history, is_known);
        found.retain(|&(origin, growth, by_copying)| match by_copying {
            true => !is_a_reply(phase, growth),
            false => !turnover.is_complete(&phase.history, origin),
        });
        if let Some(dump) = &dump {
            found
                .retain(|&(origin, ..)| level_in(dump, origin).bytes >= phase.history.last(origin).bytes / 2);
        }
        if let Some(outer) = phase.within {
            // It came too late or too seldom for the outer loop to be sure, but must outlive that loop's passes.
            found.retain(|&(origin, ..)| outlives_passes(&phases[outer].history, origin));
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
    for &Stairs { origin, phase, growth, .. } in stairs.iter().filter(|stairs| stairs.rises >= MIN_RISES) {
        // What is kept once a fold is measured by folds, although the loop within has seen it rise.
        let is_ours = |known: &Growing| {
            let row = phases[known.phase].history.row([origin]);
            let changes = row.windows(2).filter(|pair| pair[0] != pair[1]).count();
            phases[phase].has_few_passes() && changes <= phases[phase].history.samples.len() + 1
        };
        if growing.get(&origin).is_none_or(is_ours) {
            growing.insert(origin, Growing { phase, growth, by_copying: false });
        }
    }
    for (index, phase) in phases.iter().enumerate() {
        for (origin, growth) in graphs::unused(capture, phase) {
            growing.entry(origin).or_insert(Growing { phase: index, growth, by_copying: false });
        }
    }
    growing
}

fn growing_in(
    capture: &Capture,
    stacks: &Stacks,
    libraries: &Libraries,
    history: &History,
    is_known: impl Fn(OriginId) -> bool,
) -> Vec<(OriginId, Growth, bool)> {
    let (mut found, mut swelling) = (Vec::new(), Vec::new());
    let mut by_site = BTreeMap::<(SiteKey, _, _), Vec<OriginId>>::new();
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
            // The workspace that a line's first call brought has no part in what the line keeps.
            let library = libraries.of(origin).map(|library| library.name);
            by_site.entry((stacks.key(origin), space, library)).or_default().push(origin);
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

/// Whether a line keeps several things that a model made, as a graph does. No walk may have come in a short
/// phase. One that did can tell that they are only the model's several results.
fn keeps_intermediates(capture: &Capture, stacks: &Stacks, found: &[(OriginId, Growth, bool)]) -> bool {
    let mut at_site = FxHashMap::<SiteKey, (usize, bool)>::default();
    let holdings = capture.walks.iter().flat_map(|walk| &walk.holdings);
    let results = holdings.filter(|held| held.blocks > 1 && held.holder.is_some() && held.role.is_none());
    let results: FxHashSet<OriginId> = results.map(|holding| holding.origin).collect();
    for &(origin, ..) in found.iter().filter(|(origin, ..)| !results.contains(origin)) {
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

/// Whether what is joined is only the tokens of a text that is being generated.
fn is_a_reply(phase: &Phase, growth: Growth) -> bool {
    const BATCH_OF_TOKENS: f64 = 1024.0;
    let mut words = phase.steps.function.as_deref().unwrap_or_default().split('_');
    growth.bytes_per_pass <= BATCH_OF_TOKENS
        && words.any(|word| ["generate", "decode", "sample"].contains(&word))
}

fn never_pauses(history: &History, origin: OriginId) -> bool {
    history.row([origin]).windows(2).all(|pair| pair[1].bytes > pair[0].bytes)
}

/// Whether it has risen twice in the outer loop since it last fell, and the next rise is not overdue.
fn outlives_passes(outer: &History, origin: OriginId) -> bool {
    let row = outer.row([origin]);
    let mut changes = (1..row.len()).rev().filter(|&at| row[at].bytes != row[at - 1].bytes);
    let (Some(last), Some(before)) = (changes.next(), changes.next()) else { return false };
    [last, before].iter().all(|&at| row[at].bytes > row[at - 1].bytes)
        && row.len() - 1 - last <= (5 * (last - before - 1)).div_ceil(4)
}

/// Whether an origin outlasted a short phase. An evaluation that gathers its outputs and lets them go is no
/// leak; one that gathers their graphs is.
fn kept_after<'a>(
    capture: &'a Capture,
    phases: &'a [Phase],
    phase: &'a Phase,
) -> impl Fn(OriginId) -> bool + 'a {
    let later = phases.iter().filter(|other| other.end() > phase.end()).max_by_key(|other| other.end());
    let afterwards = match (later, levels_at_exit(capture)) {
        (Some(later), _) => Some(later.history.final_levels()),
        (None, Some(at_exit)) => Some(at_exit),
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
