//! What the ledger keeps besides blocks: walks, marks, incidents and facts. Each list is bounded.

use std::borrow::Cow;

use super::{Ledger, State};
use crate::ledger::Catalog;
use vramtrace_capture::format::Record;
use vramtrace_capture::{
    Climb, Dropped, Incident, Lives, Mark, Misuse, Moment, OriginId, OutOfMemory, Process, Walk, WalkReason,
};

const MAX_WALKS: usize = 12;
const MAX_MARKS: usize = 256;
const MAX_OUT_OF_MEMORY: usize = 8;
const MAX_MISUSES: usize = 64;
/// An origin that has gained so many blocks since the last new stack is past any warm-up.
const MOST_GAPS: u64 = 16;

#[derive(Default)]
pub struct Notes {
    pub walks: Vec<Walk>,
    pub marks: Vec<Mark>,
    pub incidents: Vec<Incident>,
    dropped_incidents: u64,
}

impl Ledger {
    /// The first few show how it began and the last few how it stands, so one from the middle makes room.
    pub fn add_walk(&self, mut walk: Walk) {
        let mut state = self.state();
        walk.holdings.retain(|holding| (holding.origin.0 as usize) < state.origins);
        let bounded = walk.holdings.iter().filter(|holding| holding.bytes_when_full.is_some());
        self.note_bounded(bounded.map(|holding| holding.origin));
        let (walks, is_last) = (&mut state.notes.walks, walk.reason == WalkReason::Exit);
        if walks.len() == MAX_WALKS {
            walks.remove(MAX_WALKS / 3);
        }
        walks.push(walk);
        let walks = walks.clone();
        self.journal(&mut state, &[Record::Holders(walks.into())]);
        // Python may now free everything and then end by a signal, as it does after Ctrl-C.
        if is_last {
            self.journal_progress(&mut state);
        }
    }

    /// The origins that have grown since an event and may be piles. While new stacks keep coming, the program is
    /// warming up, and what grows then does not count.
    pub(crate) fn piling_since(&self, since: u64) -> Vec<OriginId> {
        let state = self.state();
        let (now, usage) = (state.now(), state.usage());
        let quiet = now.saturating_sub(usage.iter().map(|usage| usage.first).max().unwrap_or(0));
        let goes_on = |climb: &Climb, additions: u64| {
            let span = climb.last.event.saturating_sub(climb.first.event);
            let gap = span / additions.saturating_sub(1).max(1);
            let is_recent = now.saturating_sub(climb.last.event) <= 2 * climb.longest_pause + 2;
            climb.last.event > since
                && is_recent
                && quiet >= (gap + gap / 2).max(span / 4).min(MOST_GAPS * gap)
        };
        let is_piling = |lives: &Lives| {
            let (blocks, high) = (state.standing(lives.origin).blocks, lives.highs.last.blocks);
            blocks >= 3 && 2 * blocks > high && goes_on(&lives.highs, high)
                || lives.swelling.rises >= 3 && goes_on(&lives.swelling, lives.swelling.rises)
        };
        self.suspect_lives(&state).into_iter().filter(is_piling).map(|lives| lives.origin).collect()
    }

    pub fn mark(&self, name: &str) -> Moment {
        self.now();
        let mut state = self.state();
        let mark = Mark { name: name.to_owned(), moment: self.moment(&state) };
        let marks = &mut state.notes.marks;
        let is_full = marks.len() == MAX_MARKS;
        if is_full {
            marks.drain(MAX_MARKS / 4..MAX_MARKS / 2);
        }
        marks.push(mark.clone());
        if is_full {
            self.rewrite_journal(&mut state);
        } else {
            self.journal(&mut state, &[Record::Mark(Cow::Borrowed(&mark))]);
        }
        mark.moment
    }

    pub fn out_of_memory(&self, origin: OriginId, requested_bytes: u64, device_free_bytes: Option<u64>) {
        let mut state = self.state();
        let moment = self.moment(&state);
        let incident =
            Incident::OutOfMemory(OutOfMemory { requested_bytes, origin, device_free_bytes, moment });
        self.add_incident(&mut state, incident, MAX_OUT_OF_MEMORY);
        self.want_shortage(&mut state, origin);
    }

    pub(crate) fn misuse(&self, misuse: Misuse) {
        self.add_incident(&mut self.state(), Incident::Misuse(misuse), MAX_MISUSES);
    }

    fn add_incident(&self, state: &mut State, incident: Incident, limit: usize) {
        let incidents = &mut state.notes.incidents;
        let is_alike =
            |at: &usize| std::mem::discriminant(&incidents[*at]) == std::mem::discriminant(&incident);
        let alike: Vec<_> = (0..incidents.len()).filter(is_alike).collect();
        if alike.len() == limit {
            incidents.remove(alike[limit / 2]);
            state.notes.dropped_incidents += 1;
        }
        incidents.push(incident);
        let incidents = incidents.clone();
        self.journal(state, &[Record::Incidents(incidents.into())]);
    }

    pub(crate) fn update_process(&self, update: impl FnOnce(&mut Process)) {
        let mut state = self.state();
        update(&mut state.process);
        let process = self.process(&state);
        self.journal(&mut state, &[Record::Process(Cow::Owned(process))]);
    }

    pub(super) fn dropped(&self, state: &State, catalog: &Catalog) -> Dropped {
        let blocks = self.mapping.header().dropped_blocks.load(std::sync::atomic::Ordering::Relaxed);
        Dropped { blocks, incidents: state.notes.dropped_incidents, ..catalog.dropped }
    }
}
