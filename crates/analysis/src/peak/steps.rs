//! Divides a window into steps by its own blocks, since the history may have only every hundredth step.

use std::cmp::Reverse;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::sightings::Sightings;
use super::window::{BEFORE, Block, NEVER, Step, Time, Window, highest};
use crate::StepPhase;

pub fn divide(window: &mut Window, sightings: &Sightings) {
    let mut starts = vec![BEFORE];
    for span in spans(&after_backward_passes(window), window.end()) {
        starts.push(span.start);
        starts.extend(passes_within(window, span, sightings));
    }
    starts.dedup();
    window.steps = spans(&starts, window.end())
        .into_iter()
        .map(|span| Step { backward: backward_in(window, span.clone()), span })
        .collect();
}

fn spans(starts: &[Time], end: Time) -> Vec<Range<Time>> {
    starts.iter().zip(starts.iter().skip(1).chain([&end])).map(|(&start, &end)| start..end).collect()
}

fn backward_in(window: &Window, span: Range<Time>) -> Option<(Time, Time)> {
    let born = window.born_in(span.start.max(BEFORE + 1)..span.end).iter();
    let mut births = born.filter(|block| block.is_in(StepPhase::Backward)).map(|block| block.birth);
    let first = births.next()?;
    Some((first, births.next_back().unwrap_or(first)))
}

/// A step begins with the first allocation after a backward pass and its optimizer.
fn after_backward_passes(window: &Window) -> Vec<Time> {
    let (mut starts, mut pending, mut has_ended) = (vec![BEFORE], None, false);
    let mut has_run_forward = false;
    for block in window.born_in(BEFORE + 1..NEVER) {
        match block.phase {
            // What came since backward, such as clipping the gradients, was part of the same step.
            Some(StepPhase::Optimizer) => (pending, has_ended) = (None, has_run_forward || has_ended),
            Some(StepPhase::Backward) => {
                starts.extend(pending.take());
                has_ended = true;
            }
            _ => {
                if std::mem::take(&mut has_ended) {
                    pending = Some(block.birth);
                }
                if block.phase.is_some() {
                    starts.extend(pending.take());
                    has_run_forward = true;
                }
            }
        }
    }
    starts.extend(pending);
    starts
}

/// The starts of the passes that have no backward: those of an evaluation, or of a program that does not train.
fn passes_within(window: &Window, span: Range<Time>, sightings: &Sightings) -> Vec<Time> {
    let blocks = window.born_in(span.start.max(BEFORE + 1)..span.end);
    // From the first block that a backward pass needs it is one step, however often a module is called.
    let backward = backward_in(window, span.clone());
    let is_for_backward = |block: &Block| match backward {
        Some((first, last)) => !block.is_of_forward() || (first..=last).contains(&block.death),
        None => block.death == NEVER && sightings.is_saved(block.origin) == Some(true),
    };
    let (before, rest) = blocks.split_at(blocks.iter().position(is_for_backward).unwrap_or(blocks.len()));

    // Most places allocate once a pass. Within a model, like layers share a stack and only their module tells them apart.
    let is_a_place = |block: &&Block| {
        block.death != NEVER
            && !block.traits.makes_parameters
            && (block.is_placed || !block.traits.is_in_module)
    };
    let place = |block: &Block| (block.origin, block.module.filter(|_| block.is_placed));
    let mut counts = FxHashMap::<_, usize>::default();
    before.iter().filter(is_a_place).for_each(|block| *counts.entry(place(block)).or_default() += 1);
    let mut places = FxHashMap::<_, usize>::default();
    counts.values().filter(|&&count| count > 1).for_each(|&count| *places.entry(count).or_default() += 1);
    let Some((&passes, _)) = places.iter().max_by_key(|&(&count, &places)| (places, Reverse(count))) else {
        return Vec::new();
    };
    // The last pass may be unfinished, so its first places have come once more than the others.
    let is_regular =
        |block: &&Block| counts.get(&place(block)).is_some_and(|&n| n == passes || n == passes + 1);
    let first = before.iter().find(is_regular).map(place);
    let starts = before.iter().filter(|block| Some(place(block)) == first).chain(rest.first());
    starts.map(|block| block.birth).collect()
}

/// The other steps that ran the same code as the current one, and to their end.
pub fn like_steps(window: &Window) -> Vec<usize> {
    let Some(latest) = window.latest() else { return Vec::new() };
    let whole = usize::from(window.is_cut)..window.steps.len() - 1;
    let is_like = |&step: &usize| {
        step != window.current()
            && window
                .born_in(window.steps[step].span.clone())
                .iter()
                .any(|block| block.origin == latest.origin)
    };
    whole.filter(is_like).collect()
}

/// The median of their peaks.
pub fn usual_peak(window: &Window, steps: &[usize]) -> Option<u64> {
    let levels = window.levels();
    let mut peaks: Vec<_> =
        steps.iter().map(|&step| highest(&levels, window.steps[step].span.clone())).collect();
    peaks.sort_unstable();
    peaks.get(peaks.len() / 2).copied()
}
