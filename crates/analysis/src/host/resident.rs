//! Divides resident memory among its causes, step by step.

use crate::context::Context;
use crate::history::{share, total};
use crate::{Figure, HostReport, HostSplit, ProcessReport, Resident, StepKind};
use vramtrace_capture::{Gauge, Kind, OriginId, fact};

/// Less growth than this is not worth the user's time.
const MIN_GROWTH: u64 = 32 << 20;
const MIN_READINGS: usize = 4;

/// The program's resident memory at one step. The parts add up to it.
#[derive(Clone, Copy)]
pub struct Reading {
    pass: u64,
    event: u64,
    tensors: u64,
    heap: u64,
    pub kept: u64,
    other: u64,
    files: u64,
    private: Option<u64>,
}

impl Reading {
    /// `tensors` and `sampled_heap` are the ledger's figures.
    fn new(pass: u64, event: u64, gauges: &[(Gauge, u64)], tensors: u64, sampled_heap: u64) -> Option<Self> {
        let read = |wanted| gauges.iter().find(|(gauge, _)| *gauge == wanted).map(|&(_, bytes)| bytes);
        let [shared, ledger, simulated, our_heap, kept] = [
            Gauge::ResidentShared,
            Gauge::ResidentOurs,
            Gauge::ResidentSimulated,
            Gauge::HeapOurs,
            Gauge::HeapKept,
        ]
        .map(|gauge| read(gauge).unwrap_or(0));
        let whole = read(Gauge::Resident)?.saturating_sub(total([ledger, simulated, our_heap]));
        let files = shared.saturating_sub(ledger).min(whole);
        // Allocators count pages that were never touched, so each part gets at most what is left.
        let mut left = whole - files;
        let mut take = |bytes: u64| {
            let taken = bytes.min(left);
            left -= taken;
            taken
        };
        let heap = read(Gauge::HeapInUse).map_or(sampled_heap, |in_use| in_use.saturating_sub(tensors));
        let (tensors, heap, kept) = (take(tensors), take(heap), take(kept));
        let private = read(Gauge::ResidentPrivate).map(|bytes| bytes.saturating_sub(ledger).min(whole));
        Some(Self { pass, event, tensors, heap, kept, other: left, files, private })
    }

    fn resident(&self) -> Resident {
        Resident {
            event: self.event,
            tensors: self.tensors,
            other_heap: self.heap,
            kept_by_malloc: self.kept,
            other_mappings: self.other,
            files: self.files,
        }
    }

    /// Rises with each page that a forked child copies from its parent. Only its changes mean anything.
    pub fn copied(&self) -> u64 {
        const OFFSET: u64 = 1 << 46;
        self.private.map_or(0, |private| (OFFSET + private).saturating_sub(self.anonymous()))
    }

    pub fn anonymous(&self) -> u64 {
        self.tensors + self.heap + self.kept + self.other
    }
}

/// Never empty.
pub struct Readings {
    all: Vec<Reading>,
    has_steps: bool,
}

impl Readings {
    pub fn new(context: &Context) -> Option<Self> {
        let capture = context.capture;
        let of_kind = |kind| {
            (0..)
                .zip(&capture.origins)
                .filter(move |(_, it)| it.space.kind == kind)
                .map(|(id, _)| OriginId(id))
        };
        if let Some(steps) = context.steps() {
            let [tensors, heap] =
                [Kind::HostTensor, Kind::Heap].map(|kind| context.history.row(of_kind(kind)));
            let all: Vec<_> = (context.history.samples.iter().zip(tensors).zip(heap))
                .filter_map(|((at, tensors), heap)| {
                    Reading::new(
                        context.step_at(at.event + 1).unwrap_or(at.pass),
                        at.event,
                        &at.gauges,
                        tensors.bytes,
                        heap.bytes,
                    )
                })
                .collect();
            if !all.is_empty() {
                return Some(Self { all, has_steps: steps.kind != StepKind::Events });
            }
        }
        let live = |kind| {
            total(
                capture
                    .blocks
                    .iter()
                    .filter(|it| capture.origin(it.origin).space.kind == kind)
                    .map(|it| it.size),
            )
        };
        let reading = Reading::new(
            0,
            capture.process.events,
            &capture.gauges,
            live(Kind::HostTensor),
            live(Kind::Heap),
        )?;
        Some(Self { all: vec![reading], has_steps: false })
    }

    pub fn report(&self, context: &Context) -> HostReport {
        let (process, last) = (&context.capture.process, self.all[self.all.len() - 1]);
        let figure =
            |part: fn(&Reading) -> u64| Figure { bytes: part(&last), bytes_per_step: self.slope(part) };
        HostReport {
            resident: figure(|it| it.anonymous() + it.files),
            files: figure(|it| it.files),
            split: process.facts.contains_key(fact::HOST_MEMORY).then(|| HostSplit {
                tensors: figure(|it| it.tensors),
                other_heap: figure(|it| it.heap),
                kept_by_malloc: figure(|it| it.kept),
                other_mappings: figure(|it| it.other),
            }),
            private_bytes: last.private,
            step: self.has_steps.then_some(last.pass),
            lifetime: process.began_unix_millis..process.began_unix_millis.saturating_add(process.millis),
            history: self.all.iter().map(Reading::resident).collect(),
        }
    }

    /// By least squares, so that the parts' slopes add up to the whole's.
    pub fn slope(&self, part: fn(&Reading) -> u64) -> Option<i64> {
        if !self.has_steps || self.all.len() < 2 {
            return None;
        }
        let mean = self.all.iter().map(|it| it.pass as f64).sum::<f64>() / self.all.len() as f64;
        let moment = |of: &dyn Fn(&Reading) -> f64| {
            self.all.iter().map(|it| (it.pass as f64 - mean) * of(it)).sum::<f64>()
        };
        Some((moment(&|it| part(it) as f64) / moment(&|it| it.pass as f64)).round() as i64)
    }

    /// How much a figure grew for good after the first reading, if it did so again and again, however unevenly.
    pub fn repeated_growth(&self, part: impl Fn(&Reading) -> u64) -> Option<u64> {
        let mut floors: Vec<u64> = self.all.iter().map(part).collect();
        for at in (1..floors.len()).rev() {
            floors[at - 1] = floors[at - 1].min(floors[at]);
        }
        let growth = Some(floors[floors.len() - 1] - floors[0]).filter(|&growth| growth >= MIN_GROWTH)?;
        let rises = || floors.windows(2).map(|pair| pair[1] - pair[0]).filter(|&rise| rise > 0);
        let beyond_largest = growth - rises().max()?;
        (self.has_steps && rises().count() >= MIN_READINGS && beyond_largest >= MIN_GROWTH / 2)
            .then_some(growth)
    }

    /// How much a figure grew, if its lows rose from each quarter of the steps to the next.
    pub fn lasting_growth(&self, part: impl Fn(&Reading) -> u64) -> Option<u64> {
        let count = self.all.len();
        if !self.has_steps || count < MIN_READINGS {
            return None;
        }
        let (first, last) = (self.all[0].pass, self.all[count - 1].pass);
        let quarter_of =
            |it: &Reading| share(4, it.pass.saturating_sub(first), last.saturating_sub(first)).min(3);
        let low = |quarter| self.all.iter().filter(|it| quarter_of(it) == quarter).map(&part).min();
        // One slow reading pauses the next ones, which can leave a whole quarter of a short run without any.
        let lows: Vec<u64> = (0..4).filter_map(low).collect();
        let [lowest, _, .., highest] = lows[..] else { return None };
        let rise = highest.checked_sub(lowest).filter(|&rise| rise >= MIN_GROWTH)?;
        let is_lasting = lows.windows(2).all(|pair| pair[1] >= pair[0].saturating_add(rise / 10));
        is_lasting.then(|| part(&self.all[count - 1]).saturating_sub(lowest))
    }
}

/// The most that one host's processes held at once, going by each one's last figures. A forked child counts
/// only what it shares with no other, and files count once. `None` unless there are several.
pub fn together(processes: &[ProcessReport]) -> Option<u64> {
    let known: Vec<_> =
        processes.iter().filter_map(|it| Some((&it.host, it.host_memory.as_ref()?))).collect();
    if known.len() < 2 || known.iter().any(|(host, it)| *host != known[0].0 || it.split.is_none()) {
        return None;
    }
    let own = |it: &HostReport| it.private_bytes.unwrap_or(it.resident.bytes - it.files.bytes);
    let mut changes: Vec<(u64, i128)> = Vec::new();
    for (_, it) in &known {
        changes.extend([
            (it.lifetime.start, own(it).into()),
            (it.lifetime.end.saturating_add(1), -i128::from(own(it))),
        ]);
    }
    changes.sort_unstable();
    let levels = changes.into_iter().scan(0, |level, (_, change)| {
        *level += change;
        Some(*level)
    });
    let files = known.iter().map(|(_, it)| it.files.bytes).max()?;
    u64::try_from(levels.max()?).ok()?.checked_add(files)
}
