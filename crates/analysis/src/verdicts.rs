//! Says which piles are leaks, and which were gathered on purpose. `docs/verdicts.md` has the rules as a table.

use std::collections::BTreeMap;
use std::ops::Range;

use vramtrace_capture::{
    AttachMode, Capture, ChainId, Ending, Holding, Incident, OriginId, Reads, Role, Step, total,
};

use super::Verdict;
use super::holders::Holders;
use super::libraries;
use super::loops::{Loop, LoopId, Loops, MIN_STEPS};
use super::piles::{Form, MIN_RISES, Pace, Pile};
use super::stacks::Amount;

/// A native program that runs this long after it has filled some buffers was setting up.
const LONG_AFTERWARDS_MILLIS: u64 = 5_000;

/// The evidence for a verdict on a pile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    NeverRead,
    /// Only a small part of it was read afterwards.
    PartlyRead,
    /// It was read as it grew, and no more once it had stopped.
    ReadAsItGrew,
    /// Its tensors have autograd graphs, which backward never used.
    UnusedGraphs,
    /// Its container's bound is more than the device holds.
    BoundTooHigh,
    AssumedUnread,
    /// It was read once it had stopped growing, from these Python frames.
    Used(ChainId),
    /// Its container has a bound.
    Bounded,
    /// Each addition was computed from the rest, as when a text is generated.
    FedBack,
    Released,
    AssumedUsed,
    /// It was made with no model, before the loop that does the work.
    AssumedInput,
}

impl Reason {
    pub fn verdict(self) -> Verdict {
        match self {
            Self::Used(_)
            | Self::Bounded
            | Self::FedBack
            | Self::Released
            | Self::AssumedUsed
            | Self::AssumedInput => Verdict::Gathered,
            _ => Verdict::Leak,
        }
    }
}

/// One origin's part in a pile that has a verdict.
#[derive(Clone, Copy, Debug)]
pub struct Growing {
    pub reason: Reason,
    pub amount: Amount,
    /// The loop that it is measured by, and this origin's share of the growth.
    pub unit: LoopId,
    pub pace: Pace,
    /// It is not more blocks, but blocks that are replaced by ever larger ones.
    pub by_copying: bool,
    /// The events of its last addition, and of its release.
    pub full_at: u64,
    pub released_at: u64,
}

impl Growing {
    pub fn is_leak(&self) -> bool {
        self.reason.verdict() == Verdict::Leak
    }
}

pub struct Judge<'a, 'b> {
    pub capture: &'a Capture,
    pub loops: &'b Loops<'a>,
    pub holders: &'b Holders<'a>,
}

#[derive(Default)]
pub struct Verdicts {
    pub growing: BTreeMap<OriginId, Growing>,
    /// What would be a leak, had it risen once more, or were it known to be made by joining.
    pub doubtful: BTreeMap<OriginId, Growing>,
}

impl Judge<'_, '_> {
    pub fn all(&self, piles: &[Pile]) -> Verdicts {
        let mut verdicts = Verdicts::default();
        for pile in piles {
            let rises = self.rises(pile);
            let is_sure = rises >= MIN_RISES && (pile.form != Form::Copies || self.is_copied(pile).is_some());
            let table = if is_sure { &mut verdicts.growing } else { &mut verdicts.doubtful };
            let is_worth_a_doubt =
                |it: &Growing| it.is_leak() && (rises >= MIN_RISES || self.may_go_on(pile, it));
            let parts = if rises + 1 >= MIN_RISES { self.judge(pile) } else { Vec::new() };
            for (origin, growing) in parts.into_iter().filter(|(_, it)| is_sure || is_worth_a_doubt(it)) {
                let known = table.entry(origin).or_insert(growing);
                *known = if growing.amount.bytes > known.amount.bytes { growing } else { *known };
            }
        }
        verdicts.doubtful.retain(|origin, _| !verdicts.growing.contains_key(origin));
        verdicts
    }

    /// How often a pile grew with the program's work, and not with a model's layers or a list of its parameters.
    pub fn rises(&self, pile: &Pile) -> u64 {
        let (origin, blocks) =
            (self.capture.origin(pile.origin()), total(pile.added.iter().map(|it| it.blocks)));
        let around = || self.loops.around(pile.origin()).map(|id| &self.loops[id]);
        let size = |at: usize| pile.added[at].bytes / pile.added[at].blocks.max(1);
        // A loop that frees nothing is a step only if it is the user's, and makes the same thing each time.
        let repeats = around().next().is_some_and(|it| it.is_users)
            && (1..pile.added.len()).all(|at| size(at) == size(0));
        let rises = if repeats && pile.form == Form::Blocks { pile.rises.max(blocks) } else { pile.rises };
        let outside_models = || match around().find(|it| !it.is_in_model) {
            Some(outer) => pile.pace(outer).rises,
            None if origin.python == ChainId::NONE && origin.backward.is_none() && !self.is_python() => rises,
            None => self.loops.main.map_or(1, |main| pile.pace(&self.loops[main]).rises),
        };
        match pile.reads.filter(|reads| reads.births > 0 && origin.backward.is_none()) {
            Some(reads) if pile.form != Form::Copies && reads.layers > 0 => {
                let steps = (rises as f64 * (reads.births - reads.layers.min(reads.births)) as f64
                    / reads.births as f64) as u64;
                (steps + 1).min(rises).max(outside_models().min(rises))
            }
            Some(_) => rises,
            // Which weights were read is not known, so a loop inside a model is taken to be over its layers.
            None if origin.python == ChainId::NONE || origin.backward.is_some() => {
                rises.min(outside_models())
            }
            None if around().any(|it| it.is_in_model)
                || super::standing::is_in_model(self.capture, origin) && around().next().is_none() =>
            {
                rises.min(outside_models())
            }
            None => rises,
        }
    }

    /// Each origin's part in a pile, or nothing if the pile is no news.
    pub fn judge(&self, pile: &Pile) -> Vec<(OriginId, Growing)> {
        let unit = self.loops.unit(pile.origin(), &pile.events());
        let pace = pile.pace(&self.loops[unit]);
        let Some(reason) = self.reason(pile, unit, &pace) else { return Vec::new() };
        let (by_copying, full_at, released_at) = (pile.form == Form::Copies, pile.events().end, pile.death());
        let part = |&(origin, amount): &(OriginId, Amount)| {
            let share = amount.bytes as f64 / pile.amount().bytes.max(1) as f64;
            let pace = Pace { bytes_per_pass: pace.bytes_per_pass * share, ..pace };
            (origin, Growing { reason, amount, unit, pace, by_copying, full_at, released_at })
        };
        pile.parts.iter().map(part).collect()
    }

    fn reason(&self, pile: &Pile, unit: LoopId, pace: &Pace) -> Option<Reason> {
        let holding = self.holders.fullest(pile.origin());
        let reason = self.evidence(pile, unit, pace, holding)?;
        // A model is built a part at a time. It leaks only if it gains parts as it runs, and stops using the old ones.
        let runs = self.loops[unit].trains || self.loops[unit].calls_model;
        let sheds_parts =
            runs && !self.loops[unit].is_in_model && pace.rises >= MIN_RISES && reason == Reason::NeverRead;
        // Weights that are replaced by larger ones are one model's too, wherever the program keeps them.
        let is_resized = |it: &Holding| pile.form == Form::Copies && it.role == Some(Role::Parameter);
        (sheds_parts || !holding.is_some_and(|it| is_one_models(it) || is_resized(it))).then_some(reason)
    }

    fn evidence(&self, pile: &Pile, unit: LoopId, pace: &Pace, holding: Option<&Holding>) -> Option<Reason> {
        if pile.form == Form::Released {
            return self.released(pile, holding?);
        }
        // A handful of results that were soon dropped, in a loop that runs no model, are a function's temporaries.
        let own = &self.loops[unit];
        let is_dropped = pile.death() < self.loops[self.loops.run].span.end;
        if is_dropped && own.passes < MIN_STEPS && (own.is_in_model || !own.calls_model && !own.trains) {
            return None;
        }
        let reads = pile.reads.filter(|reads| self.was_watched(pile, reads));
        if self.has_levelled_off(pile, unit, pace) && !self.filled_the_device(pile)
            || pile.form == Form::Copies && self.is_copied(pile) == Some(false)
            || pile.form == Form::Blocks && holding.is_some_and(|it| self.holders.only_replaces(it))
        {
            return None;
        }
        if let Some(full) = holding.and_then(|holding| holding.bytes_when_full) {
            let device = self.capture.origin(pile.origin()).space;
            let room =
                self.capture.devices.iter().find(|it| it.index == device.device && !device.kind.is_host());
            let fits = room.and_then(|it| it.total_bytes).is_none_or(|room| full <= room);
            return Some(if fits { Reason::Bounded } else { Reason::BoundTooHigh });
        }
        match reads {
            Some(reads) => self.by_reads(pile, &self.loops[unit], pace, reads, holding),
            None => self.assumed(pile, &self.loops[unit]),
        }
    }

    fn by_reads(
        &self,
        pile: &Pile,
        unit: &Loop,
        pace: &Pace,
        reads: &Reads,
        holding: Option<&Holding>,
    ) -> Option<Reason> {
        let amount = pile.parts[0].1;
        let goes_on = reads.span.end.saturating_sub(reads.span.start) / 2 > pile.pause.max(pile.tail);
        let is_read = 2 * reads.blocks > amount.blocks || goes_on && reads.blocks >= MIN_RISES;
        let is_whole = 3.0 * reads.bytes as f64
            >= amount.bytes as f64 * (reads.blocks as f64 / amount.blocks as f64).min(1.0);
        let was_read_before = match pile.form {
            Form::Copies => reads.rereads >= 2,
            // Each pass reads what it has added itself, which is not to read the pile.
            _ => {
                reads.most_reread > 2 * amount.blocks.div_ceil(pace.rises.max(MIN_RISES))
                    && 3 * reads.most_reread >= reads.blocks
            }
        };
        // Where the text is given and not generated, only the layers after the first are fed by the cache.
        if was_read_before && 3 * reads.fed_back > reads.births && !unit.trains {
            return Some(Reason::FedBack);
        }
        if !is_read || self.is_teardown(reads.reader) {
            let is_buffer = pile.rises < MIN_RISES && reads.last_use > pile.events().end + pile.pause;
            return (!is_buffer).then_some(if was_read_before {
                Reason::ReadAsItGrew
            } else {
                Reason::NeverRead
            });
        }
        Some(if was_read_before && !goes_on {
            Reason::ReadAsItGrew
        } else if !is_whole {
            Reason::PartlyRead
        } else if holding.is_some_and(|it| it.has_graph) && self.last_backward() <= reads.span.start {
            Reason::UnusedGraphs
        } else {
            Reason::Used(reads.reader)
        })
    }

    /// Reads cannot be seen in snapshots, in native code or on the heap.
    fn assumed(&self, pile: &Pile, unit: &Loop) -> Option<Reason> {
        let (end, last_allocation) = (pile.events().end, self.loops[self.loops.run].span.end);
        let is_followed = self.loops.begin_after(end) || self.ran_long_after(unit);
        if is_followed && pile.rises < MIN_RISES {
            // A native program frees its own buffers, so any that it does not are `unfreed`.
            return self.is_python().then_some(Reason::AssumedInput);
        }
        let feeds_a_model = |id| self.loops[id].calls_model && self.loops[id].span.start > end;
        if !unit.calls_model && !unit.trains && self.loops.outermost().any(feeds_a_model) {
            return Some(Reason::AssumedInput);
        }
        let is_short = self.loops.main.is_some_and(|main| unit.width() < self.loops[main].width() / 3);
        // A snapshot has no teardown, so what is gone from it was released.
        let is_released = is_short && pile.death() < last_allocation
            || self.capture.process.way == AttachMode::Snapshot && pile.death() != u64::MAX;
        let is_graph =
            self.holders.fullest(pile.origin()).is_some_and(|it| it.role == Some(Role::Activation));
        Some(if is_released && !is_graph { Reason::AssumedUsed } else { Reason::AssumedUnread })
    }

    /// What is dropped after each evaluation is no leak, unless it is graphs: they grow with the data, for nothing.
    fn released(&self, pile: &Pile, holding: &Holding) -> Option<Reason> {
        let own = self.loops.around(pile.origin()).map(|id| &self.loops[id]).find(|it| !it.is_in_model)?;
        if pile.pace(own).rises < MIN_RISES || holding.blocks < 2 || holding.is_garbage() {
            return None;
        }
        match holding.role {
            Some(Role::Activation) => {
                (!own.trains && self.last_backward() > 0).then_some(Reason::UnusedGraphs)
            }
            None if holding.holder.as_ref()?.all_steps().any(Step::is_entry) => Some(Reason::Released),
            _ => None,
        }
    }

    fn has_levelled_off(&self, pile: &Pile, unit: LoopId, pace: &Pace) -> bool {
        let (events, own) = (pile.events(), &self.loops[unit]);
        let is_own = self.loops.around(pile.origin()).any(|id| id == unit);
        let (passes, end) = match pile.unknown_after.filter(|&event| event < own.span.end) {
            Some(event) => (own.pass_at(event) + 1, event),
            None => (own.passes, own.span.end),
        };
        let passes_since = passes.saturating_sub(pace.last + 1);
        // Of copies only the longest pause is known, in events. Rounded sizes can make it many passes long.
        let is_overdue = pile.form != Form::Copies || end.saturating_sub(events.end) / 2 > pile.pause;
        if pile.tail / 2 > pile.pause || is_own && is_overdue && passes_since > 2 * pace.pause.max(1) {
            return true;
        }
        // A cache of random keys slows down long before it stops. Its entries are read again, which a leak's are not.
        let end = if is_own { end } else { events.end };
        let at = |thirds: u64| pile.bytes_by(events.start + end.saturating_sub(events.start) * thirds / 3);
        let (early, middle, late) = (at(1), at(2) - at(1), at(3) - at(2));
        let is_sporadic = pace.rises < passes.saturating_sub(pace.first);
        // Counts of chance events vary by their square root.
        let each = (early + middle + late) / pace.rises.max(1) as f64;
        let is_more_than_chance = early - late > 2.0 * ((early + late) * each).sqrt();
        match pile.reads {
            Some(reads) => {
                is_sporadic
                    && reads.most_reread.max(reads.blocks)
                        > pile.parts[0].1.blocks.div_ceil(pace.rises.max(1))
                    && is_more_than_chance
                    && late <= early / 2.0
                    && late <= middle.max(early / 3.0)
            }
            None => is_sporadic && late <= early / 3.0 && late < 0.75 * middle,
        }
    }

    /// Whether a pile with one rise too few had every chance to rise again, and only the end of its loop stopped it.
    fn may_go_on(&self, pile: &Pile, growing: &Growing) -> bool {
        let own = &self.loops[growing.unit];
        let own = self
            .loops
            .around(pile.origin())
            .map(|id| &self.loops[id])
            .filter(|it| !it.is_in_model)
            .last()
            .unwrap_or(own);
        let pace = pile.pace(own);
        pile.form == Form::Blocks
            && pace.rises == MIN_RISES - 1
            && own.passes - pace.last <= pace.pause
            && pile.tail <= pile.pause / 2
            && pile.death() > self.loops[self.loops.run].span.end
            && pile.rises + 1 >= MIN_RISES
    }

    /// Growth that stops only because nothing is left has not levelled off.
    fn filled_the_device(&self, pile: &Pile) -> bool {
        let near = pile.events().end..pile.events().end.saturating_add(pile.pause.saturating_mul(3));
        self.capture
            .incidents
            .iter()
            .any(|it| matches!(it, Incident::OutOfMemory(it) if near.contains(&it.moment.event)))
    }

    /// Whether each larger block is made from the one before. Batches that are sorted by length are not.
    /// `None` if neither the reads nor the operator could be seen.
    fn is_copied(&self, pile: &Pile) -> Option<bool> {
        match pile.reads.filter(|reads| reads.births > 0) {
            Some(reads) => Some(reads.copies > 0 && 4 * reads.copies >= reads.births.min(pile.rises)),
            None if self.is_python() => libraries::joins(self.capture, pile.origin()),
            None => Some(true),
        }
    }

    /// Whether every read since the pile's last addition was seen.
    fn was_watched(&self, pile: &Pile, reads: &Reads) -> bool {
        let Range { start, end } = reads.watched;
        let until = pile.death().min(self.loops[self.loops.run].span.end);
        let is_used = 2 * reads.blocks > pile.parts[0].1.blocks;
        let lives = self.capture.lives_of(pile.origin());
        let last_birth = self.capture.usage[pile.origin().0 as usize].last;
        start >= lives.and_then(|it| it.stale_after).unwrap_or(last_birth)
            && (end >= until || is_used)
            && reads.last_use > 0
    }

    /// Moving a whole module to the CPU reads all that it holds, but is no use of it.
    fn is_teardown(&self, reader: ChainId) -> bool {
        self.capture.frames_of(reader).flat_map(|frame| &frame.calls).any(|call| {
            let is_users = |file| super::is_users_file(file, &self.capture.process.user_packages);
            libraries::frames::TEARDOWN.contains(&call.function.as_str())
                && !call.file.as_deref().is_none_or(is_users)
        })
    }

    fn last_backward(&self) -> u64 {
        let all = self.capture.origins.iter().zip(&self.capture.usage);
        all.filter(|(origin, _)| origin.backward.is_some()).map(|(_, usage)| usage.last).max().unwrap_or(0)
    }

    /// A native program may compute for long without allocating, and then free its buffers.
    fn ran_long_after(&self, unit: &Loop) -> bool {
        let (capture, ended) = (self.capture, unit.samples().last().map_or(0, |sample| sample.millis));
        capture.process.ending == Ending::Exited
            && capture.process.millis.saturating_sub(ended)
                > LONG_AFTERWARDS_MILLIS.max(ended.saturating_mul(10))
            && capture.blocks.iter().all(|block| capture.origin(block.origin).space.kind.is_pages())
            && !self.is_python()
    }

    fn is_python(&self) -> bool {
        super::context::is_python(self.capture)
    }
}

/// Whether blocks are the parameters, gradients, buffers or optimizer state of a single model.
fn is_one_models(holding: &Holding) -> bool {
    let Some(path) =
        holding.holder.as_ref().filter(|_| holding.role.is_some_and(|role| role != Role::Activation))
    else {
        return false;
    };
    let is_own =
        |step: &&Step| matches!(step, Step::Parameters | Step::Buffers) || step.is_attribute("state");
    // A linked list has as many models as a list does.
    let is_linked =
        path.steps.iter().take_while(|step| !is_own(step)).any(|step| matches!(step, Step::Repeat(_)));
    path.steps.iter().any(|step| is_own(&step))
        && !is_linked
        && holding.models < MIN_RISES
        && !path.all_steps().take_while(|step| !is_own(step)).any(Step::is_entry)
}
