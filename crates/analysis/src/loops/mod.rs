//! The program's loops. They give growth its unit and the report its timeline.

mod count;
mod tree;

use std::ops::Range;

use vramtrace_capture::{Call, Capture, Clock, OriginId, Sample, Series, total};

use super::{StepKind, Steps};

/// It takes this many passes to tell growth from warm-up.
pub const MIN_STEPS: u64 = 5;

pub type LoopId = usize;

#[derive(Default)]
pub struct Loop<'a> {
    pub parent: Option<LoopId>,
    pub kind: StepKind,
    /// A call in its body, and the line of its statement.
    pub call: Option<&'a Call>,
    pub line: Option<u32>,
    pub passes: u64,
    /// From the first allocation in it to the last.
    pub span: Range<u64>,
    pub allocations: u64,
    pub is_users: bool,
    /// It runs inside a model, an optimizer or the like, where loops are mostly over layers and parameters.
    pub is_in_model: bool,
    pub calls_model: bool,
    /// Backward has run through what it computed.
    pub trains: bool,
    /// Nothing allocates in it but in a loop within, so its passes are inferred.
    is_inferred: bool,
    /// The recorder's samples at its passes, or at those of a loop within.
    pub series: Option<&'a Series>,
}

impl<'a> Loop<'a> {
    pub fn width(&self) -> u64 {
        self.span.end.saturating_sub(self.span.start)
    }

    /// Whether it frees next to nothing.
    fn only_loads(&self) -> bool {
        self.width() < self.allocations.saturating_add(self.allocations / 4)
    }

    pub fn samples(&self) -> &'a [Sample] {
        self.series.map_or(&[], |series| &series.samples)
    }

    /// How many of its passes one of its series' is.
    pub fn scale(&self) -> f64 {
        match (self.kind, self.samples().last()) {
            (StepKind::Loop, Some(last)) if (last.pass + 1).abs_diff(self.passes) > 1 => {
                self.passes as f64 / (last.pass + 1) as f64
            }
            _ => 1.0,
        }
    }

    /// The pass that an event is in, from 0. Between samples, passes are taken to be equally long.
    pub fn pass_at(&self, event: u64) -> u64 {
        let (samples, scale) = (self.samples(), self.scale());
        let point = |sample: &Sample| (sample.event + 1, sample.pass as f64 * scale);
        let next = samples.partition_point(|sample| sample.event < event);
        let from = samples[..next].last().map_or((self.span.start, 0.0), point);
        let to = samples.get(next).map_or((self.span.end + 1, self.passes as f64), point);
        let part = event.saturating_sub(from.0) as f64 / to.0.saturating_sub(from.0).max(1) as f64;
        ((from.1 + part * (to.1 - from.1) + 1e-6) as u64).min(self.passes.saturating_sub(1))
    }

    pub fn steps(&self) -> Steps {
        Steps {
            kind: self.kind,
            count: self.passes,
            file: self.call.and_then(|call| call.file.clone()),
            line: self.line,
            function: self.call.map(|call| call.function.clone()),
        }
    }
}

pub struct Loops<'a> {
    /// A loop comes after the one around it.
    pub all: Vec<Loop<'a>>,
    /// By origin: the innermost loop on its stack.
    innermost: Vec<Option<LoopId>>,
    marked: Option<LoopId>,
    /// The whole run, with an event for a pass.
    pub run: LoopId,
    /// The loop that a user would call the program's steps.
    pub main: Option<LoopId>,
}

impl<'a> Loops<'a> {
    pub fn new(capture: &'a Capture) -> Self {
        let (mut all, innermost) = tree::loops_of(capture);
        let allocations = total(capture.usage.iter().map(|usage| usage.allocations));
        let series = |clock| capture.series.iter().find(|series| series.clock == clock);
        let marked = series(Clock::Marked).and_then(|series| Some((series, series.samples.last()?)));
        let marked = marked.map(|(series, last)| {
            let first = &series.samples[0];
            let length = (last.event - first.event) / (last.pass - first.pass).max(1);
            all.push(Loop {
                kind: StepKind::Marked,
                passes: last.pass,
                span: first.event.saturating_sub(length.saturating_mul(first.pass))..last.event,
                allocations,
                series: Some(series),
                ..Loop::default()
            });
            all.len() - 1
        });
        let end = capture.usage.iter().map(|usage| usage.last).max().unwrap_or(0);
        let (kind, series) = (StepKind::Events, series(Clock::Events));
        all.push(Loop { kind, passes: end, span: 0..end, allocations, series, ..Loop::default() });
        let mut loops = Self { run: all.len() - 1, all, innermost, marked, main: None };
        let longest = |ids: &mut dyn Iterator<Item = LoopId>| {
            ids.max_by_key(|&id| (loops[id].trains, loops[id].calls_model, loops[id].width()))
        };
        let short = || longest(&mut (0..loops.run).filter(|&id| loops.could_be_steps(id)));
        let marked = marked.filter(|&id| loops[id].passes >= MIN_STEPS);
        loops.main = marked.or_else(|| longest(&mut loops.outermost())).or(loops.marked).or_else(short);
        loops
    }

    fn could_be_steps(&self, id: LoopId) -> bool {
        let (own, is_same) =
            (&self[id], |inner: &Loop| inner.parent == Some(id) && inner.passes >= self[id].passes);
        // With no allocation of its own, a loop over epochs seems to have its batches for passes.
        let stands_for_inner =
            || self.all.iter().any(|it| is_same(it) && !it.is_in_model && it.is_users >= own.is_users);
        // A loop that builds a model or loads data is no step if the program goes on to other work.
        let is_work = |it: &Loop| it.calls_model || it.is_users && it.passes >= MIN_STEPS && !it.only_loads();
        let is_followed = || self.all.iter().any(|it| it.span.start > own.span.end && is_work(it));
        let sets_up = own.only_loads() && !own.calls_model && is_followed();
        let is_excluded = sets_up || own.is_in_model || own.is_inferred && stands_for_inner();
        own.kind == StepKind::Loop && !is_excluded
    }

    pub fn is_long(&self, id: LoopId) -> bool {
        self[id].passes >= MIN_STEPS && self.could_be_steps(id)
    }

    /// The loops with passes enough to be steps, that are in no other such.
    pub fn outermost(&self) -> impl Iterator<Item = LoopId> {
        let is_within = |id| self.outwards(self[id].parent).any(|outer| self.is_long(outer));
        (0..self.run).filter(move |&id| self.is_long(id) && !is_within(id))
    }

    fn outwards(&self, innermost: Option<LoopId>) -> impl Iterator<Item = LoopId> {
        std::iter::successors(innermost, |&id| self[id].parent)
    }

    /// The loops on an origin's stack, innermost first.
    pub fn around(&self, origin: OriginId) -> impl Iterator<Item = LoopId> {
        self.outwards(self.innermost[origin.0 as usize])
    }

    /// The loop by whose passes an origin's growth through some events is best measured.
    pub fn unit(&self, origin: OriginId, events: &Range<u64>) -> LoopId {
        let spans =
            |&id: &LoopId| self[id].pass_at(events.end).saturating_sub(self[id].pass_at(events.start)) >= 3;
        let own = || self.around(origin).filter(spans);
        let marked = self.marked.filter(|id| self.main == Some(*id)).filter(spans);
        // With no lines, a loop is known to be around one call only. The others in its body show by their time.
        let covers = |&id: &LoopId| {
            let span = &self[id].span;
            let shared = span.end.min(events.end).saturating_sub(span.start.max(events.start));
            self[id].line.is_none() && shared >= events.end.saturating_sub(events.start) / 5 * 4
        };
        let by_time = || self.outermost().filter(covers).filter(spans).min_by_key(|&id| self[id].passes);
        let has_lines = own().any(|id| self[id].line.is_some());
        (marked.or_else(|| (!has_lines).then(by_time).flatten()))
            .or_else(|| own().filter(|&id| self.could_be_steps(id)).last())
            .or_else(|| own().last())
            .or_else(|| self.main.filter(spans))
            .unwrap_or(self.run)
    }

    /// Whether steps of another loop begin after an event.
    pub fn begin_after(&self, event: u64) -> bool {
        self.outermost().chain(self.marked).any(|id| self[id].span.start > event)
    }
}

impl<'a> std::ops::Index<LoopId> for Loops<'a> {
    type Output = Loop<'a>;

    fn index(&self, id: LoopId) -> &Loop<'a> {
        &self.all[id]
    }
}
