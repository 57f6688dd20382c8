//! Runs a snapshot's trace backwards, to find the state in which it began.

use std::collections::BTreeMap;

use rustc_hash::FxHashSet;

use super::ranges::{Ranges, span};
use super::snapshot::{Action, Block, Entry, Snapshot};

/// PyTorch's blocks are multiples of this. Its trace gives sizes before rounding.
const ROUNDING: u64 = 512;

pub struct Timed {
    pub device: u8,
    pub unix_micros: u64,
    pub entry: Entry,
}

/// One device's trace, with one free for each block, and what was there before it.
pub struct History {
    pub device: u8,
    pub pages: Ranges,
    /// Each with its stream.
    pub blocks: Vec<(Block, u64)>,
    pub entries: Vec<Timed>,
}

impl History {
    pub fn of(snapshot: &Snapshot, device: u8) -> Self {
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
