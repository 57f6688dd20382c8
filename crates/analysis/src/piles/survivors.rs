//! Piles from the lives of blocks.
//!
//! A survivor is a block that has outlived every block of its origin that was freed. Working sets, bounded queues and
//! lists that each epoch empties leave none. Survivors that keep being born are a pile.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use vramtrace_capture::{AttachMode, Capture, ChainId, Climb, Cohort, Ending, Lives, OriginId, Reads, total};

use super::{Form, MIN_RISES, Pile, is_judged_alone};
use crate::history::History;
use crate::libraries::Libraries;
use crate::loops::{LoopId, Loops};
use crate::stacks::{Amount, Stacks};

/// Each origin's long-lived blocks, whether they are still live or were freed last.
pub struct Lifetimes<'a> {
    capture: &'a Capture,
    /// In order of birth.
    cohorts: FxHashMap<OriginId, Vec<Cohort>>,
    /// When the outermost loop around each origin ended.
    loop_ends: FxHashMap<OriginId, u64>,
}

impl<'a> Lifetimes<'a> {
    pub fn new(capture: &'a Capture, loops: &Loops) -> Self {
        let mut cohorts = FxHashMap::<OriginId, Vec<Cohort>>::default();
        for block in capture.blocks.iter().filter(|it| !capture.origin(it.origin).space.kind.is_on_heap()) {
            let (birth, bytes) = (block.birth, block.size);
            let cohort = Cohort { first_birth: birth, last_birth: birth, death: u64::MAX, blocks: 1, bytes };
            cohorts.entry(block.origin).or_default().push(cohort);
        }
        for lives in capture.lives.iter().flatten() {
            cohorts.entry(lives.origin).or_default().extend(&lives.freed);
        }
        cohorts.values_mut().for_each(|all| all.sort_unstable_by_key(|cohort| cohort.first_birth));
        let loop_end = |&origin: &OriginId| Some((origin, loops[loops.around(origin).last()?].span.end));
        Self { capture, loop_ends: cohorts.keys().filter_map(loop_end).collect(), cohorts }
    }

    fn cohorts(&self, origin: OriginId) -> &[Cohort] {
        self.cohorts.get(&origin).map_or(&[], Vec::as_slice)
    }

    /// What an origin's long-lived blocks came to at an event.
    pub fn level_at(&self, origin: OriginId, event: u64) -> Amount {
        amount_of(self.cohorts(origin).iter().filter(|it| it.last_birth <= event && event < it.death))
    }

    fn last_birth(&self, origins: &[OriginId]) -> u64 {
        origins.iter().map(|origin| self.capture.usage[origin.0 as usize].last).max().unwrap_or(0)
    }

    fn survivors(&self, origin: OriginId, now: u64) -> Vec<Cohort> {
        // What is freed after the last birth is teardown, unless the loop goes on and keeps most of the others.
        let (all, loop_end) =
            (self.cohorts(origin), self.loop_ends.get(&origin).map_or(now, |&end| end.max(now)));
        let live_at = |event| amount_of(all.iter().filter(|it| it.death >= event)).blocks;
        let teardown =
            if live_at(loop_end) >= live_at(now) / 2 && live_at(loop_end) > 0 { loop_end } else { now };
        let (freed, mut kept): (Vec<Cohort>, Vec<Cohort>) = all.iter().partition(|it| it.death < teardown);
        let longest = freed.iter().map(|it| it.death - it.first_birth);
        let old_age =
            Lives::old_age(longest.fold(self.capture.lives_of(origin).map_or(0, |it| it.longest), u64::max));
        // The last allocation may have been a temporary. If older blocks are still live, its end was no teardown.
        if kept.first().is_some_and(|oldest| oldest.death == u64::MAX) {
            kept.retain(|it| it.death == u64::MAX || it.death - it.first_birth > old_age);
        }
        let old = kept.partition_point(|it| now.saturating_sub(it.first_birth) >= old_age);
        // The youngest have had no time to outlive anything. They are counted if the old are most, and they keep pace.
        let blocks = amount_of(&kept[..old]).blocks;
        let mut end = old;
        if blocks >= 2 && blocks > amount_of(&kept[old..]).blocks {
            let gap = (kept[old - 1].last_birth - kept[0].first_birth) / (blocks - 1);
            let keeps_pace = |end: usize| {
                let ahead = amount_of(&kept[old..=end]).blocks.saturating_mul(gap);
                4 * kept[end].last_birth.saturating_sub(kept[old - 1].last_birth) >= ahead.saturating_mul(3)
            };
            let pause_before = |at: usize| kept[at].first_birth.saturating_sub(kept[at - 1].last_birth);
            let longest_pause = (1..old).map(pause_before).fold(gap, u64::max);
            let overdue = (old..kept.len()).find(|&at| pause_before(at) / 2 > longest_pause);
            end = (old..overdue.unwrap_or(kept.len()))
                .rfind(|&end| keeps_pace(end))
                .map_or(old, |last| last + 1);
        }
        kept.truncate(end);
        kept
    }

    /// The survivors of some origins together, if they have any.
    pub fn pile(&self, origins: &[OriginId]) -> Option<Pile<'a>> {
        let (mut pile, now) = (Pile::default(), self.last_birth(origins));
        for &origin in origins {
            let mut own = self.survivors(origin, now);
            let amount = amount_of(&own);
            // A snapshot's trace may begin mid-run. What was there by then is in the pile, but does not show its pace.
            let usage = self.capture.usage[origin.0 as usize];
            if self.capture.process.way == AttachMode::Snapshot {
                own.retain(|it| usage.allocations > 0 && it.first_birth >= usage.first);
            }
            pile.rises += self
                .capture
                .lives_of(origin)
                .map_or(amount.blocks, |it| it.highs.rises)
                .min(amount_of(&own).blocks);
            pile.parts.extend((amount.blocks > 0).then_some((origin, amount)));
            pile.added.extend(own);
        }
        pile.parts.sort_by_key(|&(_, amount)| Reverse(amount.bytes));
        pile.added.sort_unstable_by_key(|cohort| cohort.first_birth);
        let between =
            pile.added.windows(2).map(|pair| pair[1].first_birth.saturating_sub(pair[0].last_birth));
        let within = pile.added.iter().map(|it| (it.last_birth - it.first_birth) / (it.blocks - 1).max(1));
        pile.pause = between.chain(within).max()?;
        pile.tail = now.saturating_sub(pile.events().end);
        pile.reads = self.reads(pile.origin());
        Some(pile)
    }

    fn reads(&self, origin: OriginId) -> Option<&'a Reads> {
        self.capture.lives_of(origin)?.reads.as_ref()
    }

    /// Whether an origin kept rising for longer than its blocks live, and never let go of half of them.
    fn never_runs_low(&self, origin: OriginId) -> bool {
        self.capture.lives_of(origin).is_some_and(|Lives { backlog, longest, .. }| {
            backlog.rises >= MIN_RISES && backlog.last.event > backlog.first.event + longest
        })
    }

    /// What grew in an origin that has no pile of survivors.
    fn other_pile(&self, origin: OriginId) -> Option<Pile<'a>> {
        let lives = self.capture.lives_of(origin)?;
        let now = lives.stale_after.unwrap_or_else(|| self.last_birth(&[origin]));
        let climbed = |form, climb| {
            let mut pile = Pile::of_climb(form, origin, &climb, now);
            pile.added[0].death = self.cohorts(origin).iter().map(|it| it.death).max().unwrap_or(now);
            pile
        };
        // Blocks of one size can differ by what the allocator leaves unsplit.
        let is_never_copied = lives.reads.as_ref().is_some_and(|it| it.births > 0 && it.copies == 0);
        let pile = if lives.swelling.rises + 1 >= MIN_RISES
            && !is_never_copied
            && lives.swelling.last.blocks >= lives.highs.last.blocks / 2
        {
            // A copy that still fits in what the allocator left unsplit is an addition, though its block is no larger.
            let allocations = self.capture.usage[origin.0 as usize].allocations;
            let copies = lives.reads.as_ref().map_or(0, |it| it.copies).min(allocations.saturating_sub(1));
            let additions = Climb { rises: lives.swelling.rises.max(copies), ..lives.swelling };
            Pile { rises: lives.swelling.rises + 1, ..climbed(Form::Copies, additions) }
        } else {
            let all = lives.released.filter(|all| all.blocks >= MIN_RISES);
            // A queue that is filled faster than it is emptied has no survivors, but never runs low.
            let is_backlog = self.never_runs_low(origin)
                && all.is_none_or(|all| 2 * all.blocks < lives.backlog.last.blocks);
            if is_backlog {
                climbed(Form::Blocks, lives.backlog)
            } else {
                let (all, rises) = (all?, lives.highs.rises);
                let parts = vec![(origin, amount_of(&[all]))];
                Pile { form: Form::Released, parts, added: vec![all], rises, ..Pile::default() }
            }
        };
        Some(Pile { reads: self.reads(origin), unknown_after: lives.stale_after, ..pile })
    }
}

fn amount_of<'a>(cohorts: impl IntoIterator<Item = &'a Cohort> + Clone) -> Amount {
    Amount {
        bytes: total(cohorts.clone().into_iter().map(|it| it.bytes)),
        blocks: total(cohorts.into_iter().map(|it| it.blocks)),
    }
}

/// Whether a pile that kept rising was watched to the end, and most of it was never read.
fn is_seen_unread(pile: &Pile) -> bool {
    let is_unread = |reads: &Reads| 2 * reads.most_reread.max(reads.blocks) < pile.amount().blocks;
    pile.rises >= MIN_RISES
        && pile.reads.is_some_and(|it| it.watched.end >= pile.death() && it.births > 0 && is_unread(it))
}

/// Measures by the levels between steps what the lives of its blocks do not show.
fn between_steps<'a>(lifetimes: &Lifetimes, loops: &Loops, pile: Pile<'a>) -> Pile<'a> {
    let capture = lifetimes.capture;
    let sampled = |unit: LoopId, form| {
        let history = History::until(loops[unit].samples(), loops[unit].span.end);
        super::levels::pile(capture, &loops[unit], &history, &[pile.origin()]).filter(|it| it.form == form)
    };
    match pile.form {
        // In native code a graph may keep an old copy for the rest of its step.
        Form::Copies if capture.origin(pile.origin()).python == ChainId::NONE => {
            match sampled(loops.unit(pile.origin(), &pile.events()), Form::Copies) {
                Some(Pile { parts, mut added, .. }) => {
                    // The first copy also has all that it was copied from, which another line made.
                    if let [first, second, ..] = &mut added[..] {
                        first.bytes =
                            first.bytes.min((second.bytes / second.blocks).saturating_mul(first.blocks));
                    }
                    Pile { parts, added, ..pile }
                }
                None => pile,
            }
        }
        // Each step may replace all the blocks, and still leave more than the last one did. An episode that
        // only runs longer than the last is different: it uses its blocks, and frees them before the next one begins.
        Form::Released if lifetimes.never_runs_low(pile.origin()) || is_seen_unread(&pile) => {
            let steps = loops.around(pile.origin()).filter(|&id| loops.is_long(id)).last();
            let life = pile.death().saturating_sub(pile.events().start);
            let replaces = |&id: &LoopId| life / 2 <= loops[id].width() / loops[id].passes;
            match steps.filter(replaces).and_then(|id| sampled(id, Form::Blocks)) {
                Some(left) => Pile { reads: pile.reads, ..left },
                None => pile,
            }
        }
        _ => pile,
    }
}

pub fn piles<'a>(
    capture: &'a Capture,
    lifetimes: &Lifetimes<'a>,
    stacks: &Stacks,
    libraries: &Libraries,
    loops: &Loops,
) -> Vec<Pile<'a>> {
    let mut twins = FxHashMap::<_, Vec<OriginId>>::default();
    for &origin in lifetimes.cohorts.keys().filter(|&&id| is_judged_alone(capture.origin(id).space.kind)) {
        twins.entry(stacks.as_the_program_sees(origin)).or_default().push(origin);
    }
    let mut twins: Vec<_> = twins.into_values().collect();
    twins.iter_mut().for_each(|origins| origins.sort_unstable());
    twins.sort_unstable();

    let (mut piles, mut by_line) = (Vec::new(), BTreeMap::<_, Vec<OriginId>>::new());
    for origins in twins {
        match lifetimes.pile(&origins) {
            Some(pile) if pile.amount().blocks >= MIN_RISES => {
                // A process that is killed as it tears down has freed survivors with no record, as Jupyter's kernels do.
                if capture.process.ending == Ending::Cut {
                    let is_more = |whole: &Pile| {
                        whole.form == Form::Blocks && whole.amount().blocks > 2 * pile.amount().blocks
                    };
                    piles.extend(lifetimes.other_pile(pile.origin()).filter(is_more));
                }
                piles.push(pile);
            }
            few => {
                let others = origins.iter().filter_map(|&origin| lifetimes.other_pile(origin));
                piles.extend(others.map(|pile| between_steps(lifetimes, loops, pile)));
                let Some(few) = few else { continue };
                let (id, origin) = (few.origin(), capture.origin(few.origin()));
                let innermost = capture.frames_of(origin.python).next().and_then(|frame| frame.calls.first());
                let line = (stacks.key(id), innermost.map(|call| (&call.file, call.line)));
                by_line
                    .entry((line, origin.space, libraries.of(id).map(|it| it.name)))
                    .or_default()
                    .extend(origins);
                piles.extend((few.amount().blocks + 1 == MIN_RISES).then_some(few));
            }
        }
    }
    // One line may be reached by many stacks, as in a recursion, of which none keeps enough to be a pile alone.
    for origins in by_line.into_values().filter(|origins| origins.len() > 1) {
        let Some(pile) = lifetimes.pile(&origins) else { continue };
        let unit = loops.unit(pile.origin(), &pile.events());
        let passes = if unit == loops.run { 0 } else { pile.pace(&loops[unit]).rises };
        let levels = crate::recursion::depth(capture, pile.parts.iter().map(|&(origin, _)| origin));
        let rises = passes.max(levels).min(pile.rises);
        piles.extend((rises >= MIN_RISES).then_some(Pile { rises, reads: None, ..pile }));
    }
    piles
}
