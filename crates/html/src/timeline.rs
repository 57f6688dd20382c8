//! Collects what a page shows of one memory: samples over the run, named moments such as the peak,
//! and the events around those moments.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use super::detail::Detail;
use super::memory::Memory;
use super::window::Window;
use vramtrace_analysis::{Finding, Point, ProcessReport, StepKind};
use vramtrace_capture::{Block, Clock, Incident, Level, OriginId, Series, total};

/// With fewer steps, the run is sampled by its allocations and frees.
const MIN_STEPS_CHARTED: usize = 5;

/// What one memory held at one moment.
#[derive(Clone)]
pub struct Contents {
    pub live: Vec<Level>,
    /// `None` for the host, and where it is not known.
    pub reserved: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reason {
    Shortage,
    Now,
    /// The findings are of this moment.
    Findings,
    Peak,
}

pub struct Moment {
    pub reason: Reason,
    pub event: u64,
    pub contents: Contents,
}

pub struct Timeline {
    /// Whether the samples were taken at the ends of steps. If not, each point's `step` is its event number.
    pub has_steps: bool,
    pub samples: Vec<(Point, Contents)>,
    pub moments: Vec<Moment>,
    pub windows: Vec<Window>,
}

impl Contents {
    pub fn live_bytes(&self) -> u64 {
        total(self.live.iter().map(|level| level.bytes))
    }
}

impl Memory<'_> {
    pub fn timeline(self, process: &ProcessReport, detail: Detail) -> Timeline {
        let has_steps = process.timeline.len() >= MIN_STEPS_CHARTED
            && process.steps.as_ref().is_some_and(|steps| {
                steps.kind != StepKind::Events && steps.count >= MIN_STEPS_CHARTED as u64
            });
        // Later events are teardown, or came after the report was asked for.
        let end = process.now.as_ref().map_or(u64::MAX, |now| now.event.max(process.event));
        let findings = self.of_findings(process);
        let samples = if has_steps { self.at_steps(process, &findings) } else { self.at_events(end) };
        let mut moments: Vec<_> = [self.shortage(process), self.now(process)].into_iter().flatten().collect();
        if !moments.iter().any(|it| it.reason == Reason::Now && it.event == process.event) {
            moments.push(findings);
        }
        moments.extend(self.peak());

        let mut windows = Vec::<Window>::new();
        for moment in &mut moments {
            if !windows.iter().any(|window| window.has(moment.event)) {
                windows.extend(Window::around(self, moment.event, end.max(moment.event), detail.events()));
            }
            if moment.reason == Reason::Peak {
                self.find_true_peak(moment, &windows);
            }
        }
        Timeline { has_steps, samples, moments, windows }
    }

    fn contents(self, levels: impl IntoIterator<Item = Level>) -> Contents {
        let (mut live, mut reserved) = (BTreeMap::<OriginId, Level>::new(), 0);
        for level in levels.into_iter().filter(|level| level.bytes > 0) {
            if self.is_reserved(level.origin) {
                reserved = total([reserved, level.bytes]);
            }
            if self.is_live(level.origin) {
                let sum =
                    live.entry(level.origin).or_insert(Level { origin: level.origin, ..Level::default() });
                (sum.bytes, sum.blocks) =
                    (total([sum.bytes, level.bytes]), total([sum.blocks, level.blocks]));
            }
        }
        let mut contents = Contents { live: live.into_values().collect(), reserved: None };
        contents.reserved = self.device.map(|_| reserved.max(contents.live_bytes()));
        contents
    }

    fn traced_at(self, event: u64) -> Option<Contents> {
        let level = |block: Block| Level { origin: block.origin, bytes: block.size, blocks: 1 };
        Some(self.contents(self.capture.blocks_at(self.device, event)?.into_iter().map(level)))
    }

    /// By event: the contents at each of the series' samples that is wanted.
    fn sampled(self, series: &Series, is_wanted: impl Fn(u64) -> bool) -> BTreeMap<u64, Contents> {
        let (mut levels, mut found) = (FxHashMap::default(), BTreeMap::new());
        for sample in &series.samples {
            levels.extend(sample.changes.iter().map(|level| (level.origin, *level)));
            if is_wanted(sample.event) {
                found.insert(sample.event, self.contents(levels.values().copied()));
            }
        }
        found
    }

    fn at_steps(self, process: &ProcessReport, findings: &Moment) -> Vec<(Point, Contents)> {
        let events: BTreeSet<u64> = process.timeline.iter().map(|point| point.event).collect();
        let matches =
            |series: &&Series| series.samples.iter().filter(|it| events.contains(&it.event)).count();
        let series = self.capture.series.iter().max_by_key(matches);
        let mut sampled =
            series.map(|it| self.sampled(it, |event| events.contains(&event))).unwrap_or_default();
        let earlier = process.timeline.iter().filter(|it| it.event != process.event);
        let mut samples: Vec<_> = earlier.filter_map(|it| Some((*it, sampled.remove(&it.event)?))).collect();
        // The last step has no sample, since no step follows it. The findings are of its end.
        let last = process.timeline.last().filter(|it| it.event == process.event);
        samples
            .extend(last.map(|last| (Point { event: findings.event, ..*last }, findings.contents.clone())));
        samples
    }

    fn at_events(self, end: u64) -> Vec<(Point, Contents)> {
        let Some(series) = self.capture.series.iter().find(|it| it.clock == Clock::Events) else {
            return Vec::new();
        };
        let mut sampled = self.sampled(series, |event| event <= end);
        let points =
            series.samples.iter().map(|it| Point { step: it.event, event: it.event, millis: it.millis });
        points.filter_map(|point| Some((point, sampled.remove(&point.event)?))).collect()
    }

    fn held_by(self, findings: &[Finding], reserved: Option<u64>) -> Contents {
        let present = findings.iter().filter(|finding| !finding.is_apart);
        let contents = self.contents(present.flat_map(|finding| finding.origins.iter().copied()));
        Contents { reserved: reserved.max(contents.reserved), ..contents }
    }

    fn shortage(self, process: &ProcessReport) -> Option<Moment> {
        let event = process.out_of_memory.iter().rfind(|it| Some(it.device) == self.device)?.event;
        let levels = self.capture.incidents.iter().find_map(|incident| match incident {
            Incident::OutOfMemory(failure) if failure.moment.event == event => Some(&failure.moment.levels),
            _ => None,
        })?;
        Some(Moment { reason: Reason::Shortage, event, contents: self.contents(levels.iter().copied()) })
    }

    fn now(self, process: &ProcessReport) -> Option<Moment> {
        let now = process.now.as_ref()?;
        // The findings of `now` cover all of a device's memory, but none of the host's heap.
        let contents = match now.devices.iter().find(|it| Some(it.index) == self.device) {
            Some(device) => self.held_by(&now.findings, Some(device.reserved_bytes)),
            None => self.traced_at(now.event)?,
        };
        Some(Moment { reason: Reason::Now, event: now.event, contents })
    }

    fn of_findings(self, process: &ProcessReport) -> Moment {
        let (event, contents) = match self.origins.levels_of_findings(process.event) {
            Some(levels) => (self.device.and_then(|it| self.origins.traced_event(it)), self.contents(levels)),
            None => {
                let device = process.devices.iter().find(|it| Some(it.index) == self.device);
                (None, self.held_by(&process.findings, device.map(|it| it.reserved_bytes)))
            }
        };
        Moment { reason: Reason::Findings, event: event.unwrap_or(process.event), contents }
    }

    fn peak(self) -> Option<Moment> {
        let peak = &self.capture.devices.iter().find(|it| Some(it.index) == self.device)?.peak;
        let contents = self.contents(peak.levels.iter().copied());
        (contents.live_bytes() > 0).then_some(Moment { reason: Reason::Peak, event: peak.event, contents })
    }

    /// The ledger describes a moment within 1/64 of the peak. A trace may have the peak itself.
    fn find_true_peak(self, moment: &mut Moment, windows: &[Window]) {
        let highest = windows.iter().map(|window| window.highest(self)).max_by_key(|&(bytes, _)| bytes);
        let device = self.capture.devices.iter().find(|it| Some(it.index) == self.device);
        if let Some((bytes, event)) = highest
            && bytes > moment.contents.live_bytes()
            && device.is_some_and(|device| device.peak_live_bytes == bytes)
            && let Some(contents) = self.traced_at(event)
        {
            (moment.event, moment.contents) = (event, contents);
        }
    }
}
