//! What every part of the analysis of one process starts from.

use std::collections::BTreeMap;

use vramtrace_capture::{AttachMode, Block, Capture, ChainId, OriginId, WalkReason, file_name};

use super::history::{History, Levels, level_in, levels_of_blocks};
use super::holders::{Holders, levels_of_walk};
use super::libraries::Libraries;
use super::loops::{Loop, LoopId, Loops, MIN_STEPS};
use super::piles::{self, Lifetimes};
use super::stacks::Stacks;
use super::verdicts::{Growing, Judge, Verdicts};
use super::{Point, StepKind};

pub struct Context<'a> {
    pub capture: &'a Capture,
    pub stacks: Stacks<'a>,
    pub holders: Holders<'a>,
    pub libraries: Libraries<'a>,
    pub loops: Loops<'a>,
    pub lifetimes: Lifetimes<'a>,
    /// The origins that are in a pile, whether it is a leak or was gathered.
    pub growing: BTreeMap<OriginId, Growing>,
    /// What may be a leak, but lacks evidence.
    pub doubtful: BTreeMap<OriginId, Growing>,
    /// The loop whose steps the report shows: that of the largest leak, or else the main one.
    pub shown: Option<LoopId>,
    /// The samples of the report's timeline.
    pub history: History<'a>,
    pub points: Vec<Point>,
    /// What each origin holds at the moment that the report's figures are of, and that moment's event.
    pub now: Levels,
    pub now_event: u64,
    pub is_python: bool,
}

impl<'a> Context<'a> {
    pub fn new(capture: &'a Capture) -> Self {
        let (stacks, holders, libraries) =
            (Stacks::new(capture), Holders::new(capture), Libraries::new(capture));
        let loops = Loops::new(capture);
        let lifetimes = Lifetimes::new(capture, &loops);
        let piles = piles::piles(capture, &lifetimes, &stacks, &libraries, &loops);
        let Verdicts { growing, doubtful } = Judge { capture, loops: &loops, holders: &holders }.all(&piles);

        let mut leaked = BTreeMap::<LoopId, u64>::new();
        for (_, leak) in
            growing.iter().filter(|&(&origin, it)| it.is_leak() && libraries.of(origin).is_none())
        {
            let bytes = leaked.entry(leak.unit).or_default();
            *bytes = bytes.saturating_add(leak.amount.bytes);
        }
        let largest =
            leaked.into_iter().filter(|&(id, _)| loops[id].series.is_some()).max_by_key(|&(_, bytes)| bytes);
        let has_no_loop = loops.all[..loops.run].iter().all(|it| it.passes < MIN_STEPS);
        let whole_run =
            Some(loops.run).filter(|&run| has_no_loop && loops[run].samples().len() >= MIN_STEPS as usize);
        let shown = largest.map(|(id, _)| id).or(loops.main).or(whole_run);
        let sampled = shown.filter(|&id| loops[id].series.is_some()).unwrap_or(loops.run);
        let history =
            History::until(loops[sampled].samples(), shown.map_or(&loops[sampled], |id| &loops[id]).span.end);
        let mut context = Self {
            capture,
            stacks,
            holders,
            libraries,
            loops,
            lifetimes,
            growing,
            doubtful,
            shown,
            history,
            points: Vec::new(),
            now: Vec::new(),
            now_event: 0,
            is_python: is_python(capture),
        };
        (context.now, context.now_event) = context.moment();
        context.points = context.timeline();
        context
    }

    pub fn judge(&self) -> Judge<'a, '_> {
        Judge { capture: self.capture, loops: &self.loops, holders: &self.holders }
    }

    pub fn steps(&self) -> Option<&Loop<'a>> {
        self.shown.map(|id| &self.loops[id])
    }

    /// Whether the run was long enough to tell a leak from warm-up.
    pub fn is_judged(&self) -> bool {
        self.steps().is_some_and(|steps| steps.passes >= MIN_STEPS)
            || self.growing.values().any(Growing::is_leak)
    }

    /// The steps that had been completed by an event.
    pub fn step_at(&self, event: u64) -> Option<u64> {
        let steps =
            self.steps().filter(|steps| steps.kind != StepKind::Events && event >= steps.span.start)?;
        Some(if event > steps.span.end { steps.passes } else { steps.pass_at(event) })
    }

    /// The samples, and then the moment of the report if that is later.
    fn timeline(&self) -> Vec<Point> {
        let Some(steps) = self.steps() else { return Vec::new() };
        let point = |event, millis| Point { step: self.step_at(event + 1).unwrap_or(event), event, millis };
        let mut points: Vec<_> = self.history.samples.iter().map(|it| point(it.event, it.millis)).collect();
        if let [.., before, last] = points[..]
            && last.event < self.now_event
            && self.now_event <= steps.span.end
        {
            points.push(point(
                self.now_event,
                (2 * last.millis).saturating_sub(before.millis).min(self.capture.process.millis),
            ));
        }
        points
    }

    /// Whether a pile was whole at the moment of the report. One that was not is given at its largest.
    pub fn is_present(&self, origin: OriginId, growing: &Growing) -> bool {
        level_in(&self.now, origin).bytes > growing.amount.bytes / 2
    }

    /// The blocks as near to `now` as they are known.
    pub fn layout(&self) -> &'a [Block] {
        let capture = self.capture;
        match &capture.layout {
            Some(layout) if self.now_event != capture.process.events => &layout.blocks,
            _ => &capture.blocks,
        }
    }

    /// The end of the last step; for a program with no steps, or one that has moved on, the latest moment known
    /// before its teardown.
    fn moment(&self) -> (Levels, u64) {
        let (capture, process) = (self.capture, &self.capture.process);
        let current = || (levels_of_blocks(&capture.blocks), process.events);
        let steps = self.steps().filter(|_| !self.history.samples.is_empty());
        if process.way == AttachMode::Snapshot {
            return current();
        }
        if !capture.has_teardown() {
            let is_stepping = |steps: &&Loop| {
                let pass = steps.width() / steps.passes.max(1);
                steps.kind != StepKind::Events
                    && steps.passes >= MIN_STEPS
                    && process.events.saturating_sub(steps.span.end) <= pass.saturating_mul(2)
            };
            // A file that was cut short may have lost its blocks.
            return steps
                .filter(|it| capture.truncated || is_stepping(it))
                .map_or_else(current, |it| self.at_end_of(it));
        }
        let at_exit =
            capture.walks.iter().rfind(|walk| walk.reason == WalkReason::Exit && !walk.holdings.is_empty());
        match (steps, at_exit) {
            (Some(steps), _) if steps.kind != StepKind::Events => self.at_end_of(steps),
            (_, Some(walk)) => {
                // A walk does not see pages, which PyTorch never gives back at exit.
                let mut levels: BTreeMap<_, _> = current().0.into_iter().collect();
                levels.extend(levels_of_walk(walk));
                (levels.into_iter().collect(), walk.event)
            }
            (Some(steps), None) => self.at_end_of(steps),
            (None, None) if self.is_python && self.history.samples.len() > 1 => {
                self.at_end_of(&self.loops[self.loops.run])
            }
            (None, None) => current(),
        }
    }

    /// A loop's last pass has no sample, as no other follows it. It leaves what the one before left, and what it has
    /// added to piles and pages.
    fn at_end_of(&self, steps: &Loop) -> (Levels, u64) {
        let mut levels: BTreeMap<_, _> = self.history.final_levels().into_iter().collect();
        let end = steps.span.end;
        let whole =
            self.growing.iter().filter(|(_, it)| it.full_at <= end.saturating_add(1) && end < it.released_at);
        levels.extend(whole.map(|(&origin, growing)| (origin, growing.amount)));
        for (id, _) in (0..).zip(&self.capture.origins).filter(|(_, origin)| origin.space.kind.is_pages()) {
            let pages = self.lifetimes.level_at(OriginId(id), end);
            if pages.bytes > levels.get(&OriginId(id)).map_or(0, |level| level.bytes) {
                levels.insert(OriginId(id), pages);
            }
        }
        (levels.into_iter().collect(), end)
    }
}

pub fn is_python(capture: &Capture) -> bool {
    capture.walks.iter().any(|walk| !walk.is_native)
        || capture.origins.iter().any(|origin| origin.python != ChainId::NONE)
        || capture.process.command.first().is_some_and(|path| file_name(path).starts_with("python"))
}
