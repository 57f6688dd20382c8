//! Looking into the pool: for reports, and for checking its invariants.

use std::ops::Range;

use super::arena::ArenaState;
use super::cell::State;
use super::device::{Block, Device, Mapping};
use super::size;
use super::state::Pool;
use super::tier::Tier;

impl<D: Device> Pool<D> {
    /// Whether the address is in one of the pool's ranges, live or not.
    pub(crate) fn owns(&self, address: u64) -> bool {
        self.arena_of(address).is_some()
    }

    /// The live block that holds `address`.
    pub(crate) fn block_at(&self, address: u64) -> Option<Block> {
        let arena = self.arena_of(address)?;
        let state = arena.state.lock();
        let (tier, offset) = state.locate(address)?;
        state.tiers[tier].live_entry_at(offset).map(|entry| state.tiers[tier].block(entry))
    }

    /// The live blocks, by address.
    pub fn blocks(&self) -> Vec<Block> {
        let mut blocks = Vec::new();
        for arena in self.arenas() {
            for tier in &arena.state.lock().tiers {
                blocks.extend(tier.entries().filter(|e| e.state == State::Live).map(|e| tier.block(e)));
            }
        }
        blocks.sort_unstable_by_key(|block| block.address);
        blocks
    }

    /// The physical memory that the pool holds, by address.
    #[allow(dead_code, reason = "the pool tests and the fuzzer compile this file too, and call it")]
    pub(crate) fn mappings(&self) -> Vec<Mapping> {
        let mut mappings = Vec::new();
        for arena in self.arenas() {
            let state = arena.state.lock();
            for space in state.tiers.iter().map(|tier| &tier.space) {
                let held = space.chunks.iter().filter(|(_, chunk)| chunk.memory.is_some());
                mappings.extend(held.map(|(&offset, chunk)| Mapping {
                    address: space.address(offset),
                    bytes: size::bytes(chunk.units),
                    stream: state.stream_id,
                    is_virtual: space.extent(offset).is_virtual,
                }));
            }
        }
        mappings.sort_unstable_by_key(|mapping| mapping.address);
        mappings
    }

    /// Checks that blocks and free spans tile the mapped memory and that every list and counter agrees with
    /// them. No other call may be in progress.
    #[allow(dead_code, reason = "the pool tests and the fuzzer compile this file too, and call it")]
    pub(crate) fn validate(&self) -> Result<(), String> {
        let (mut reserved, mut limits, mut extents) = (0, 0, 0);
        for arena in self.arenas() {
            let state = arena.state.lock();
            validate_arena(&state, arena.used())
                .map_err(|fault| format!("stream {}: {fault}", state.stream_id))?;
            for extent in state.tiers.iter().flat_map(|tier| tier.space.extents()) {
                let last = extent.address + size::bytes(extent.units) - 1;
                if !self.arena_of(last).is_some_and(|owner| std::sync::Arc::ptr_eq(&owner, &arena)) {
                    return Err(format!("{extent:?} is not in the directory"));
                }
                extents += 1;
            }
            reserved += state.reserved;
            limits += arena.share.limit() as u64;
        }
        let usage = self.usage();
        agree("directory entries", self.directory.lock().len() as u64, extents)?;
        agree("reserved bytes", usage.reserved, reserved)?;
        if limits > usage.peak_used {
            return Err(format!("the limits allow {limits} bytes, over the peak of {}", usage.peak_used));
        }
        Ok(())
    }
}

fn validate_arena<D: Device>(state: &ArenaState<D>, used: u64) -> Result<(), String> {
    state.tiers.iter().try_for_each(validate_tier)?;
    let bytes_in = |wanted| {
        let entries = state.tiers.iter().flat_map(Tier::entries);
        entries.filter(|entry| entry.state == wanted).map(|entry| size::bytes(entry.units)).sum()
    };
    let chunks = state.tiers.iter().flat_map(|tier| tier.space.chunks.values());
    agree("live bytes", used, bytes_in(State::Live))?;
    agree(
        "pending bytes",
        state.pending_frees().map(|f| size::bytes(f.units)).sum(),
        bytes_in(State::Pending),
    )?;
    agree("reserved bytes", state.reserved, chunks.map(|chunk| size::bytes(chunk.units)).sum())
}

fn validate_tier<M>(tier: &Tier<M>) -> Result<(), String> {
    tier.heap.validate()?;
    tier.validate_lists()?;
    let blocks = tier.entries().map(|entry| entry.offset..entry.offset + size::padded(entry.units));
    let chunks = || tier.space.chunks.iter().map(|(&offset, chunk)| offset..offset + chunk.units);
    if joined(blocks.chain(tier.heap.spans()))? != joined(chunks())? {
        return Err("blocks and free spans do not tile the mapped memory".into());
    }
    let extents = tier.space.extents().map(|extent| extent.offset..extent.offset + extent.units);
    if joined(chunks().chain(tier.space.holes()))? != joined(extents)? {
        return Err("mappings and holes do not tile the reserved addresses".into());
    }
    Ok(())
}

/// Sorts ranges and joins those that touch. They must not overlap.
fn joined(ranges: impl Iterator<Item = Range<u32>>) -> Result<Vec<Range<u32>>, String> {
    let mut ranges: Vec<_> = ranges.collect();
    ranges.sort_unstable_by_key(|range| range.start);
    let mut runs: Vec<Range<u32>> = Vec::new();
    for range in ranges {
        match runs.last_mut() {
            Some(run) if run.end > range.start => return Err(format!("{range:?} overlaps {run:?}")),
            Some(run) if run.end == range.start => run.end = range.end,
            _ => runs.push(range),
        }
    }
    Ok(runs)
}

fn agree(what: &str, counted: u64, found: u64) -> Result<(), String> {
    if counted == found { Ok(()) } else { Err(format!("{what}: counted {counted}, found {found}")) }
}
