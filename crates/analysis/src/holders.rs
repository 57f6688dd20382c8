//! Who holds an origin's blocks, from walks that each saw one moment in the middle of a step.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::history::{Levels, share, sum_by_origin, total};
use super::paths;
use super::stacks::Amount;
use vramtrace_capture::{Capture, Holding, OriginId, OwnerId, Root, Walk, WalkReason};

/// A part of an origin's memory and, if a walk saw it, what the walk said of it.
pub type Portion<'a> = (Option<&'a Holding>, Amount);

/// What one walk said of one origin.
struct Sighting<'a> {
    walk: &'a Walk,
    holdings: Vec<&'a Holding>,
}

impl Sighting<'_> {
    fn bytes(&self, counts: impl Fn(&Holding) -> bool) -> u64 {
        total(self.holdings.iter().filter(|holding| counts(holding)).map(|holding| holding.bytes))
    }

    fn is_of_exit(&self) -> bool {
        self.walk.reason == WalkReason::Exit
    }
}

pub struct Holders<'a> {
    capture: &'a Capture,
    /// Oldest first.
    sightings: FxHashMap<OriginId, Vec<Sighting<'a>>>,
    /// The last walk before the program ended.
    latest: Option<&'a Walk>,
}

/// What only unreachable cycles hold of one origin.
pub struct Garbage<'a> {
    pub holding: &'a Holding,
    /// What the same walk found to be reachable.
    pub reachable: Amount,
}

impl<'a> Holders<'a> {
    pub fn new(capture: &'a Capture) -> Self {
        let mut sightings = FxHashMap::<OriginId, Vec<Sighting>>::default();
        for walk in &capture.walks {
            for holding in &walk.holdings {
                let seen = sightings.entry(holding.origin).or_default();
                match seen.last_mut() {
                    Some(last) if std::ptr::eq(last.walk, walk) => last.holdings.push(holding),
                    _ => seen.push(Sighting { walk, holdings: vec![holding] }),
                }
            }
        }
        Self {
            capture,
            sightings,
            latest: capture.walks.iter().rfind(|walk| walk.reason != WalkReason::Exit),
        }
    }

    fn of(&self, origin: OriginId) -> &[Sighting<'a>] {
        self.sightings.get(&origin).map_or(&[], Vec::as_slice)
    }

    /// The largest part of an origin that any walk found one holder for.
    pub fn fullest(&self, origin: OriginId) -> Option<&'a Holding> {
        let held = self.of(origin).iter().flat_map(|seen| &seen.holdings).filter(|it| it.holder.is_some());
        held.max_by_key(|holding| holding.bytes).copied()
    }

    /// Whether the container is a collection that gains entries. One with a state for each layer keeps more and more
    /// through the same few.
    pub fn gains_entries(&self, holding: &Holding) -> bool {
        let mut seen = self.of(holding.origin).iter().flat_map(|seen| &seen.holdings);
        let had_as_many = |earlier: &&Holding| {
            earlier.holder == holding.holder
                && earlier.entries >= holding.entries.max(1)
                && earlier.blocks <= holding.blocks / 2
        };
        paths::is_collection(holding) && !seen.any(had_as_many)
    }

    /// Whether an origin's blocks have only taken the place of other origins' in their holder, as in a full pool.
    pub fn only_replaces(&self, holding: &Holding) -> bool {
        let is_there = |it: &Holding| it.holder == holding.holder;
        let mut seen = self.of(holding.origin).iter().rev().filter(|seen| seen.bytes(is_there) > 0);
        let Some(last) = seen.next() else { return false };
        let (now, each) = (last.bytes(is_there), holding.bytes / holding.blocks.max(1));
        let is_well_below = |seen: &&Sighting| seen.bytes(is_there).saturating_add((now / 4).max(each)) < now;
        let in_all =
            |seen: &Sighting| total(seen.walk.holdings.iter().filter(|it| is_there(it)).map(|it| it.bytes));
        seen.find(is_well_below).is_some_and(|before| {
            in_all(last).saturating_sub(in_all(before)) < (now - before.bytes(is_there)) / 4
        })
    }

    /// Garbage that is still there, or that keeps coming back. What `main()` drops as it returns is neither.
    pub fn garbage(&self, origin: OriginId) -> Option<Garbage<'a>> {
        let has_garbage = |seen: &&Sighting| seen.holdings.iter().any(|holding| holding.is_garbage());
        let running: Vec<_> =
            self.of(origin).iter().filter(|seen| !seen.is_of_exit()).filter(has_garbage).collect();
        let last = running.last()?;
        let is_still_there = self.latest.is_some_and(|latest| std::ptr::eq(latest, last.walk));
        let mut amounts = running.iter().map(|seen| seen.bytes(|holding| holding.is_garbage()));
        let first = amounts.next();
        if !is_still_there && amounts.all(|bytes| Some(bytes) == first) && running.len() < 3 {
            return None;
        }
        let holding = last
            .holdings
            .iter()
            .filter(|holding| holding.is_garbage())
            .max_by_key(|holding| holding.bytes)?;
        let mut reachable = Amount::default();
        last.holdings
            .iter()
            .filter(|holding| !holding.is_garbage())
            .for_each(|holding| reachable += amount(holding));
        Some(Garbage { holding, reachable })
    }

    /// Divides a growing origin among the holders that grew.
    pub fn growing(&self, origin: OriginId, whole: Amount) -> Vec<Portion<'a>> {
        let seen = without_late_alias(self.of(origin));
        // A partial walk may have missed the holder, but in a whole one "nobody" is an answer.
        let counts = |seen: &Sighting, holding: &Holding| {
            !holding.is_garbage() && (holding.holder.is_some() || seen.walk.partial.is_none())
        };
        let fullest = |at: &usize| seen[*at].bytes(|holding| counts(&seen[*at], holding));
        let named = |at: &usize| seen[*at].bytes(|holding| holding.holder.is_some() && !holding.is_garbage());
        // Locals are gone at exit, and their memory may only seem to have no holder.
        let usable = |at: &usize| !seen[*at].is_of_exit() || named(at) >= fullest(at) / 2 || seen.len() == 1;
        // One large temporary of the same origin must not outweigh the pile's many blocks.
        let coverage = |at: &usize| {
            let blocks =
                total(seen[*at].holdings.iter().filter(|it| counts(&seen[*at], it)).map(|it| it.blocks));
            u128::from(fullest(at).min(whole.bytes)) * u128::from(blocks.min(whole.blocks))
        };
        let best = (0..seen.len()).filter(usable).max_by_key(|at| (coverage(at), fullest(at)));
        let Some(at) = best else { return vec![(None, whole)] };
        // The most that each held at any earlier walk: a variable that is rebound may be empty at one.
        let mut before = FxHashMap::<_, u64>::default();
        for holding in seen[..at].iter().flat_map(|earlier| &earlier.holdings) {
            let most = before.entry(&holding.holder).or_default();
            *most = holding.bytes.max(*most);
        }
        let holdings = seen[at].holdings.iter().filter(|holding| counts(&seen[at], holding));
        let mut gains: Vec<(&Holding, u64)> = holdings
            .map(|&holding| {
                (holding, holding.bytes.saturating_sub(*before.get(&holding.holder).unwrap_or(&0)))
            })
            .collect();
        // A dictionary may gain a key each step, and a few keys are each a holder.
        let container = |holding: &Holding| paths::container(holding).map(paths::shape);
        let mut containers = FxHashMap::<_, [u64; 2]>::default();
        for &(holding, gain) in &gains {
            let sums = containers.entry(container(holding)).or_default();
            *sums = [total([sums[0], gain]), total([sums[1], holding.bytes])];
        }
        // A variable that has just come to name one entry has gained too, but cannot hold what the pile has gained.
        let growth = fullest(&at).saturating_sub((0..at).map(|earlier| fullest(&earlier)).min().unwrap_or(0));
        gains.sort_by_cached_key(|&(holding, gain)| {
            let sums = containers[&container(holding)];
            (Reverse((sums[1] >= growth / 2, sums, gain, holding.bytes)), holding.holder.is_none())
        });
        let leader = gains.first().map(|&(holding, _)| (container(holding), holding.blocks));
        // The step's own variables hold a step's worth, and they may have been elsewhere at the last walk.
        let most_blocks = leader.as_ref().map_or(0, |&(_, blocks)| blocks);
        gains.retain(|&(holding, gain)| {
            let was_there = before.contains_key(&holding.holder);
            let keeps_many = holding.blocks > 1 && (was_there || holding.blocks > most_blocks / 2);
            leader == Some((container(holding), holding.blocks))
                || gain > 0 && keeps_many && holding.holder.is_some()
        });
        // A loop over a table of lists leaves its variable on the last of them.
        let is_like = |alias: &Holding, it: &Holding| {
            !it.stores.is_empty() && it.container > Some(0) && it.entries >= alias.entries
        };
        let all = || gains.iter().map(|&(holding, _)| holding);
        divide(whole, all().filter(|&it| !is_alias(it) || !all().any(|other| is_like(it, other))).collect())
    }

    /// Divides an origin's memory at some event among its holders, by the walk that saw it most like that.
    pub fn at(&self, origin: OriginId, whole: Amount, event: u64) -> Vec<Portion<'a>> {
        let seen = self.of(origin);
        let is_named = |holding: &Holding| holding.holder.is_some() && !holding.is_garbage();
        let likeness = |seen: &&Sighting| {
            let named = seen.bytes(is_named);
            let is_unlike = named.abs_diff(whole.bytes) > whole.bytes / 16;
            // What follows the last step may delete variables, so the walk at exit says least of a step.
            let is_after = seen.is_of_exit() && event < seen.walk.event;
            (named == 0, is_unlike, is_after, seen.walk.event.abs_diff(event))
        };
        // Holders can change with no allocation between two walks, so a tie goes to the later.
        let Some(best) = seen.iter().rev().min_by_key(likeness) else { return vec![(None, whole)] };
        // An owner label, or else the allocating line, says more of level memory than a place on the stack does.
        let is_slot =
            |it: &&Holding| it.holder.as_ref().is_none_or(|path| matches!(path.root, Root::Slot { .. }));
        if best.walk.is_native
            && (self.capture.origin(origin).owner != OwnerId::NONE || best.holdings.iter().any(is_slot))
        {
            return vec![(None, whole)];
        }
        let mut holdings: Vec<_> =
            best.holdings.iter().copied().filter(|holding| !holding.is_garbage()).collect();
        if best.bytes(|holding| !holding.is_garbage()) > whole.bytes {
            // The walk saw more than outlasts a step. What lasts is what other walks saw too.
            let mut times = FxHashMap::<_, usize>::default();
            seen.iter()
                .flat_map(|seen| &seen.holdings)
                .for_each(|h| *times.entry(&h.holder).or_default() += 1);
            holdings.sort_by_key(|h| (h.holder.is_none(), Reverse(times[&h.holder]), Reverse(h.bytes)));
            let mut taken = 0u64;
            holdings.retain(|holding| {
                let before = taken;
                taken = taken.saturating_add(holding.bytes);
                before < whole.bytes
            });
        }
        divide(whole, holdings)
    }
}

/// Whether the container is a variable of the user's that no statement stores to, and so is filled by another name.
fn is_alias(holding: &Holding) -> bool {
    holding.container == Some(0) && holding.stores.is_empty() && !holding.is_foreign && !holding.is_garbage()
}

/// Leaves out the last walks if they saw a container by a variable that only came to name it later, as `values` does
/// in `for values in table.values()`. The earlier name is the one that the program fills it by.
fn without_late_alias<'a, 'b>(seen: &'b [Sighting<'a>]) -> &'b [Sighting<'a>] {
    let fullest = |seen: &Sighting<'a>| seen.holdings.iter().copied().max_by_key(|holding| holding.bytes);
    let Some(alias) = seen.last().and_then(fullest).filter(|it| is_alias(it)) else { return seen };
    let before = seen.iter().take_while(|seen| seen.holdings.iter().all(|it| it.holder != alias.holder));
    let before = &seen[..before.count()];
    // A variable takes the place of a longer path just by being nearer. It takes another variable's only once that is
    // gone, which is news of a running job. At exit it means only that a function has returned what it made.
    let has_ended = seen[before.len()].is_of_exit();
    let is_filled =
        |it: &Holding| !it.stores.is_empty() && (has_ended || it.container > Some(0) && it.entries > 2);
    if before.last().and_then(fullest).is_some_and(is_filled) { before } else { seen }
}

/// In proportion to what each was seen to hold. The portions add up to the whole exactly.
fn divide(whole: Amount, holdings: Vec<&Holding>) -> Vec<Portion<'_>> {
    let (mut left, mut seen) = (whole, Amount::default());
    holdings.iter().for_each(|holding| seen += amount(holding));
    let mut portions = Vec::new();
    for holding in holdings.iter().skip(1) {
        let bytes = share(whole.bytes, holding.bytes, seen.bytes).min(left.bytes);
        let blocks = share(whole.blocks, holding.blocks, seen.blocks).min(left.blocks);
        if bytes > 0 && blocks > 0 {
            left = Amount { bytes: left.bytes - bytes, blocks: left.blocks - blocks };
            portions.push((Some(*holding), Amount { bytes, blocks }));
        }
    }
    portions.push((holdings.first().copied(), left));
    portions
}

fn amount(holding: &Holding) -> Amount {
    Amount { bytes: holding.bytes, blocks: holding.blocks }
}

pub fn levels_of_walk(walk: &Walk) -> Levels {
    sum_by_origin(walk.holdings.iter().map(|holding| (holding.origin, amount(holding))))
}
