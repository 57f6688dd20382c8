//! Piles from levels that were sampled at a loop's passes. That is all there is for the heap, whose blocks are
//! sampled, and for captures of formats 1 and 2.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use vramtrace_capture::{Capture, Cohort, OriginId, total};

use super::{Form, MIN_RISES, Pile, is_judged_alone};
use crate::history::History;
use crate::loops::{Loop, Loops, MIN_STEPS};
use crate::stacks::Stacks;

pub fn piles<'a>(capture: &Capture, stacks: &Stacks, loops: &Loops) -> Vec<Pile<'a>> {
    let mut piles = Vec::new();
    let has_steps = loops.main.is_some_and(|main| loops[main].passes >= MIN_STEPS);
    let sampled =
        loops.all.iter().enumerate().filter(|&(id, it)| !it.is_in_model && (id != loops.run || !has_steps));
    for (_, sampled) in sampled {
        let history = History::until(sampled.samples(), sampled.span.end);
        let risen = history.risen().into_iter().filter(|&id| is_judged_alone(capture.origin(id).space.kind));
        let mut by_site = BTreeMap::<_, Vec<_>>::new();
        for origin in risen {
            match pile(capture, sampled, &history, &[origin]) {
                Some(pile) => piles.push(pile),
                None if history.last(origin).blocks > history.at(origin, 0).blocks => {
                    by_site
                        .entry((stacks.key(origin), capture.origin(origin).space))
                        .or_default()
                        .push(origin);
                }
                None => {}
            }
        }
        piles.extend(by_site.values().filter_map(|origins| pile(capture, sampled, &history, origins)));
    }
    // What an outer loop saw released is no pile, although the loop within saw it climb through its last run.
    piles.retain(|pile| {
        let outer = loops.around(pile.origin()).filter(|&id| loops[id].series.is_some());
        outer.into_iter().all(|id| !is_released(&History::new(loops[id].samples()), pile))
    });
    piles
}

fn is_released(history: &History, pile: &Pile) -> bool {
    let row = history.row(pile.parts.iter().map(|&(origin, _)| origin));
    row.windows(2).any(|pair| pair[0].bytes.saturating_sub(pair[1].bytes) > pile.amount().bytes / 2)
}

/// What some origins gained for good, if that is far more than they ever let go of.
pub fn pile<'a>(
    capture: &Capture,
    sampled: &Loop,
    history: &History,
    origins: &[OriginId],
) -> Option<Pile<'a>> {
    let row = history.row(origins.iter().copied());
    let mut floor: Vec<u64> = row.iter().map(|level| level.bytes).collect();
    for at in (1..floor.len()).rev() {
        floor[at - 1] = floor[at - 1].min(floor[at]);
    }
    let highs = row.iter().scan(0, |high, level| {
        *high = level.bytes.max(*high);
        Some(*high - level.bytes)
    });
    let deepest_fall = highs.max()?;
    let rises: Vec<usize> = (1..floor.len()).filter(|&at| floor[at] > floor[at - 1]).collect();
    if (rises.len() as u64) < MIN_RISES || deepest_fall > (floor[floor.len() - 1] - floor[0]) / 2 {
        return None;
    }
    let (samples, last) = (history.samples, row[row.len() - 1]);
    let is_live = |origin| capture.blocks.iter().any(|block| block.origin == origin);
    let death =
        if is_live(origins[0]) { u64::MAX } else { released_at(capture, origins[0], sampled.span.end) };
    let is_heap = capture.origin(origins[0]).space.kind.is_on_heap();
    let form = if is_heap || last.blocks > row[row.len() / 2].blocks { Form::Blocks } else { Form::Copies };
    // Copies add no blocks to count their rises by. If every sample is higher, so is every pass in between.
    let rises_each_pass = form == Form::Copies && rises[rises.len() - 1] - rises[0] < rises.len();
    let cohort = |&at: &usize| {
        let (from, to) = (&samples[at - 1], &samples[at]);
        let passes = ((to.pass - from.pass) as f64 * sampled.scale()).ceil() as u64;
        let more = if rises_each_pass { passes } else { row[at].blocks.saturating_sub(row[at - 1].blocks) };
        let blocks = more.clamp(1, passes.max(1));
        let first_birth = if blocks > 1 { from.event + 1 } else { to.event }.min(to.event);
        Cohort { first_birth, last_birth: to.event, death, blocks, bytes: floor[at] - floor[at - 1] }
    };
    let added: Vec<Cohort> = rises.iter().map(cohort).collect();
    let mut parts: Vec<_> = origins.iter().map(|&origin| (origin, history.last(origin))).collect();
    parts.sort_by_key(|&(_, amount)| Reverse(amount.bytes));
    Some(Pile {
        form,
        pause: added.windows(2).map(|pair| pair[1].last_birth - pair[0].last_birth).max()?,
        tail: samples[samples.len() - 1].event - added[added.len() - 1].last_birth,
        rises: if frees_little(sampled, history) { 1 } else { total(added.iter().map(|it| it.blocks)) },
        parts,
        added,
        ..Pile::default()
    })
}

/// The first sample after an event, by any clock, at which an origin held nothing.
fn released_at(capture: &Capture, origin: OriginId, after: u64) -> u64 {
    let samples = capture.series.iter().flat_map(|series| &series.samples).filter(|it| it.event > after);
    let empty =
        samples.filter(|it| it.changes.iter().any(|level| level.origin == origin && level.bytes == 0));
    empty.map(|sample| sample.event).min().unwrap_or(capture.process.events)
}

/// Whether a loop kept most of what it allocated. Events cannot tell, since threads that run at once share them.
fn frees_little(sampled: &Loop, history: &History) -> bool {
    let gain = |origin| history.last(origin).blocks.saturating_sub(history.at(origin, 0).blocks);
    let kept = total(history.risen().into_iter().map(gain));
    sampled.allocations.saturating_sub(kept) < kept / 2
}
