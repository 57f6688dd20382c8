//! Turns the walk's answer into the ledger's record of it.

use std::cell::RefCell;
use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};
use serde::Deserialize;
use vramtrace::allocator::record;
use vramtrace::ledger::capture::{Block, Hint, Holding, Kind, OriginId, Walk, WalkReason};

/// An operator's results, which have no name yet when a step's walk comes, are among this many newest blocks.
const NEWEST: usize = 4;
/// Growth of the native heap that no name explains calls for a whole walk once it is this large.
const HEAP_GROWTH: u64 = 16 << 20;

pub struct Question<'a> {
    pub event: u64,
    pub reason: WalkReason,
    pub is_whole: bool,
    /// Live when the walk began, ending with the newest tensors.
    pub blocks: &'a [(Kind, Block)],
}

#[derive(Default, Deserialize)]
struct Answer {
    holdings: Vec<Found>,
    partial: Option<String>,
}

#[derive(Deserialize)]
struct Found {
    addresses: Vec<u64>,
    /// An operator's result that has no name yet.
    in_flight: bool,
    /// Only a walk of the whole heap finds this holder.
    is_far: bool,
    #[serde(flatten)]
    holding: Holding,
}

/// What the last whole walk found that a near one cannot. It stays true enough while those blocks live.
#[derive(Default)]
struct Far {
    holdings: Vec<Holding>,
    /// By address and birth: an index into `holdings`, or `None` for a block that has no holder.
    blocks: FxHashMap<(u64, u64), Option<usize>>,
    unheld_heap_bytes: Option<u64>,
    /// Of the last walk of either kind.
    event: u64,
}

thread_local! {
    static FAR: RefCell<Far> = RefCell::default();
}

/// By address.
type Blocks = FxHashMap<u64, (Kind, Block)>;

pub fn is_heap(kind: Kind) -> bool {
    matches!(kind, Kind::Heap | Kind::Mapping)
}

fn identity(block: &Block) -> (u64, u64) {
    (block.address, block.birth)
}

/// Records the walk, or returns false if it was a near one that left too much unexplained.
pub fn record(question: &Question, json: Option<&[u8]>) -> bool {
    let answer = match json.map(serde_json::from_slice::<Answer>) {
        Some(Ok(answer)) => answer,
        Some(Err(error)) => {
            record::warn(&format!("a search for holders gave no usable answer: {error}"));
            return true;
        }
        // There was nothing to walk, but whoever asked is waiting to hear so.
        None if question.reason == WalkReason::Asked => Answer::default(),
        None => return true,
    };
    let Some(mut entry) = record::enter() else { return true };
    // Other threads may have freed some meanwhile.
    let live: FxHashSet<_> = entry.live_blocks().iter().map(identity).collect();
    let still_live = question.blocks.iter().filter(|(_, block)| live.contains(&identity(block)));
    let mut left: Blocks = still_live.map(|&(kind, block)| (block.address, (kind, block))).collect();

    let mut far = Far::default();
    let mut holdings = Vec::new();
    for Found { addresses, in_flight, is_far, mut holding } in answer.holdings {
        let template = is_far.then(|| holding.clone());
        for (_, block) in addresses.iter().filter_map(|address| left.remove(address)) {
            add(&mut holding, &block);
            if is_far && !in_flight {
                far.blocks.insert(identity(&block), Some(far.holdings.len()));
            }
        }
        far.holdings.extend(template);
        // A step's walk comes just after the next step's first allocation, which is no part of what lasts.
        if holding.blocks > 0 && !(in_flight && question.reason == WalkReason::Step) {
            holdings.push(holding);
        }
    }
    add_rest_of_nodes(&mut holdings, &mut left);

    if question.is_whole {
        far.blocks.extend(left.values().map(|(_, block)| (identity(block), None)));
        far.unheld_heap_bytes = Some(heap_bytes(&left));
        FAR.set(far);
    } else if !FAR.with_borrow_mut(|far| far.explains(question, &mut holdings, &mut left))
        && answer.partial.is_none()
    {
        return false;
    }

    FAR.with_borrow_mut(|far| far.event = question.event);

    let mut unheld = BTreeMap::<OriginId, Holding>::new();
    left.values().for_each(|(_, block)| add(unheld.entry(block.origin).or_default(), block));
    holdings.extend(unheld.into_values());
    entry.add_walk(Walk {
        event: question.event,
        reason: question.reason,
        partial: answer.partial,
        holdings,
    });
    true
}

impl Far {
    /// Moves the blocks whose holder is remembered from `left` to `holdings`. False if others are new.
    fn explains(&mut self, question: &Question, holdings: &mut Vec<Holding>, left: &mut Blocks) -> bool {
        let mut remembered = BTreeMap::<usize, Holding>::new();
        left.retain(|_, (_, block)| match self.blocks.get(&identity(block)) {
            Some(&Some(index)) => {
                add(remembered.entry(index).or_insert_with(|| self.holdings[index].clone()), block);
                false
            }
            _ => true,
        });
        holdings.extend(remembered.into_values());

        let is_new =
            |kind: Kind, block: &Block| !is_heap(kind) && !self.blocks.contains_key(&identity(block));
        if question.reason == WalkReason::Step {
            // A walk that comes in mid-step meets that step's temporaries. Any that last will be old by the
            // next walk. Garbage may not last, and is worth a look each time.
            let young = question.event - question.event.saturating_sub(self.event) / 4;
            let has_made_garbage = self.holdings.iter().any(|holding| holding.garbage);
            left.retain(|_, (kind, block)| has_made_garbage || block.birth <= young || !is_new(*kind, block));
            for (kind, block) in question.blocks.iter().rev().take(NEWEST) {
                let is_alone =
                    || left.values().filter(|(_, other)| other.origin == block.origin).count() == 1;
                if is_new(*kind, block) && is_alone() {
                    left.remove(&block.address);
                }
            }
        }
        let has_new_tensors = left.values().any(|(kind, block)| is_new(*kind, block));
        let heap = heap_bytes(left);
        let before = *self.unheld_heap_bytes.get_or_insert(heap);
        !has_new_tensors && heap < before + HEAP_GROWTH.max(before / 2)
    }
}

/// The walk sees only the start of an autograd node, so a part that it found stands for its stack's others.
fn add_rest_of_nodes(holdings: &mut [Holding], left: &mut Blocks) {
    let mut graphs: Vec<_> =
        holdings.iter_mut().filter(|held| held.hints.contains(&Hint::Autograd)).collect();
    graphs.sort_by_key(|held| held.bytes);
    let mut largest: FxHashMap<_, _> = graphs.into_iter().map(|held| (held.origin, held)).collect();
    left.retain(|_, (kind, block)| {
        largest.get_mut(&block.origin).filter(|_| *kind == Kind::Heap).map(|held| add(held, block)).is_none()
    });
}

fn heap_bytes(blocks: &Blocks) -> u64 {
    blocks.values().filter(|(kind, _)| is_heap(*kind)).map(|(_, block)| block.size).sum()
}

fn add(holding: &mut Holding, block: &Block) {
    holding.origin = block.origin;
    holding.bytes += block.size;
    holding.blocks += 1;
}
