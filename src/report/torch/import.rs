//! A snapshot as a capture: its trace is replayed from the state in which it must have begun.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Range;

use rustc_hash::FxHashSet;

use super::export::{SIMULATED, TRUNCATED};
use super::origins::{Origins, name_backward_operators};
use super::ranges::{Ranges, remainders, span};
use super::snapshot::{Action, Block, Entry, Snapshot};
use crate::ledger::capture::{self, Event, Incident, Kind, OriginId, Process, Space, Way};
use crate::ledger::{self, Capture, Replay};

/// PyTorch's blocks are multiples of this. Its trace gives sizes before rounding.
const ROUNDING: u64 = 512;

pub fn import(snapshot: &Snapshot) -> io::Result<Capture> {
    let mut facts = snapshot.settings.clone();
    let mut flag = |name| facts.remove(name).is_some_and(|value| value == "true");
    let (simulated, truncated) = (flag(SIMULATED), flag(TRUNCATED));
    let process = Process { way: Way::Snapshot, simulated, facts, ..Process::default() };
    let mut replay = Replay::new(process)?;
    let origins = Origins::new(snapshot, &mut replay);
    let mut player = Player { replay, origins, pages: Ranges::default(), events: Vec::new() };

    let devices = snapshot.segments.iter().map(|it| it.device).chain((0..=255).take(snapshot.traces.len()));
    let devices: BTreeSet<u8> = devices.collect();
    let histories: Vec<_> = devices.into_iter().map(|device| History::of(snapshot, device)).collect();
    histories.iter().for_each(|history| player.begin(history));
    let mut entries: Vec<_> = histories.iter().flat_map(|history| &history.entries).collect();
    // Each device's times only rise, so this keeps its order.
    entries.sort_by_key(|it| it.unix_micros);
    let mut clock = Vec::with_capacity(entries.len());
    for timed in &entries {
        clock.push((player.replay.now(), timed.unix_micros));
        player.play(timed.device, &timed.entry);
    }

    let mut capture = player.replay.finish();
    capture.events = player.events;
    capture.truncated = truncated;
    skip_setting_up(&mut capture, clock.first().map_or(u64::MAX, |&(event, _)| event));
    set_times(&mut capture, &clock);
    capture.process.warnings.extend(warning(snapshot, &histories));
    name_backward_operators(&mut capture);
    read_python_sources(&mut capture);
    Ok(capture)
}

struct Timed {
    device: u8,
    unix_micros: u64,
    entry: Entry,
}

/// One device's trace, with one free for each block, and what was there before it.
struct History {
    device: u8,
    pages: Ranges,
    blocks: Vec<(Block, u64)>,
    entries: Vec<Timed>,
}

impl History {
    fn of(snapshot: &Snapshot, device: u8) -> Self {
        let trace = snapshot.traces.get(usize::from(device)).map_or(&[][..], Vec::as_slice);
        let segments = || snapshot.segments.iter().filter(|segment| segment.device == device);
        let blocks =
            segments().flat_map(|it| it.blocks.iter().map(|block| (block.address, (*block, it.stream))));
        let mut live: BTreeMap<_, _> = blocks.collect();
        let mut pages = Ranges::default();
        segments().for_each(|segment| pages.insert(span(segment.address, segment.size)));

        let mut entries = with_one_free_each(trace);
        let (mut unfreed, last) = (Vec::new(), entries.last().copied());
        // Backwards from the snapshot, which leaves what was there at the start.
        for entry in entries.iter_mut().rev() {
            let rounded = entry.size.max(1).checked_next_multiple_of(ROUNDING).unwrap_or(u64::MAX);
            match entry.action {
                Action::Allocate => match live.remove(&entry.address) {
                    Some((block, _)) => entry.size = block.size,
                    None => {
                        entry.size = rounded;
                        unfreed.push(entry.address);
                    }
                },
                Action::FreeRequested | Action::FreeCompleted => {
                    let block = Block { address: entry.address, size: rounded, stack: 0 };
                    live.insert(entry.address, (block, entry.stream));
                }
                Action::Reserve => drop(pages.remove(&span(entry.address, entry.size))),
                Action::Release => pages.insert(span(entry.address, entry.size)),
                Action::OutOfMemory { .. } => {}
            }
        }
        // Where the trace and the segments disagree on what is live at the end, the segments are right.
        let at_end: FxHashSet<_> = segments().flat_map(|it| &it.blocks).map(|block| block.address).collect();
        let gone = unfreed.into_iter().filter(|address| !at_end.contains(address));
        entries.extend(
            gone.filter_map(|address| Some(Entry { action: Action::FreeCompleted, address, ..last? })),
        );

        let mut unix_micros = trace.iter().find_map(|entry| entry.unix_micros).unwrap_or(0);
        let entries = entries.into_iter().map(|entry| {
            unix_micros = unix_micros.max(entry.unix_micros.unwrap_or(0));
            Timed { device, unix_micros, entry }
        });
        Self { device, pages, blocks: live.into_values().collect(), entries: entries.collect() }
    }
}

/// A block stops counting as allocated when its free is requested. Some writers record only the completion.
fn with_one_free_each(trace: &[Entry]) -> Vec<Entry> {
    let mut requested = FxHashSet::default();
    let is_kept = |entry: &Entry| match entry.action {
        Action::FreeRequested => requested.insert(entry.address),
        Action::FreeCompleted => !requested.remove(&entry.address),
        Action::Allocate => {
            requested.remove(&entry.address);
            true
        }
        _ => true,
    };
    trace.iter().copied().filter(is_kept).collect()
}

struct Player<'a> {
    replay: Replay,
    origins: Origins<'a>,
    pages: Ranges,
    events: Vec<Event>,
}

impl Player<'_> {
    fn origin(&mut self, kind: Kind, device: u8, stack: u32) -> OriginId {
        self.origins.of(&mut self.replay, Space { kind, device }, stack)
    }

    fn begin(&mut self, history: &History) {
        let origin = self.origin(Kind::FrameworkPages, history.device, 0);
        for range in history.pages.iter() {
            self.release(&range);
            self.reserve(origin, range);
        }
        for (block, stream) in &history.blocks {
            let origin = self.origin(Kind::Tensor, history.device, block.stack);
            self.replay.already_live(origin, block.address, block.size, *stream);
        }
    }

    fn play(&mut self, device: u8, entry: &Entry) {
        let &Entry { action, address, size, stream, stack, .. } = entry;
        match action {
            Action::Allocate => {
                self.free(Kind::Tensor, address);
                let origin = self.origin(Kind::Tensor, device, stack);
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
                let origin = self.origin(Kind::Tensor, device, stack);
                self.replay.out_of_memory(origin, size, device_free);
            }
        }
    }

    fn reserve(&mut self, origin: OriginId, range: Range<u64>) {
        if !range.is_empty() {
            self.replay.already_live(origin, range.start, range.end - range.start, 0);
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
        self.events.push(Event { event: self.replay.now(), action, address, size, stream, origin });
    }
}

/// What was there before the trace came in one block at a time, which would pass for growth.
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

/// `clock` gives the trace's time at each event. The replay's own times mean nothing.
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

fn warning(snapshot: &Snapshot, histories: &[History]) -> Option<String> {
    if snapshot.traces.iter().all(Vec::is_empty) {
        return Some(
            "the snapshot has no trace, so it cannot show growth; call \
             torch.cuda.memory._record_memory_history() before the loop"
                .into(),
        );
    }
    let unknown = histories
        .iter()
        .flat_map(|it| &it.blocks)
        .filter(|(it, _)| snapshot.stacks[it.stack as usize].is_empty());
    let count = unknown.count() as u64;
    (count > 0).then(|| {
        let blocks = crate::analysis::words::counted(count, "block");
        format!("the snapshot's trace begins mid-run, and has no stack for {blocks} from before then")
    })
}

/// A snapshot may come from anyone, and must not be able to have any other file of the user's quoted.
fn read_python_sources(capture: &mut Capture) {
    ledger::read_sources(capture, |file| file.ends_with(".py"));
    capture.process.resolved = true;
}
