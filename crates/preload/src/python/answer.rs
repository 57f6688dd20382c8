//! Turns the walk's answer into the ledger's record of it.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};
use serde::Deserialize;
use vramtrace::allocator::record;
use vramtrace::ledger::capture::{Block, Hint, Holding, Kind, OriginId, Walk, WalkReason};

#[derive(Deserialize)]
struct Answer {
    holdings: Vec<Found>,
    partial: Option<String>,
}

#[derive(Deserialize)]
struct Found {
    addresses: Vec<u64>,
    /// An operator's result that has no name yet.
    in_flight: bool,
    #[serde(flatten)]
    holding: Holding,
}

/// `blocks` were live when the walk began. Those that another thread has freed since are left out.
pub fn record(json: &[u8], event: u64, reason: WalkReason, blocks: &[(Kind, Block)]) {
    let answer: Answer = match serde_json::from_slice(json) {
        Ok(answer) => answer,
        Err(error) => return record::warn(&format!("a search for holders gave no usable answer: {error}")),
    };
    let Some(mut entry) = record::enter() else { return };
    let live: FxHashSet<_> = entry.live_blocks().iter().map(|block| (block.address, block.birth)).collect();
    let mut left: FxHashMap<u64, (Kind, Block)> = (blocks.iter())
        .filter(|(_, block)| live.contains(&(block.address, block.birth)))
        .map(|&(kind, block)| (block.address, (kind, block)))
        .collect();

    let mut holdings = Vec::<Holding>::new();
    let mut graphs = FxHashMap::<OriginId, usize>::default();
    for Found { addresses, in_flight, mut holding } in answer.holdings {
        for (_, block) in addresses.iter().filter_map(|address| left.remove(address)) {
            add(&mut holding, &block);
        }
        // A step's walk comes just after the next step's first allocation, which is no part of what lasts.
        if holding.blocks > 0 && !(in_flight && reason == WalkReason::Step) {
            let larger = graphs.get(&holding.origin).map_or(0, |&index| holdings[index].bytes);
            if holding.hints.contains(&Hint::Autograd) && holding.bytes > larger {
                graphs.insert(holding.origin, holdings.len());
            }
            holdings.push(holding);
        }
    }

    let mut unheld = BTreeMap::<OriginId, Holding>::new();
    for (kind, block) in left.values() {
        // The walk sees only the start of a node, so one part that it found stands for its stack's others.
        match graphs.get(&block.origin).filter(|_| *kind == Kind::Heap) {
            Some(&index) => add(&mut holdings[index], block),
            None => add(unheld.entry(block.origin).or_default(), block),
        }
    }
    holdings.extend(unheld.into_values());
    entry.add_walk(Walk { event, reason, partial: answer.partial, holdings });
}

fn add(holding: &mut Holding, block: &Block) {
    holding.origin = block.origin;
    holding.bytes += block.size;
    holding.blocks += 1;
}
