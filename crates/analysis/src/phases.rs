//! Chooses what a step is. A program may go through several loops, and each is a phase to be judged.

use rustc_hash::FxHashSet;

use super::history::{History, total};
use super::loops::{Loop, Purpose, loops};
use super::standing::is_in_model;
use super::trend::MIN_SAMPLES;
use super::{StepKind, Steps};
use vramtrace_capture::{Capture, Clock, Ending, Sample, Series};

/// A native program that runs this long after it has filled some buffers was setting up.
const LONG_AFTERWARDS_MILLIS: u64 = 5_000;

pub struct Phase<'a> {
    pub history: History<'a>,
    pub steps: Steps,
    /// The events that it spans.
    pub width: u64,
    /// How many of the history's passes make a step.
    pub stride: u64,
    /// The phase whose passes it runs within.
    pub within: Option<usize>,
    /// It has too few passes to be the step, or only sets up, so most growth in it proves nothing.
    pub is_aside: bool,
}

impl<'a> Phase<'a> {
    fn new(samples: &'a [Sample], began: u64, kind: StepKind) -> Self {
        let last = samples.last();
        Self {
            history: History::new(samples),
            steps: Steps { kind, count: last.map_or(0, |sample| sample.pass), ..Steps::default() },
            width: last.map_or(0, |sample| sample.event.saturating_sub(began)),
            stride: 1,
            within: None,
            is_aside: false,
        }
    }

    fn of_loop(found: &Loop<'a>) -> Self {
        let mut phase = Self::new(&found.series.samples, found.series.began, StepKind::Loop);
        phase.stride = found.stride;
        phase.steps.count /= found.stride;
        phase.steps.line = found.line;
        phase.steps.file = found.call.and_then(|call| call.file.clone());
        phase.steps.function = found.call.map(|call| call.function.clone());
        phase
    }

    pub fn can_be_judged(&self) -> bool {
        !self.is_aside && self.history.samples.len() >= MIN_SAMPLES && self.steps.count >= MIN_SAMPLES as u64
    }

    /// As a loop over folds or a few epochs has.
    pub fn has_few_passes(&self) -> bool {
        self.is_aside && self.steps.count < MIN_SAMPLES as u64
    }

    pub fn end(&self) -> u64 {
        self.history.samples.last().map_or(0, |sample| sample.event)
    }
}

/// The phases, the main one first. If none can be judged there is at most one: the best there is.
pub fn phases(capture: &Capture) -> Vec<Phase<'_>> {
    let by_clock = |clock| capture.series.iter().find(|s| s.clock == clock && !s.samples.is_empty());
    let marked = by_clock(Clock::Marked).map(|s| Phase::new(&s.samples, s.began, StepKind::Marked));
    let all = loops(capture);
    let mut candidates: Vec<&Loop> = all.iter().filter(|found| is_steps(capture, found, &all)).collect();
    let short = candidates.iter().copied().max_by_key(|found| found.width());
    let is_long = |found: &Loop| {
        (found.series.samples.len() as u64).min(found.passes() / found.stride) >= MIN_SAMPLES as u64
    };
    let long: Vec<&Loop> = candidates.iter().copied().filter(|found| is_long(found)).collect();
    candidates.retain(|outer| !long.iter().any(|inner| outer.is_outlasted_by(inner)));
    let few: Vec<&Loop> = candidates.iter().copied().filter(|found| !is_long(found)).collect();
    candidates.retain(|found| is_long(found));

    if let Some(marked) = marked {
        // What the program marks is the step. Loops count only where it marks none.
        let first = marked.history.samples[0].event;
        let pass = marked.width / marked.steps.count.max(1);
        let (start, end) = (first.saturating_sub(pass), marked.end());
        let judged = marked.can_be_judged();
        candidates.retain(|found| !judged || found.span().start >= end || found.span().end <= start);
        let mut phases = arrange(&candidates);
        if judged || phases.is_empty() {
            phases.iter_mut().for_each(|phase| phase.within = phase.within.map(|outer| outer + 1));
            phases.insert(0, marked);
        }
        return phases;
    }
    let mut phases = arrange(&candidates);
    let events = by_clock(Clock::Events).map(|series| before_teardown(capture, series));
    if let Some(events) = events.filter(Phase::can_be_judged) {
        let no_loop_shows =
            all.iter().all(|found| found.series.samples.len() < MIN_SAMPLES) && short.is_none();
        let covered = phases.first().is_some_and(|main| main.width >= events.width / 4);
        if no_loop_shows || !covered && has_many_threads(capture) {
            phases.push(events);
        }
    }
    if phases.is_empty() {
        phases.extend(short.map(Phase::of_loop));
        return phases;
    }
    let around = few.into_iter().filter(|outer| candidates.iter().any(|inner| inner.is_within(outer)));
    let setting_up = all
        .iter()
        .filter(|found| found.purpose == Purpose::SetUp && is_long(found) && !is_steps(capture, found, &all));
    phases.extend(around.chain(setting_up).map(|found| Phase { is_aside: true, ..Phase::of_loop(found) }));
    phases
}

/// The event series up to the last allocation, after which a program only lets go.
pub fn before_teardown<'a>(capture: &Capture, series: &'a Series) -> Phase<'a> {
    let last =
        capture.usage.iter().map(|usage| usage.last).max().filter(|&last| last > 0).unwrap_or(u64::MAX);
    let kept = series.samples.partition_point(|sample| sample.event <= last.saturating_add(1));
    Phase::new(&series.samples[..kept], series.began, StepKind::Events)
}

/// Outermost loops by width, and then the loops within them.
fn arrange<'a>(candidates: &[&Loop<'a>]) -> Vec<Phase<'a>> {
    // An outer loop whose passes are mostly still to come, or mostly one long last pass, is not the step.
    let is_outer = |outer: &Loop, inner: &Loop| inner.is_within(outer) && outer.width() >= inner.width() / 2;
    let (mut outermost, inner): (Vec<&Loop>, Vec<&Loop>) =
        candidates.iter().partition(|inner| !candidates.iter().any(|outer| is_outer(outer, inner)));
    outermost.sort_by_key(|found| std::cmp::Reverse(found.width()));
    let mut phases: Vec<Phase> = outermost.iter().map(|found| Phase::of_loop(found)).collect();
    for found in inner {
        if let Some(outer) = outermost.iter().position(|outer| found.is_within(outer)) {
            phases.push(Phase { within: Some(outer), ..Phase::of_loop(found) });
        }
    }
    phases
}

fn is_steps(capture: &Capture, found: &Loop, all: &[Loop]) -> bool {
    let others = || all.iter().filter(|other| !std::ptr::eq(*other, found));
    let followed =
        others().any(|other| other.purpose != Purpose::Machinery && other.span().start >= found.span().end);
    let marked_later = capture
        .series
        .iter()
        .filter(|series| series.clock == Clock::Marked)
        .any(|series| series.samples.first().is_some_and(|first| first.event >= found.span().end));
    match found.purpose {
        Purpose::Machinery => false,
        Purpose::SetUp => {
            !others().any(|other| other.purpose == Purpose::Steps) && !only_builds(capture, found)
        }
        Purpose::Steps if followed || marked_later || ran_long_after(capture, found) => {
            !only_builds(capture, found)
        }
        Purpose::Steps => true,
    }
}

/// Whether a loop keeps much of what it allocates and runs no model, as one that loads data does.
fn only_builds(capture: &Capture, found: &Loop) -> bool {
    let samples = &found.series.samples;
    if samples.len() < 2 {
        return found.purpose == Purpose::SetUp;
    }
    let history = History::new(samples);
    let kept = total(
        history
            .risen()
            .into_iter()
            .map(|(origin, _)| history.last(origin).blocks.saturating_sub(history.at(origin, 0).blocks)),
    );
    let events = samples[samples.len() - 1].event.saturating_sub(samples[0].event);
    let freed = events.saturating_sub(kept) / 2;
    let runs_a_model = || {
        let active = capture.origins.iter().zip(&capture.usage);
        let mut active =
            active.filter(|(_, usage)| usage.first < found.span().end && usage.last > samples[0].event);
        active.any(|(origin, _)| is_in_model(capture, origin))
    };
    kept > 0 && freed / 2 < kept && !runs_a_model()
}

fn ran_long_after(capture: &Capture, found: &Loop) -> bool {
    let ended = found.series.samples.last().map_or(0, |sample| sample.millis);
    let afterwards = capture.process.millis.saturating_sub(ended);
    let holds_nothing =
        || capture.blocks.iter().all(|block| capture.origin(block.origin).space.kind.is_pages());
    capture.process.ending == Ending::Exited
        && afterwards > LONG_AFTERWARDS_MILLIS.max(ended.saturating_mul(10))
        && !super::context::is_python(capture)
        && holds_nothing()
}

/// A server that starts a thread for each request has no loop on any allocating stack.
fn has_many_threads(capture: &Capture) -> bool {
    let blocks = capture.layout.iter().flat_map(|layout| &layout.blocks).chain(&capture.blocks);
    blocks.map(|block| block.thread).collect::<FxHashSet<_>>().len() >= MIN_SAMPLES
}
