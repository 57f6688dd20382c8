//! Finds the piles: memory that kept being added to. `verdicts` then says which of them are leaks.
//!
//! `survivors` finds them from the lives of blocks. Where those are not known, `levels` goes by samples.

pub mod levels;
mod survivors;

use std::ops::Range;

use vramtrace_capture::{Capture, Climb, Cohort, OriginId, Reads, total};

use super::libraries::Libraries;
use super::loops::{Loop, Loops};
use super::stacks::{Amount, Stacks};
pub use survivors::Lifetimes;

/// Fewer rises than this cannot be told from warm-up.
pub const MIN_RISES: u64 = 4;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Form {
    /// Ever more blocks.
    #[default]
    Blocks,
    /// Blocks that are replaced by ever larger ones.
    Copies,
    /// Blocks that were all freed before their origin allocated again, as a list that each epoch empties.
    Released,
}

#[derive(Clone, Debug, Default)]
pub struct Pile<'a> {
    pub form: Form,
    /// What each origin has in it, the largest first. Never empty.
    pub parts: Vec<(OriginId, Amount)>,
    /// What was added, in order. Never empty.
    pub added: Vec<Cohort>,
    /// How often it grew. What was added with nothing freed in between counts once.
    pub rises: u64,
    /// The most events between two additions.
    pub pause: u64,
    /// How long its origins went on allocating without adding to it, in events.
    pub tail: u64,
    pub reads: Option<&'a Reads>,
    /// The event after which it is not known to have grown or not, because its lives are stale.
    pub unknown_after: Option<u64>,
}

impl<'a> Pile<'a> {
    /// A pile of which only the first and the last level are known.
    fn of_climb(form: Form, origin: OriginId, climb: &Climb, last_birth: u64) -> Self {
        let (first, last, rises) = (climb.first, climb.last, climb.rises.max(2));
        let gain = last.bytes.saturating_sub(first.bytes);
        let bytes = gain + gain / (rises - 1);
        Self {
            form,
            parts: vec![(origin, Amount { bytes: last.bytes, blocks: last.blocks })],
            added: vec![Cohort {
                first_birth: first.event,
                last_birth: last.event,
                death: u64::MAX,
                blocks: rises,
                bytes,
            }],
            rises,
            pause: climb.longest_pause,
            tail: last_birth.saturating_sub(last.event),
            ..Self::default()
        }
    }

    pub fn origin(&self) -> OriginId {
        self.parts[0].0
    }

    pub fn amount(&self) -> Amount {
        Amount {
            bytes: total(self.parts.iter().map(|(_, it)| it.bytes)),
            blocks: total(self.parts.iter().map(|(_, it)| it.blocks)),
        }
    }

    /// From its first addition to its last.
    pub fn events(&self) -> Range<u64> {
        self.added[0].first_birth..self.added.iter().map(|cohort| cohort.last_birth).max().unwrap_or(0)
    }

    /// When its oldest blocks were freed.
    pub fn death(&self) -> u64 {
        self.added[self.added.len() / 2].death
    }

    /// The bytes that were added up to an event.
    pub fn bytes_by(&self, event: u64) -> f64 {
        let part = |it: &Cohort| {
            let born = (event + 1).saturating_sub(it.first_birth) as f64;
            it.bytes as f64 * (born / (it.last_birth.saturating_sub(it.first_birth) + 1) as f64).min(1.0)
        };
        self.added.iter().map(part).sum()
    }

    pub fn pace(&self, unit: &Loop) -> Pace {
        let mut pace = Pace { first: unit.pass_at(self.events().start), ..Pace::default() };
        let (mut latest, mut in_first_pass) = (None, 0);
        for cohort in &self.added {
            let (from, to) = (unit.pass_at(cohort.first_birth), unit.pass_at(cohort.last_birth));
            let (from, to) = (from.max(latest.unwrap_or(0)), to.max(from).max(latest.unwrap_or(0)));
            let passes = (to - from + 1).min(cohort.blocks);
            pace.rises += passes - u64::from(latest == Some(from));
            pace.pause =
                pace.pause.max(from - latest.unwrap_or(from)).max((to - from).div_ceil((passes - 1).max(1)));
            in_first_pass += if to == pace.first { cohort.bytes } else { 0 };
            latest = Some(to);
        }
        pace.last = latest.unwrap_or(0).max(pace.first);
        let (passes, all) = (pace.last - pace.first + 1, total(self.added.iter().map(|it| it.bytes)) as f64);
        // Passes are only roughly known between samples, so a few that seem to have added nothing are not believed.
        pace.interval = if 4 * pace.rises >= 3 * passes {
            1.0
        } else {
            (passes - 1) as f64 / (pace.rises.max(2) - 1) as f64
        };
        if (pace.interval - pace.interval.round()).abs() * (pace.rises.max(2) - 1) as f64 <= 1.001
            && pace.rises > 4
        {
            pace.interval = pace.interval.round();
        }
        let rises = if pace.interval == 1.0 { passes } else { pace.rises } as f64;
        // What the first pass adds may be far more, as when it makes a whole buffer.
        // That is not known if the loop was first sampled some passes later.
        let is_seen = unit.samples().first().is_none_or(|it| it.pass <= 1 || it.event < self.events().start);
        let is_unusual = is_seen && rises > 1.0 && in_first_pass as f64 > 2.0 * all / rises;
        let each = if is_unusual { (all - in_first_pass as f64) / (rises - 1.0) } else { all / rises };
        pace.bytes_per_pass = each / pace.interval;
        pace
    }
}

/// A pile's growth by the passes of one loop.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pace {
    /// The passes of its first and its last addition, and how many passes added to it.
    pub first: u64,
    pub last: u64,
    pub rises: u64,
    /// The usual and the greatest number of passes from one addition to the next.
    pub interval: f64,
    pub pause: u64,
    pub bytes_per_pass: f64,
}

impl Pace {
    /// The pass from which it grew: 0 if its first addition came no later than the next ones do.
    pub fn since(&self) -> u64 {
        if (self.first as f64) < self.interval { 0 } else { self.first }
    }
}

/// The piles of blocks that are recorded one by one. Pages and the sampled heap are left to their own modules.
pub fn piles<'a>(
    capture: &'a Capture,
    lifetimes: &Lifetimes<'a>,
    stacks: &Stacks,
    libraries: &Libraries,
    loops: &Loops,
) -> Vec<Pile<'a>> {
    match capture.lives {
        Some(_) => survivors::piles(capture, lifetimes, stacks, libraries, loops),
        None => levels::piles(capture, stacks, loops),
    }
}

/// Pages are not live memory, and the heap is sampled, so `host` pools its origins first.
pub fn is_judged_alone(kind: vramtrace_capture::Kind) -> bool {
    !kind.is_pages() && !kind.is_on_heap()
}
