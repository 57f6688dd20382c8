//! Autograd graphs that pile up through a loop and that backward never uses, as in an evaluation without
//! `no_grad`. They may be dropped after each epoch, but they grow with the data, and for nothing.

use std::collections::BTreeSet;

use super::phases::Phase;
use super::trend::{self, Growth, MIN_SAMPLES};
use vramtrace_capture::{Capture, ChainId, OriginId, Role};

/// Each origin of such graphs, with its growth in the loop's latest run.
pub fn unused(capture: &Capture, phase: &Phase) -> Vec<(OriginId, Growth)> {
    let (Some(line), history) = (phase.steps.line, &phase.history) else { return Vec::new() };
    let is_in_loop = |chain| {
        let mut calls = capture.frames_of(chain).flat_map(|frame| &frame.calls);
        calls.any(|call| {
            call.file == phase.steps.file && (call.line == Some(line) || call.loops.contains(&line))
        })
    };
    let forwards: BTreeSet<ChainId> =
        capture.origins.iter().filter_map(|origin| Some(origin.backward?.forward)).collect();
    let trains = !forwards.is_empty();
    let are_unknown = trains && forwards.iter().all(|&chain| chain == ChainId::NONE);
    if are_unknown || forwards.into_iter().any(is_in_loop) {
        return Vec::new();
    }
    let holdings = capture.walks.iter().flat_map(|walk| &walk.holdings);
    let saved = holdings.filter(|holding| holding.role == Some(Role::Activation) && !holding.is_garbage());
    let saved: BTreeSet<OriginId> = saved.map(|holding| holding.origin).collect();
    let piling = |origin| {
        let row = history.row([origin]);
        let start = (1..row.len()).rfind(|&at| row[at].blocks < row[at - 1].blocks).unwrap_or(0);
        // In a program that never trains, a loop whose graphs come and go may be a model's own, over its layers.
        let run = row.get(start..).filter(|run| run.len() >= MIN_SAMPLES && (trains || start == 0))?;
        let growth = trend::more_blocks(&history.passes[start..], run)?;
        let since = if start > 0 { growth.since.max(history.passes[start]) } else { growth.since };
        Some((origin, Growth { since, ..growth }))
    };
    saved.into_iter().filter(|&origin| is_in_loop(capture.origin(origin).python)).filter_map(piling).collect()
}
