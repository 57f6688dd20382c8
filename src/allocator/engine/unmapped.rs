//! Parts of PyTorch's segments that the program has unmapped without telling PyTorch, as vLLM's sleep mode
//! does.
//!
//! The tensors there hold no memory, so they leave the ledger until some is mapped under them again.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::allocator::record;
use vramtrace_capture::{Block, Kind, OriginId};

struct Part {
    end: u64,
    /// The origin of the unmapped pages. Pages that replace them inherit it, so they count as PyTorch's too.
    origin: OriginId,
    tensors: Vec<Block>,
}

/// By first address.
#[derive(Default)]
pub(super) struct UnmappedSegments(BTreeMap<u64, Part>);

/// Whether the pages are PyTorch's, but the current call does not come from its cache. That cache unmaps only
/// free pages, so its calls cannot affect a tensor. The caller must hold no lock.
pub(super) fn bypasses_pytorch(origin: OriginId) -> bool {
    let Some(mut entry) = record::enter_if_recording() else { return false };
    let space = entry.origin_of(origin).space;
    space.kind == Kind::FrameworkPages && {
        let caller = entry.here(space);
        entry.origin_of(caller).space.kind != Kind::FrameworkPages
    }
}

impl UnmappedSegments {
    /// `mappings` are the ranges that one call has unmapped, in order, each with the origin of its pages.
    pub fn insert(&mut self, mappings: &[(Range<u64>, OriginId)]) {
        let (Some((first, _)), Some((last, _))) = (mappings.first(), mappings.last()) else { return };
        let Some(mut entry) = record::enter_if_recording() else { return };
        for (range, origin) in mappings {
            self.0.insert(range.start, Part { end: range.end, origin: *origin, tensors: Vec::new() });
        }
        for tensor in entry.suspend_tensors(first.start..last.end) {
            if let Some((_, part)) = self.0.range_mut(..=tensor.address).next_back() {
                part.tensors.push(tensor);
            }
        }
    }

    /// The origin that new pages at `address` take over.
    pub fn origin_at(&self, address: u64) -> Option<OriginId> {
        let (_, part) = self.0.range(..=address).next_back()?;
        (address < part.end).then_some(part.origin)
    }

    /// Memory has been mapped here again.
    pub fn remap(&mut self, range: Range<u64>) {
        let tensors = self.remove(range);
        if let Some(mut entry) = record::enter_if_recording() {
            tensors.iter().for_each(|tensor| entry.resume_tensor(tensor));
        }
    }

    /// Forgets a range, which may be only a piece of a part, and gives the tensors that begin in it.
    pub fn remove(&mut self, range: Range<u64>) -> Vec<Block> {
        self.split_at(range.start);
        self.split_at(range.end);
        let starts: Vec<_> = self.0.range(range).map(|(&start, _)| start).collect();
        starts.iter().filter_map(|start| self.0.remove(start)).flat_map(|part| part.tensors).collect()
    }

    fn split_at(&mut self, address: u64) {
        if let Some((_, part)) =
            self.0.range_mut(..address).next_back().filter(|(_, part)| address < part.end)
        {
            let tensors = part.tensors.extract_if(.., |tensor| tensor.address >= address).collect();
            let rest = Part { end: std::mem::replace(&mut part.end, address), origin: part.origin, tensors };
            self.0.insert(address, rest);
        }
    }
}
