//! Runs a snapshot's trace backwards, to find the state in which it began.

use rustc_hash::{FxHashMap, FxHashSet};

use super::ranges::{Ranges, span};
use super::snapshot::{Block, Snapshot};
use super::trace::{Action, Entry, Trace};

/// PyTorch's blocks are multiples of this. Its trace gives sizes before rounding.
const ROUNDING: u64 = 512;

/// One device's trace, and what was there before it.
pub struct DeviceTrace<'a> {
    pub device: u8,
    pub pages: Ranges,
    /// The blocks that were live before the trace began, each with its stream.
    pub blocks: Vec<(Block, u64)>,
    trace: Option<&'a Trace>,
    /// The block sizes that differ from the rounded request, by the allocation's index in the trace.
    block_sizes: FxHashMap<usize, u64>,
    /// Frees to add for blocks that the trace never frees but that are absent from the final segments.
    missing_frees: Vec<Entry>,
}

impl<'a> DeviceTrace<'a> {
    pub fn of(snapshot: &'a Snapshot, device: u8) -> Self {
        let trace = snapshot.traces.get(usize::from(device)).map(|trace| &**trace);
        let segments = || snapshot.segments.iter().filter(|segment| segment.device == device);
        let blocks =
            segments().flat_map(|it| it.blocks.iter().map(|block| (block.address, (*block, it.stream))));
        let mut live: FxHashMap<_, _> = blocks.collect();
        let mut pages = Ranges::default();
        segments().for_each(|segment| pages.insert(span(segment.address, segment.size)));

        // These addresses need no added free: they are live at the end, or one has been added already.
        let mut settled: FxHashSet<_> = live.keys().copied().collect();
        let (mut block_sizes, mut missing_frees, mut ended) = (FxHashMap::default(), Vec::new(), 0);
        // Undoing the trace from its end leaves the state at its start.
        let backwards = trace.iter().flat_map(|trace| (0..trace.len()).rev().zip(trace.entries().rev()));
        for (index, entry) in backwards {
            ended = entry.unix_micros.max(ended);
            match entry.action {
                Action::Allocate => match live.remove(&entry.address) {
                    Some((block, _)) if block.size != rounded(entry.size) => {
                        block_sizes.insert(index, block.size);
                    }
                    // Where the trace and the segments disagree on what is live at the end, the segments are
                    // right.
                    None if settled.insert(entry.address) => {
                        missing_frees.push(Entry {
                            action: Action::FreeCompleted,
                            unix_micros: ended,
                            ..entry
                        });
                    }
                    _ => {}
                },
                Action::FreeRequested | Action::FreeCompleted => {
                    let block = Block { address: entry.address, size: rounded(entry.size), stack: 0 };
                    live.insert(entry.address, (block, entry.stream));
                }
                Action::Reserve => drop(pages.remove(&span(entry.address, entry.size))),
                Action::Release => pages.insert(span(entry.address, entry.size)),
                Action::OutOfMemory { .. } => {}
            }
        }
        let mut blocks: Vec<_> = live.into_values().collect();
        blocks.sort_unstable_by_key(|(block, _)| block.address);
        Self { device, pages, blocks, trace, block_sizes, missing_frees }
    }

    /// The trace, with each allocation at its block's size.
    pub fn entries(&self) -> impl Iterator<Item = Entry> {
        let entries =
            self.trace.into_iter().flat_map(Trace::entries).enumerate().map(|(index, mut entry)| {
                if entry.action == Action::Allocate {
                    entry.size = self.block_sizes.get(&index).copied().unwrap_or(rounded(entry.size));
                }
                entry
            });
        entries.chain(self.missing_frees.iter().copied())
    }
}

fn rounded(size: u64) -> u64 {
    size.max(1).next_multiple_of(ROUNDING)
}
