//! What every part of the analysis of one process starts from.

use std::collections::BTreeMap;

use super::growth::{Growing, growing};
use super::history::{Levels, levels_of_blocks};
use super::holders::{Holders, levels_of_walk};
use super::libraries::Libraries;
use super::phases::{Phase, before_teardown, phases};
use super::stacks::Stacks;
use super::stairs::{Stairs, stairs};
use vramtrace_capture::{Block, Capture, ChainId, Clock, Ending, OriginId, WalkReason, Way, file_name};

pub struct Context<'a> {
    pub capture: &'a Capture,
    pub stacks: Stacks<'a>,
    pub holders: Holders<'a>,
    pub libraries: Libraries<'a>,
    pub phases: Vec<Phase<'a>>,
    pub growing: BTreeMap<OriginId, Growing>,
    /// Where nothing else grew: what rose evenly, but once too few times to be called a leak.
    pub doubtful: Vec<Stairs>,
    /// What each origin holds at the moment that the report's figures are of, and that moment's event.
    pub now: Levels,
    pub now_event: u64,
    pub is_python: bool,
    /// The phase with the largest leak, or else the main one.
    shown: usize,
}

impl<'a> Context<'a> {
    pub fn new(capture: &'a Capture) -> Self {
        let stacks = Stacks::new(capture);
        let phases = phases(capture);
        let mut doubtful = stairs(capture, &phases);
        let libraries = Libraries::new(capture);
        let growing = growing(capture, &stacks, &libraries, &phases, &doubtful);
        doubtful.retain(|_| growing.is_empty());
        let mut leaked = vec![0u64; phases.len()];
        for (&origin, found) in &growing {
            leaked[found.phase] =
                leaked[found.phase].saturating_add(phases[found.phase].history.last(origin).bytes);
        }
        let shown = (0..phases.len()).rev().max_by_key(|&phase| leaked[phase]).unwrap_or(0);
        let (now, now_event) = now(capture, phases.get(shown));
        let holders = Holders::new(capture);
        Self {
            capture,
            stacks,
            holders,
            libraries,
            phases,
            growing,
            doubtful,
            now,
            now_event,
            is_python: is_python(capture),
            shown,
        }
    }

    /// The phase whose steps and timeline the report shows.
    pub fn phase(&self) -> Option<&Phase<'a>> {
        self.phases.get(self.shown)
    }

    /// The blocks as near to `now` as they are known.
    pub fn layout(&self) -> &'a [Block] {
        let capture = self.capture;
        match &capture.layout {
            Some(layout) if self.now_event != capture.process.events => &layout.blocks,
            _ => &capture.blocks,
        }
    }
}

pub fn is_python(capture: &Capture) -> bool {
    !capture.walks.is_empty()
        || capture.origins.iter().any(|origin| origin.python != ChainId::NONE)
        || capture.process.command.first().is_some_and(|path| file_name(path).starts_with("python"))
}

/// The last completed step; for a program with no steps, or one that has moved on, the latest moment known
/// before its teardown.
fn now(capture: &Capture, phase: Option<&Phase>) -> (Levels, u64) {
    let process = &capture.process;
    let current = || (levels_of_blocks(&capture.blocks), process.events);
    let at_end_of = |phase: &Phase| (phase.history.final_levels(), phase.end());
    if process.way == Way::Snapshot {
        return current();
    }
    if process.ending != Ending::Exited {
        let is_stepping = |phase: &&Phase| {
            let pass = phase.width / phase.steps.count.max(1);
            phase.can_be_judged() && process.events.saturating_sub(phase.end()) <= pass.saturating_mul(2)
        };
        // A file that was cut short may have lost its blocks.
        return phase.filter(|phase| capture.truncated || is_stepping(phase)).map_or_else(current, at_end_of);
    }
    let at_exit =
        capture.walks.iter().rfind(|walk| walk.reason == WalkReason::Exit && !walk.holdings.is_empty());
    match (phase, at_exit) {
        (Some(phase), _) if phase.steps.kind != super::StepKind::Events => at_end_of(phase),
        (_, Some(walk)) => {
            // A walk does not see pages, which PyTorch never gives back at exit.
            let mut levels = levels_of_walk(walk);
            let seen = |origin| levels.binary_search_by_key(&origin, |&(origin, _)| origin).is_ok();
            let rest: Levels = current().0.into_iter().filter(|&(origin, _)| !seen(origin)).collect();
            levels.extend(rest);
            levels.sort_unstable_by_key(|&(origin, _)| origin);
            (levels, walk.event)
        }
        (Some(phase), None) => at_end_of(phase),
        (None, None) if is_python(capture) => {
            let events = capture.series.iter().find(|series| series.clock == Clock::Events);
            let events = events.map(|series| before_teardown(capture, series));
            events.filter(|phase| phase.end() > 0).as_ref().map_or_else(current, at_end_of)
        }
        (None, None) => current(),
    }
}
