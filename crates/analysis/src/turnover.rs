//! More blocks are no leak if each rise replaces them all, as with ever longer episodes or ever deeper models.

use rustc_hash::FxHashMap;

use super::history::History;
use vramtrace_capture::{Capture, OriginId};

/// The age of the blocks at the last step whose blocks are known.
pub struct Turnover {
    event: u64,
    /// Each origin's number of blocks, and the birth of the oldest.
    blocks: FxHashMap<OriginId, (u64, u64)>,
}

impl Turnover {
    pub fn new(capture: &Capture) -> Self {
        let mut blocks = FxHashMap::default();
        for block in capture.layout.iter().flat_map(|layout| &layout.blocks) {
            let (count, oldest) = blocks.entry(block.origin).or_insert((0, block.birth));
            (*count, *oldest) = (*count + 1, block.birth.min(*oldest));
        }
        Self { event: capture.layout.as_ref().map_or(0, |layout| layout.event), blocks }
    }

    /// Whether nothing is left of what an origin held after its last rise but one.
    pub fn is_complete(&self, history: &History, origin: OriginId) -> bool {
        let Some(&(count, oldest)) = self.blocks.get(&origin) else { return false };
        let row = history.row([origin]);
        let known = history.samples.partition_point(|sample| sample.event <= self.event);
        let mut rises = (1..known).rev().filter(|&at| row[at].blocks > row[at - 1].blocks);
        let (Some(_), Some(before)) = (rises.next(), rises.next()) else { return false };
        count >= row[before].blocks && oldest > history.samples[before].event
    }
}
