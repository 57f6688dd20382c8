//! Converts a snapshot to a capture, by replaying its trace from the state in which the trace must have
//! begun.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap, VecDeque};
use std::io;
use std::ops::Range;
use std::time::UNIX_EPOCH;

use super::device_trace::DeviceTrace;
use super::export::{SIMULATED, TRUNCATED};
use super::origins::{Origins, mark_backward};
use super::ranges::{Ranges, remainders, span};
use super::snapshot::Snapshot;
use super::trace::{Action, Entry};
use vramtrace::internal::ledger::{self, Replay};
use vramtrace_capture::{
    self as capture, AttachMode, Capture, Event, Incident, Kind, OriginId, Process, Space,
};

/// Which of a snapshot's allocations and frees a capture lists. Its figures always come from all of them.
#[derive(Clone, Copy)]
pub enum Events {
    /// The latest events. They are more than a live ledger keeps, and are all that analysis needs.
    Recent,
    All,
}

const RECENT_EVENTS: usize = 1 << 17;

pub fn import(snapshot: &Snapshot, events: Events) -> io::Result<Capture> {
    let mut facts = snapshot.settings.clone();
    let mut flag = |name| facts.remove(name).is_some_and(|value| value == "true");
    let (simulated, truncated) = (flag(SIMULATED), flag(TRUNCATED));
    let process = Process { way: AttachMode::Snapshot, simulated, facts, ..Process::default() };
    let mut replay = Replay::new(process)?;
    let origins = Origins::new(snapshot, &mut replay);
    let max_events = match events {
        Events::Recent => RECENT_EVENTS,
        Events::All => usize::MAX,
    };
    let mut replayer =
        Replayer { replay, origins, pages: Ranges::default(), events: VecDeque::new(), max_events };

    let devices = snapshot.segments.iter().map(|it| it.device).chain((0..=255).take(snapshot.traces.len()));
    let devices: BTreeSet<u8> = devices.collect();
    let traces: Vec<_> = devices.into_iter().map(|device| DeviceTrace::of(snapshot, device)).collect();
    traces.iter().for_each(|device_trace| replayer.begin(device_trace));
    let mut clock = Vec::<(u64, u64)>::new();
    for (device, entry) in in_order_of_time(&traces) {
        // A capture counts time in milliseconds, so only the first event of each millisecond is needed.
        let millis = |micros: u64| (micros - clock[0].1) / 1000;
        if clock.last().is_none_or(|&(_, last)| millis(last) < millis(entry.unix_micros)) {
            clock.push((replayer.replay.now(), entry.unix_micros));
        }
        replayer.play(device, &entry);
    }

    let mut capture = replayer.replay.finish();
    capture.events = replayer.events.into();
    capture.truncated = truncated;
    skip_setting_up(&mut capture, clock.first().map_or(u64::MAX, |&(event, _)| event));
    set_times(&mut capture, &clock);
    capture.process.warnings.extend(warning(snapshot, &traces));
    mark_backward(&mut capture);
    read_python_sources(&mut capture);
    Ok(capture)
}

/// Merges the devices' traces by time. Times never fall within one trace, so each keeps its order.
fn in_order_of_time(traces: &[DeviceTrace]) -> impl Iterator<Item = (u8, Entry)> {
    let mut traces: Vec<_> =
        traces.iter().map(|device_trace| (device_trace.device, device_trace.entries().peekable())).collect();
    let heads = traces
        .iter_mut()
        .enumerate()
        .filter_map(|(at, (_, trace))| Some(Reverse((trace.peek()?.unix_micros, at))));
    let mut heads: BinaryHeap<_> = heads.collect();
    std::iter::from_fn(move || {
        let Reverse((_, at)) = heads.pop()?;
        let (device, trace) = &mut traces[at];
        let entry = trace.next()?;
        heads.extend(trace.peek().map(|next| Reverse((next.unix_micros, at))));
        Some((*device, entry))
    })
}

struct Replayer<'a> {
    replay: Replay,
    origins: Origins<'a>,
    pages: Ranges,
    events: VecDeque<Event>,
    max_events: usize,
}

impl Replayer<'_> {
    fn origin(&mut self, kind: Kind, device: u8, stack: u32) -> OriginId {
        self.origins.of(&mut self.replay, Space { kind, device }, stack)
    }

    fn request_origin(&mut self, device: u8, stack: u32) -> OriginId {
        self.origins.of_request(&mut self.replay, Space { kind: Kind::Tensor, device }, stack)
    }

    fn begin(&mut self, device_trace: &DeviceTrace) {
        let origin = self.origin(Kind::FrameworkPages, device_trace.device, 0);
        for range in device_trace.pages.iter() {
            self.release(&range);
            self.reserve(origin, range);
        }
        for (block, stream) in &device_trace.blocks {
            let origin = self.origin(Kind::Tensor, device_trace.device, block.stack);
            self.replay.already_live(origin, block.address, block.size, *stream);
        }
    }

    fn play(&mut self, device: u8, entry: &Entry) {
        let &Entry { action, address, size, stream, stack, .. } = entry;
        match action {
            Action::Allocate => {
                self.free(Kind::Tensor, address);
                let origin = self.request_origin(device, stack);
                self.replay.allocate(origin, address, size, stream);
                self.note(capture::Action::Allocate, origin, span(address, size), stream);
            }
            Action::FreeRequested | Action::FreeCompleted => drop(self.free(Kind::Tensor, address)),
            Action::Reserve => {
                let origin = self.origin(Kind::FrameworkPages, device, stack);
                self.release(&span(address, size));
                self.reserve(origin, span(address, size));
            }
            Action::Release => self.release(&span(address, size)),
            Action::OutOfMemory { device_free } => {
                let origin = self.request_origin(device, stack);
                self.replay.out_of_memory(origin, size, device_free);
            }
        }
    }

    fn reserve(&mut self, origin: OriginId, range: Range<u64>) {
        if !range.is_empty() {
            self.replay.reserve(origin, range.start, range.end - range.start, 0);
            self.note(capture::Action::Allocate, origin, range.clone(), 0);
            self.pages.insert(range);
        }
    }

    /// An expandable segment can give back any part of itself.
    fn release(&mut self, range: &Range<u64>) {
        if range.is_empty() {
            return;
        }
        for whole in self.pages.remove(range) {
            let Some(origin) = self.free(Kind::FrameworkPages, whole.start) else { continue };
            remainders(&whole, range).for_each(|rest| self.reserve(origin, rest));
        }
    }

    fn free(&mut self, kind: Kind, address: u64) -> Option<OriginId> {
        let block = self.replay.free(kind, address)?;
        self.note(capture::Action::Free, block.origin, span(address, block.size), block.stream);
        Some(block.origin)
    }

    fn note(&mut self, action: capture::Action, origin: OriginId, range: Range<u64>, stream: u64) {
        let (address, size) = (range.start, range.end - range.start);
        if self.events.len() == self.max_events {
            self.events.pop_front();
        }
        self.events.push_back(Event { event: self.replay.now(), action, address, size, stream, origin });
    }
}

/// Drops the samples of the set-up. Blocks from before the trace are replayed one at a time, which would look
/// like growth.
fn skip_setting_up(capture: &mut Capture, first_event: u64) {
    for series in &mut capture.series {
        let early = series.samples.partition_point(|sample| sample.event < first_event);
        let skipped: Vec<_> = series.samples.drain(..early).flat_map(|sample| sample.changes).collect();
        if let Some(first) = series.samples.first_mut() {
            let changes = skipped.into_iter().chain(first.changes.drain(..));
            let levels: BTreeMap<_, _> = changes.map(|level| (level.origin, level)).collect();
            first.changes = levels.into_values().collect();
        }
        series.began = series.began.max(first_event);
    }
    capture.series.retain(|series| !series.samples.is_empty());
}

/// Replaces the replay's times with the trace's. Each entry of `clock` gives the time from one event onwards.
fn set_times(capture: &mut Capture, clock: &[(u64, u64)]) {
    let began = clock.first().map_or(0, |&(_, micros)| micros);
    let millis_at = |event: u64| {
        let passed = &clock[..clock.partition_point(|&(at, _)| at <= event)];
        passed.last().map_or(0, |&(_, micros)| (micros - began) / 1000)
    };
    capture.process.began_unix_millis = began / 1000;
    capture.process.millis = millis_at(u64::MAX);
    for sample in capture.series.iter_mut().flat_map(|series| &mut series.samples) {
        sample.millis = millis_at(sample.event);
        sample.gauges.clear();
    }
    capture.gauges.clear();
    let failures = capture.incidents.iter_mut().filter_map(|incident| match incident {
        Incident::OutOfMemory(failure) => Some(&mut failure.moment),
        Incident::Misuse(_) => None,
    });
    for moment in capture.devices.iter_mut().map(|device| &mut device.peak).chain(failures) {
        moment.millis = millis_at(moment.event);
    }
}

fn warning(snapshot: &Snapshot, traces: &[DeviceTrace]) -> Option<String> {
    if snapshot.traces.iter().all(|trace| trace.len() == 0) {
        return Some(
            "the snapshot has no trace, so it cannot show growth; call \
             torch.cuda.memory._record_memory_history() before the loop"
                .into(),
        );
    }
    let unknown = traces
        .iter()
        .flat_map(|it| &it.blocks)
        .filter(|(it, _)| snapshot.stacks[it.stack as usize].is_empty());
    let count = unknown.count() as u64;
    (count > 0).then(|| {
        let blocks = vramtrace_analysis::words::counted(count, "block");
        format!("the snapshot's trace begins mid-run, and has no stack for {blocks} from before then")
    })
}

/// Reads source lines from Python files only. A snapshot may come from anyone, and must not make the report
/// quote the user's other files.
fn read_python_sources(capture: &mut Capture) {
    ledger::read_sources(capture, |file| file.ends_with(".py"));
    capture.process.resolved = true;
    if let Some(file) = newer_source(capture) {
        let warning =
            format!("{file} is newer than the snapshot, so the lines quoted may not be those that ran");
        capture.process.warnings.push(warning);
    }
}

/// Finds a quoted file of the user's that was written after the trace began. It may be only a fresh copy, so
/// it is still quoted.
fn newer_source(capture: &Capture) -> Option<&str> {
    let began = Some(capture.process.began_unix_millis).filter(|&millis| millis > 0)?;
    let quoted = capture.frames.iter().flat_map(|frame| &frame.calls).filter(|call| call.source.is_some());
    let files: BTreeSet<_> = quoted.filter_map(|call| call.file.as_deref()).collect();
    let is_newer = |file: &str| {
        let written = std::fs::metadata(file).and_then(|file| file.modified()).ok();
        let written = written.and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        written.is_some_and(|written| written.as_millis() > u128::from(began))
    };
    files.into_iter().find(|file| vramtrace_analysis::is_users_file(file, &[]) && is_newer(file))
}
