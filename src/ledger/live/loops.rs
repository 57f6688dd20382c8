//! Finding the program's loops from how its stacks recur.
//!
//! When a stack comes again, the outermost frame in which it differs from the thread's previous stack is a
//! call that control has come back to: the head of a loop. Each later arrival at that call from outside it is
//! a pass. A few such loops are followed at once, the shallowest first, and analysis picks among them.

use std::hash::BuildHasher;
use std::sync::atomic::Ordering::Relaxed;

use rustc_hash::{FxBuildHasher, FxHashSet};

use super::history::{Followed, History, LOOPS};
use super::series::Sampler;
use super::shard::Row;
use super::{State, Writer};
use crate::ledger::Catalog;
use vramtrace_capture::{ChainId, Clock, FrameId, Origin, OriginId};

/// Added to the depth of a loop with no Python frames, so that helper threads' loops rank below Python's.
const NATIVE_DEPTH: usize = 10_000;

/// The heads that were considered before, by hash.
#[derive(Default)]
pub struct Seen(FxHashSet<u64>);

pub struct Head {
    /// Outermost first.
    path: Vec<FrameId>,
    pub depth: usize,
    pub is_in_python: bool,
    pub is_in_library: bool,
}

impl Head {
    fn between(catalog: &Catalog, previous: &Origin, current: &Origin) -> Self {
        let common = catalog.path(previous).zip(catalog.path(current)).take_while(|(a, b)| a == b).count();
        let path: Vec<_> = catalog.path(current).take(common + 1).collect();
        let is_in_python = current.python != ChainId::NONE;
        let mut calls = path.iter().rev().filter_map(|id| catalog.frames[id.0 as usize].calls.first());
        let file = calls.next().and_then(|call| call.file.as_deref()).unwrap_or("");
        Self {
            depth: path.len() + if is_in_python { 0 } else { NATIVE_DEPTH },
            path,
            is_in_python,
            is_in_library: !is_in_python
                || !vramtrace_analysis::is_users_file(file, &crate::options::Options::get().user_packages),
        }
    }

    /// Whether it is an earlier line of the same Python call. Then the other was not the top of the loop's body,
    /// but only the first call to come back.
    fn is_above(&self, catalog: &Catalog, other: &Self) -> bool {
        let (Some((ours, above)), Some((theirs, also_above))) =
            (self.path.split_last(), other.path.split_last())
        else {
            return false;
        };
        let [ours, theirs] = [ours, theirs].map(|id| catalog.frames[id.0 as usize].calls.first());
        above == also_above
            && ours
                .zip(theirs)
                .is_some_and(|(ours, theirs)| ours.function == theirs.function && ours.line < theirs.line)
    }

    /// The bits of `Row::loops` for an origin, as if this were loop 0.
    fn bits(&self, catalog: &Catalog, origin: &Origin) -> u32 {
        let mut path = catalog.path(origin);
        if !self.path.iter().all(|frame| path.next() == Some(*frame)) {
            0
        } else if path.next().is_some() {
            1 | 1 << 16
        } else {
            1
        }
    }
}

impl Followed {
    fn span(&self) -> u64 {
        self.sampler.latest_when.event.saturating_sub(self.sampler.series.began)
    }

    /// It has been idle for twice as long as it ran.
    pub(super) fn is_dormant(&self, now: u64) -> bool {
        now.saturating_sub(self.sampler.latest_when.event) > 2 * self.span()
    }
}

impl History {
    fn heads(&self) -> impl Iterator<Item = (usize, &Followed, &Head)> {
        let loops = self.clocks[..LOOPS].iter().enumerate();
        loops.filter_map(|(slot, followed)| {
            Some((slot, followed.as_ref()?, followed.as_ref()?.head.as_ref()?))
        })
    }

    pub(super) fn loops_of(&self, catalog: &Catalog, origin: &Origin) -> u32 {
        self.heads().map(|(slot, _, head)| head.bits(catalog, origin) << slot).sum()
    }

    /// A free slot; or that of a short loop that is over; or that of the deepest loop, if it is deeper.
    fn slot_for(&self, depth: usize, now: u64) -> Option<usize> {
        let free = self.clocks[..LOOPS].iter().position(Option::is_none);
        let over = || {
            let over =
                self.heads().filter(|(_, followed, _)| followed.is_dormant(now) && followed.span() < now / 8);
            over.min_by_key(|(_, followed, _)| followed.span()).map(|(slot, ..)| slot)
        };
        let deeper = || {
            let deeper = self.heads().filter(|(.., head)| head.depth > depth);
            deeper.max_by_key(|(.., head)| head.depth).map(|(slot, ..)| slot)
        };
        free.or_else(over).or_else(deeper)
    }
}

impl Writer {
    /// Called at a stack's second, third and fourth allocation, at each doubling of its count, and when it
    /// comes back after its longest absence yet, which is how an outer loop shows.
    #[cold]
    pub(super) fn look_for_loop(&self, origin: OriginId) {
        let row = self.row(origin);
        let allocations = row.allocations.load(Relaxed);
        let narrowed = |count: u64| u32::try_from(count).unwrap_or(u32::MAX);
        if allocations as u32 == row.check_at.load(Relaxed) {
            row.check_at
                .store(narrowed(if allocations < 4 { allocations + 1 } else { 2 * allocations }), Relaxed);
        }
        let gap = self.shard.time.load(Relaxed).saturating_sub(row.last.load(Relaxed));
        let longest = Some(row.longest_gap.load(Relaxed)).filter(|_| allocations > 1);
        row.longest_gap.store(longest.unwrap_or(0).max(narrowed(gap + gap / 8)), Relaxed);
        if let Some(slot) = self.nominate(row, origin) {
            self.ledger.pass_ended(&self.shard, slot);
        }
    }

    /// Starts to follow the loop that brought `origin` back, unless one that is followed explains it.
    fn nominate(&self, row: &Row, origin: OriginId) -> Option<usize> {
        let mut state = self.ledger.state();
        let catalog = self.ledger.catalog.lock();
        let current = catalog.origin_of(origin);
        if current.backward.is_some() {
            return None;
        }
        let head = Head::between(&catalog, &catalog.origin_of(self.previous), &current);
        let (last, now) = (row.last.load(Relaxed), state.now());
        let history = &mut state.history;
        let is_new =
            history.seen.0.len() < 1 << 16 && history.seen.0.insert(FxBuildHasher.hash_one(&head.path));
        let is_explained = history.heads().any(|(slot, _, known)| {
            let passes = &self.shard.passes[slot];
            let passed_once = passes.before_last.load(Relaxed) <= last && last < passes.last.load(Relaxed);
            known.path == head.path
                || known.depth <= head.depth && passed_once && !head.is_above(&catalog, known)
        });
        let slot = history.slot_for(head.depth, now).filter(|_| !is_explained)?;

        let so_far = state.shards.iter().map(|shard| shard.rows[origin.0 as usize].allocations.load(Relaxed));
        let earlier_passes = if is_new { 1 } else { so_far.sum() };
        let sampler = Sampler::new(
            Clock::Loop { path: head.path.clone() },
            self.shard.firsts[origin.0 as usize].0.load(Relaxed),
            1,
        );
        state.give_slot(&catalog, slot, &head);
        state.history.clocks[slot] = Some(Followed::new(sampler, Some(head), earlier_passes));
        self.shard.passes[slot].before_last.store(last, Relaxed);
        self.shard.passes[slot].last.store(self.shard.time.load(Relaxed) + 1, Relaxed);
        Some(slot)
    }
}

impl State {
    fn give_slot(&self, catalog: &Catalog, slot: usize, head: &Head) {
        let mask = (1 | 1 << 16) << slot;
        for shard in &self.shards {
            let passes = &shard.passes[slot];
            for counter in [&passes.count, &passes.due, &passes.last, &passes.before_last] {
                counter.store(0, Relaxed);
            }
            let rows = shard.used_rows().iter().zip(&catalog.origins);
            for (row, origin) in rows.filter(|(row, _)| row.flags.load(Relaxed) & Row::PACES != 0) {
                row.loops
                    .store(row.loops.load(Relaxed) & !mask | head.bits(catalog, origin) << slot, Relaxed);
            }
        }
    }
}
