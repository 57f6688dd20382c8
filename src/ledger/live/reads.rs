//! Keeps each origin's [`Reads`], from the operators that a framework shows while it is asked to.
//!
//! Watching slows a step, so it is on only while a pile is unexplained, and for one step now and then.

use std::sync::atomic::Ordering::Relaxed;

use rustc_hash::FxHashMap;
use vramtrace_capture::{Block, ChainId, Kind, Lives, OriginId, Reads};

use super::lives::Standing;
use super::{Ledger, Writer};
use crate::ledger::lock;

/// Suspects are reviewed this often, in events.
const REVIEW_EVERY: u64 = 64;
/// What was made all at once, as a model is, is watched for this many events. Most of it is read much sooner.
const PATIENCE: u64 = 1 << 14;
/// The watch of one step ends here at the latest, since a step may be an epoch.
const LONGEST_STEP: u64 = 1 << 16;
/// Only so many of an operator's inputs can be what a new block is made from.
const MOST_SOURCES: usize = 64;
/// A weight is older than this when a forward pass reads it. Few other tensors are.
const LEAST_AGE_OF_WEIGHT: u64 = 4;
/// Loading and initialising use a weight through other tensors, so a block is asked about more than once.
const MOST_QUESTIONS: u8 = 4;

/// Blocks are rounded up to this, so to read less is still to read one whole.
const SMALLEST_BLOCK: u64 = 512;

/// A tensor that an operator takes.
#[derive(Clone, Copy)]
pub struct Operand {
    /// Where its block begins, and how much of the block it shows.
    pub address: u64,
    pub bytes: u64,
    /// Names the tensor to the caller.
    pub handle: usize,
}

/// A block as the watch knows it.
#[derive(Clone, Copy, Default)]
struct Seen {
    origin: OriginId,
    birth: u64,
    size: u64,
    /// 0 until it is read.
    last_read: u64,
    /// What has been read of it since its origin last allocated.
    bytes_read: u64,
    is_weight: bool,
    questions: u8,
    /// The origin of the largest block that it was made from, and that block's size.
    source: (OriginId, u64),
    /// When the growing memory that it was computed from had last grown.
    fed_at: u64,
}

#[derive(Default)]
struct Watched {
    reads: Reads,
    /// Its last two watched allocations.
    births: [u64; 2],
    /// The allocation that began its latest step, and the count of weights read by its last allocation.
    step_began: u64,
    weights_read: u64,
    grew_at: u64,
    last_use: u64,
    /// The count of watched steps that had begun at its last use.
    steps_begun: u64,
    is_bounded: bool,
}

struct Suspect {
    /// At its last rise.
    standing: Standing,
    /// The most allocations between two of its rises.
    longest_pause: u64,
    has_risen_twice: bool,
}

#[derive(Default)]
pub struct Watch {
    /// By address. A newer block replaces an older one, so frees need no hook.
    blocks: FxHashMap<u64, Seen>,
    origins: FxHashMap<OriginId, Watched>,
    suspects: FxHashMap<OriginId, Suspect>,
    /// When it was switched on, if it is.
    since: Option<u64>,
    needed_at: u64,
    review_at: u64,
    /// The clock and the start of the step that is being watched, and how many such steps have begun and ended.
    step: Option<(usize, u64)>,
    steps: [u64; 2],
    weights_read: u64,
    /// The latest time at which a weight that has been read again was read before.
    reread_of: u64,
}

/// The operator that a thread is running.
#[derive(Default)]
pub struct Running {
    inputs: Vec<(Operand, Seen)>,
    /// The blocks that it has allocated.
    made: Vec<Seen>,
}

impl Watch {
    fn used(&mut self, origin: OriginId, now: u64) -> &mut Watched {
        let [begun, ended] = self.steps;
        let watched = self.origins.entry(origin).or_default();
        watched.reads.rest = watched.rest(now, ended);
        (watched.last_use, watched.steps_begun) = (now, begun);
        watched
    }

    fn born(&mut self, block: &Block, running: &mut Running) {
        let (weights_read, reread_of, since) = (self.weights_read, self.reread_of, self.since.unwrap_or(0));
        let inputs = || running.inputs.iter().take(MOST_SOURCES).map(|(_, seen)| seen);
        let fed_at = inputs().filter(|it| it.origin != block.origin).map(|it| it.fed_at).max().unwrap_or(0);
        let source =
            inputs().map(|it| (it.origin, it.size)).max_by_key(|&(_, size)| size).unwrap_or_default();
        let is_smaller_sibling = |(origin, size)| origin == block.origin && size < block.size;
        let is_copy =
            inputs().any(|it| is_smaller_sibling((it.origin, it.size)) || is_smaller_sibling(it.source));

        let watched = self.used(block.origin, block.birth);
        let reads = &mut watched.reads;
        let is_layer = weights_read > watched.weights_read && reread_of < watched.step_began;
        if watched.births[1] >= since && watched.births[1] != 0 {
            reads.births += 1;
            reads.layers += u64::from(is_layer);
            reads.fed_back += u64::from(fed_at > 0 && fed_at >= watched.step_began.min(watched.births[0]));
        }
        if !is_layer || watched.births[1] < since {
            watched.step_began = block.birth;
        }
        reads.copies += u64::from(is_copy);
        reads.most_reread = reads.most_reread.max(reads.blocks);
        reads.rereads += u64::from(reads.blocks > 0);
        (reads.blocks, reads.bytes, reads.span, reads.watched) = (0, 0, 0..0, block.birth..u64::MAX);
        (watched.births, watched.weights_read) = ([watched.births[1], block.birth], weights_read);

        let seen = Seen {
            origin: block.origin,
            birth: block.birth,
            size: block.size,
            source,
            fed_at,
            ..Seen::default()
        };
        running.made.extend((!running.inputs.is_empty()).then_some(seen));
        self.blocks.insert(block.address, seen);
    }

    /// Returns whether this is the block's first read since its origin last allocated.
    fn read(&mut self, operand: &Operand, now: u64) -> bool {
        let Some(seen) = self.blocks.get_mut(&operand.address) else { return false };
        let Some(Watched { reads, .. }) = self.origins.get_mut(&seen.origin) else { return false };
        let is_first = seen.last_read == 0 || seen.last_read < reads.watched.start;
        let before = if is_first { 0 } else { seen.bytes_read };
        seen.bytes_read = seen.size.min(before.saturating_add(operand.bytes.max(SMALLEST_BLOCK)));
        reads.blocks += u64::from(is_first);
        reads.bytes += seen.bytes_read - before;
        reads.span = if reads.span.end == 0 { now } else { reads.span.start }..now;
        seen.last_read = now;
        is_first && reads.blocks.is_power_of_two()
    }

    /// Whether more reads could still change a suspect's verdict.
    fn is_unexplained(&self, origin: OriginId, suspect: &Suspect, standing: Standing, now: u64) -> bool {
        let Some(watched) = self.origins.get(&origin) else { return false };
        let is_released = 2 * standing.blocks < suspect.standing.blocks;
        let is_used = standing.blocks >= 3 && 2 * watched.reads.blocks > standing.blocks;
        let has_levelled =
            standing.allocations - suspect.standing.allocations > 4 * suspect.longest_pause + 16;
        let is_at_rest = !suspect.has_risen_twice && now.saturating_sub(standing.last_birth) > PATIENCE;
        !(is_released || is_used || has_levelled || is_at_rest || watched.is_bounded)
    }
}

impl Watched {
    fn rest(&self, now: u64, steps_ended: u64) -> std::ops::Range<u64> {
        let longest = &self.reads.rest;
        let is_longer = now.saturating_sub(self.last_use) > longest.end.saturating_sub(longest.start);
        if is_longer && steps_ended > self.steps_begun { self.last_use..now } else { longest.clone() }
    }
}

impl Ledger {
    /// Switches the watch on if it is off. False if no framework can show its operators.
    fn watch(&self) -> bool {
        if self.is_watching.load(Relaxed) {
            return true;
        }
        if !(self.observers.watch_operators)(true) {
            return false;
        }
        let (blocks, now) = (self.live_blocks(), self.state().now());
        let mut catalog = self.catalog.lock();
        catalog.dispatched.is_watched = true;
        let mut watch = lock(&self.watch);
        let (known, steps_begun) = (std::mem::take(&mut watch.blocks), watch.steps[0]);
        for block in blocks {
            let kind = catalog.origin_of(block.origin).space.kind;
            if kind.is_on_heap() || kind.is_pages() && watch.blocks.contains_key(&block.address) {
                continue;
            }
            let new = Seen { origin: block.origin, birth: block.birth, size: block.size, ..Seen::default() };
            let seen = known.get(&block.address).filter(|seen| seen.birth == block.birth);
            watch.blocks.insert(block.address, seen.copied().unwrap_or(new));
            let watched = watch.origins.entry(block.origin).or_default();
            if block.birth > watched.last_use {
                (watched.last_use, watched.steps_begun) = (block.birth, steps_begun);
            }
        }
        (watch.since, watch.needed_at) = (Some(now), now);
        self.is_watching.store(true, Relaxed);
        true
    }

    /// An origin has grown. Returns whether it seems to grow with a model's layers, and not with its steps.
    pub(super) fn suspect(&self, origin: OriginId, standing: Standing, has_risen_twice: bool) -> bool {
        let described = self.catalog.lock().origin_of(origin);
        // Operators read the blocks inside pages, so pages are watched only if those blocks are not recorded.
        let kind = described.space.kind;
        let is_divided = kind == Kind::PoolPages || kind.is_pages() && self.has_tensors.load(Relaxed);
        if is_divided || described.backward.is_some() {
            return true;
        }
        let is_bounded = lock(&self.watch).origins.get(&origin).is_some_and(|watched| watched.is_bounded);
        if is_bounded || !self.watch() {
            return is_bounded;
        }
        let mut watch = lock(&self.watch);
        let pause = |old: &Suspect| {
            old.longest_pause.max(standing.allocations.saturating_sub(old.standing.allocations))
        };
        let longest_pause =
            watch.suspects.get(&origin).map_or(standing.allocations / standing.blocks.max(1), pause);
        watch.suspects.insert(origin, Suspect { standing, longest_pause, has_risen_twice });
        let watched = watch.origins.entry(origin).or_default();
        watched.grew_at = standing.last_birth;
        if watched.reads.watched.start < standing.last_birth {
            watched.reads = Reads {
                watched: standing.last_birth..u64::MAX,
                blocks: 0,
                bytes: 0,
                ..watched.reads.clone()
            };
        }
        2 * watched.reads.layers > watched.reads.births
    }

    /// A container with a bound holds these origins' blocks, which explains them.
    pub(super) fn note_bounded(&self, origins: impl Iterator<Item = OriginId>) {
        let mut watch = lock(&self.watch);
        origins.for_each(|origin| watch.origins.entry(origin).or_default().is_bounded = true);
    }

    /// A step has ended. The next one is watched if `is_chosen`, to learn what no step uses.
    pub(super) fn watch_step(&self, clock: usize, now: u64, is_chosen: bool) {
        if !(is_chosen && self.watch() || self.is_watching.load(Relaxed)) {
            return;
        }
        let mut watch = lock(&self.watch);
        if watch.step.take_if(|(own, _)| *own == clock).is_some() {
            watch.steps[1] = watch.steps[0];
            watch.review_at = 0;
        }
        if is_chosen {
            watch.step = Some((clock, now));
            watch.steps[0] += 1;
        }
    }

    fn review(&self, now: u64) {
        let mut state = self.state();
        let mut watch = lock(&self.watch);
        let mut suspects = std::mem::take(&mut watch.suspects);
        suspects
            .retain(|&origin, suspect| watch.is_unexplained(origin, suspect, state.standing(origin), now));
        watch.review_at = now + REVIEW_EVERY.max(4 * suspects.len() as u64);
        watch.suspects = suspects;
        if watch.step.take_if(|(_, began)| now.saturating_sub(*began) > LONGEST_STEP).is_some() {
            watch.steps[1] = watch.steps[0];
        }
        // Switching on lists every block, so that is not done again at once.
        let blocks = state.next_ticket as u64;
        if watch.blocks.len() as u64 > 4 * blocks + 4096 {
            let live: FxHashMap<_, _> = self.slots[..state.next_ticket]
                .iter()
                .filter_map(|slot| slot.block())
                .map(|block| (block.birth, block.address))
                .collect();
            watch.blocks.retain(|address, seen| live.get(&seen.birth) == Some(address));
        }
        if !watch.suspects.is_empty() {
            watch.needed_at = now;
        } else if watch.step.is_none() && now.saturating_sub(watch.needed_at) > blocks {
            watch.since = None;
            watch.origins.values_mut().for_each(|it| it.reads.watched.end = it.reads.watched.end.min(now));
            self.is_watching.store(false, Relaxed);
            (self.observers.watch_operators)(false);
            drop(watch);
            self.catalog.lock().dispatched.is_watched = false;
            self.journal_progress(&mut state);
        }
    }

    pub(super) fn add_reads(&self, all: &mut [Lives], now: u64) {
        let watch = lock(&self.watch);
        for lives in all {
            lives.reads = watch.origins.get(&lives.origin).map(|watched| Reads {
                rest: watched.rest(now, watch.steps[1]),
                last_use: watched.last_use,
                ..watched.reads.clone()
            });
        }
    }
}

impl Writer {
    #[cold]
    pub(super) fn born_in_sight(&mut self, block: &Block) {
        let kind = self.ledger.catalog.lock().origin_of(block.origin).space.kind;
        if !kind.is_on_heap() {
            lock(&self.ledger.watch).born(block, &mut self.running);
        }
    }

    /// This thread begins an operator. `is_weight` tells a model's parameters by their handles.
    pub fn operator_began(&mut self, inputs: &[Operand], mut is_weight: impl FnMut(usize) -> bool) {
        let now = self.latest_event();
        self.running.inputs.clear();
        self.running.made.clear();
        let watch = &mut *lock(&self.ledger.watch);
        for operand in inputs {
            let Some(seen) = watch.blocks.get_mut(&operand.address) else { continue };
            if !seen.is_weight && seen.questions < MOST_QUESTIONS && now >= seen.birth + LEAST_AGE_OF_WEIGHT {
                seen.questions += 1;
                seen.is_weight = is_weight(operand.handle);
            }
            let mut seen = *seen;
            let watched = watch.used(seen.origin, now);
            // The newest block is every step's own. To read an older one, or a copy of them all, is to read the pile.
            if seen.birth < watched.births[0] || watched.reads.copies > 0 {
                seen.fed_at = seen.fed_at.max(watched.grew_at);
            }
            if seen.is_weight {
                watch.weights_read += 1;
                watch.reread_of = watch.reread_of.max(seen.last_read);
            }
            self.running.inputs.push((*operand, seen));
        }
    }

    /// It has returned `outputs`. An input that shares its block with one of these was viewed or written, and not read.
    /// Returns the origins whose readers are worth noting.
    pub fn operator_ended(&mut self, outputs: &[Operand]) -> Vec<OriginId> {
        let is_output =
            |input: &Operand| outputs.iter().take(MOST_SOURCES).any(|it| it.address == input.address);
        let (now, Running { inputs, made }) = (self.latest_event(), &mut self.running);
        let mut watch = lock(&self.ledger.watch);
        let written = || inputs.iter().take(MOST_SOURCES).filter(|(it, _)| is_output(it));
        let mut noted = Vec::new();
        for (operand, seen) in inputs.iter().filter(|(operand, _)| !is_output(operand)) {
            let replaces =
                |new: &Seen| new.origin == seen.origin && new.birth > seen.birth && new.size >= seen.size;
            let is_copied_on = written().any(|(_, new)| replaces(new) && new.size > seen.size);
            if let Some(watched) = watch.origins.get_mut(&seen.origin) {
                watched.reads.copies += u64::from(is_copied_on);
            }
            // To copy a block into its successor is no use of it.
            let is_moved = is_copied_on || made.iter().take(MOST_SOURCES).any(replaces);
            noted.extend((!is_moved && watch.read(operand, now)).then_some(seen.origin));
        }
        noted.retain(|origin| watch.suspects.contains_key(origin));
        inputs.clear();
        let is_due = now >= watch.review_at && watch.since.is_some();
        drop(watch);
        if is_due {
            self.ledger.review(now);
        }
        noted
    }

    pub(crate) fn note_reader(&mut self, origins: &[OriginId], reader: ChainId) {
        let mut watch = lock(&self.ledger.watch);
        origins.iter().for_each(|&origin| watch.origins.entry(origin).or_default().reads.reader = reader);
    }

    fn latest_event(&self) -> u64 {
        self.shard.time.load(Relaxed).max(self.ledger.clock.0.load(Relaxed)).max(1)
    }
}
