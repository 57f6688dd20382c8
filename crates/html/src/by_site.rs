//! A timeline for a run with too few steps to chart: by site, over its allocations and frees.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use vramtrace_analysis::{Point, stack_of};
use vramtrace_capture::Capture;
use vramtrace_capture::{Clock, OriginId, file_name};

const MAX_NAMED_ORIGINS: usize = 2048;
const MAX_BANDS: usize = 6;

/// A site, or `None` for all the smaller ones, with its bytes at each point.
pub type Band = (Option<String>, Vec<u64>);

pub struct BySite {
    pub points: Vec<Point>,
    /// By device; `None` is the host.
    pub charts: Vec<(Option<u8>, Vec<Band>)>,
}

pub fn of(capture: &Capture) -> Option<BySite> {
    let series = capture.series.iter().find(|it| it.clock == Clock::Events && it.samples.len() > 1)?;
    let points = series.samples.iter().map(|it| Point { step: it.event, event: it.event, millis: it.millis });
    let points: Vec<_> = points.collect();
    let mut origins: Vec<_> = series.levels().into_iter().collect();
    origins.sort_by_cached_key(|(_, levels)| Reverse(levels.iter().map(|level| level.bytes).max()));

    let mut memories = BTreeMap::<_, FxHashMap<Option<String>, Vec<u64>>>::new();
    for (place, (origin, levels)) in origins.into_iter().enumerate() {
        let space = capture.origin(origin).space;
        if space.kind.is_host() || space.kind.is_live_on_device() {
            let name = (place < MAX_NAMED_ORIGINS).then(|| site_name(capture, origin));
            let sites = memories.entry((space.kind.is_host(), space.device)).or_default();
            add(sites.entry(name).or_default(), levels.iter().map(|level| level.bytes));
        }
    }
    let charts = memories.into_iter().map(|((is_host, device), sites)| {
        let mut bands: Vec<Band> = sites.into_iter().collect();
        bands.sort_by_cached_key(|(name, bytes)| {
            (name.is_none(), Reverse(bytes.iter().copied().max()), name.clone())
        });
        let mut rest = Vec::new();
        bands.drain(MAX_BANDS.min(bands.len())..).for_each(|(_, bytes)| add(&mut rest, bytes.into_iter()));
        bands.extend((!rest.is_empty()).then_some((None, rest)));
        // The first is drawn on top, and what was there from the start belongs underneath.
        bands.sort_by_key(|(_, bytes)| Reverse(bytes.iter().position(|&bytes| bytes > 0)));
        ((!is_host).then_some(device), bands)
    });
    Some(BySite { points, charts: charts.collect() })
}

pub fn add(sums: &mut Vec<u64>, bytes: impl ExactSizeIterator<Item = u64>) {
    sums.resize(bytes.len(), 0);
    sums.iter_mut().zip(bytes).for_each(|(sum, bytes)| *sum = sum.saturating_add(bytes));
}

fn site_name(capture: &Capture, origin: OriginId) -> String {
    let stack = stack_of(capture, origin);
    match stack.iter().find(|frame| frame.user) {
        Some(frame) => match (&frame.file, frame.line) {
            (Some(file), Some(line)) => format!("{}:{line}", file_name(file)),
            _ => frame.function.clone(),
        },
        None if capture.origin(origin).backward.is_some() => "backward".into(),
        None if stack.is_empty() => "no stack".into(),
        None => "libraries alone".into(),
    }
}
