//! Growth that comes too seldom for a trend to show: once a fold, or at every thousandth step.

use super::growth::is_judged_alone;
use super::history::level_in;
use super::holders::levels_at_exit;
use super::phases::Phase;
use super::stacks::Amount;
use super::trend::{Growth, MIN_RISES};
use super::turnover::Turnover;
use vramtrace_capture::{Capture, OriginId};

/// Rises of one height at even intervals, with no fall, and the next not yet overdue.
#[derive(Clone, Copy, Debug)]
pub struct Stairs {
    pub origin: OriginId,
    /// An index into the phases.
    pub phase: usize,
    pub growth: Growth,
    pub rises: usize,
}

/// Those of the main loop and of loops with few passes, that are at most one rise short of a leak.
pub fn stairs(capture: &Capture, phases: &[Phase]) -> Vec<Stairs> {
    let at_exit = levels_at_exit(capture).unwrap_or_default();
    let turnover = Turnover::new(capture);
    let mut found = Vec::new();
    for (index, phase) in phases.iter().enumerate() {
        if !(phase.has_few_passes() || index == 0 && phase.can_be_judged()) {
            continue;
        }
        for (origin, changes) in phase.history.risen() {
            if changes > MIN_RISES || !is_judged_alone(capture.origin(origin).space.kind) {
                continue;
            }
            // The last pass has no sample, so its rise shows only as an allocation.
            let left = level_in(&at_exit, origin).blocks;
            let went_on = capture.usage.get(origin.0 as usize).is_some_and(|usage| usage.last > phase.end())
                && (left == 0 || left > phase.history.last(origin).blocks);
            let even = measure(&phase.history.passes, &phase.history.row([origin]), went_on);
            let even = even.filter(|&(_, rises)| {
                rises + 1 >= MIN_RISES && !turnover.is_complete(&phase.history, origin)
            });
            found.extend(even.map(|(growth, rises)| Stairs { origin, phase: index, growth, rises }));
        }
    }
    found
}

/// The growth and the number of rises, if they are even. What the first sample holds may be the first.
fn measure(passes: &[u64], levels: &[Amount], went_on: bool) -> Option<(Growth, usize)> {
    let changes: Vec<usize> = (1..levels.len()).filter(|&at| levels[at] != levels[at - 1]).collect();
    let (&first, &last) = (changes.first()?, changes.last()?);
    let height = |at: usize| levels[at].blocks.saturating_sub(levels[at - 1].blocks);
    if height(first) == 0 || changes.iter().any(|&at| height(at) != height(first)) {
        return None;
    }
    let between = |from: usize, to: usize| passes[to].saturating_sub(passes[from]);
    // Samples that skip passes see each rise late.
    let slack = Some(between(0, 1)).filter(|&spacing| spacing > 1).unwrap_or(0);
    let (from, intervals) = if first == last { (0, 1) } else { (first, changes.len() as u64 - 1) };
    let interval = between(from, last) / intervals;
    let pause = between(last, levels.len() - 1);
    let is_even = changes.windows(2).all(|pair| between(pair[0], pair[1]).abs_diff(interval) <= slack);
    if !is_even || pause >= interval.saturating_add(slack) {
        return None;
    }
    let began_at_once = levels[0].blocks == height(first) && between(0, first).abs_diff(interval) <= slack;
    let rose_again = went_on && interval - pause.min(interval) <= slack.saturating_add(1);
    let gain = levels[last].bytes.checked_sub(levels[from].bytes).filter(|&gain| gain > 0)?;
    let since = passes[first].saturating_sub(interval.saturating_mul(1 + u64::from(began_at_once)));
    let growth = Growth { bytes_per_pass: gain as f64 / between(from, last).max(1) as f64, since };
    Some((growth, changes.len() + usize::from(began_at_once) + usize::from(rose_again)))
}
