//! Keeps the shared mapping's journal in step with the ledger.
//!
//! Changes are appended. When the journal is full it is written afresh from the present state, so its size
//! follows the ledger's and not the length of the run.

use std::borrow::Cow;

use super::{Ledger, State};
use vramtrace_capture::Dropped;
use vramtrace_capture::format::{Record, append, append_catalog};

/// How much of the catalog the journal holds.
#[derive(Default)]
pub struct Journaled {
    modules: usize,
    frames: usize,
    chains: usize,
    owners: usize,
    origins: usize,
    dropped: Dropped,
    /// The event at which the lives were last written.
    pub lives_at: u64,
}

impl State {
    /// A scan of all origins must stay small beside the events between two scans.
    fn can_afford_a_scan(&self) -> bool {
        self.now() > self.journaled.lives_at + self.scan_cost() + self.lives.cohorts as u64
    }

    /// Whether the lives were journaled over 1/64 of the run ago, and have changed by growth or by reads since.
    pub(super) fn has_stale_journal(&self, is_watching: bool) -> bool {
        let written = self.journaled.lives_at;
        (is_watching || self.history.last_rise > written)
            && self.now() > written + written / 64
            && self.can_afford_a_scan()
    }
}

impl Ledger {
    /// Appends what is new in the catalog, and then `records`, which the state must already reflect.
    pub(super) fn journal(&self, state: &mut State, records: &[Record<'_>]) {
        if self.mapping.name().is_none() {
            return;
        }
        let mut bytes = Vec::new();
        self.append_new_entries(state, &mut bytes);
        records.iter().for_each(|record| append(&mut bytes, record));
        if !self.mapping.append(&bytes) {
            self.rewrite_journal(state);
        }
    }

    /// Journals what changes with no record of its own, for a reader of the mapping.
    pub(crate) fn refresh(&self, gauges_at: &mut Option<std::time::Instant>) {
        let gauges = self.read_gauges_if_cheap(gauges_at, false);
        let record = (!gauges.is_empty()).then(|| Record::Gauges(gauges.into()));
        let mut state = self.state();
        self.journal(&mut state, record.as_slice());
        if state.can_afford_a_scan() {
            self.journal_progress(&mut state);
        }
    }

    /// Journals how often each origin has allocated, and the lives of those that may be piles.
    pub(super) fn journal_progress(&self, state: &mut State) {
        state.journaled.lives_at = state.now();
        let (usage, lives) = (state.usage(), self.suspect_lives(state));
        self.journal(state, &[Record::Usage(usage.into()), Record::Lives(lives.into())]);
    }

    pub(super) fn rewrite_journal(&self, state: &mut State) {
        if self.mapping.name().is_none() {
            return;
        }
        let mut bytes = Vec::new();
        append(&mut bytes, &Record::Process(Cow::Owned(self.process(state))));
        state.journaled = Journaled { chains: 1, owners: 1, origins: 1, ..Journaled::default() };
        self.append_new_entries(state, &mut bytes);
        append(&mut bytes, &Record::Usage(state.usage().into()));
        append(&mut bytes, &Record::Lives(self.lives(state).into()));
        for (number, followed) in (0..).zip(&state.history.clocks) {
            if let Some(followed) = followed {
                append(&mut bytes, &Record::Series(number, Cow::Borrowed(&followed.sampler.series)));
            }
        }
        self.devices(state).for_each(|device| append(&mut bytes, &Record::Device(Cow::Owned(device))));
        append(&mut bytes, &Record::Holders(Cow::Borrowed(&state.notes.walks)));
        append(&mut bytes, &Record::Incidents(Cow::Borrowed(&state.notes.incidents)));
        state.notes.marks.iter().for_each(|mark| append(&mut bytes, &Record::Mark(Cow::Borrowed(mark))));
        self.mapping.rewrite(&bytes);
    }

    fn append_new_entries(&self, state: &mut State, bytes: &mut Vec<u8>) {
        let (catalog, from) = (self.catalog.lock(), &state.journaled);
        append_catalog(
            bytes,
            &catalog.modules[from.modules..],
            &catalog.frames[from.frames..],
            &catalog.chains[from.chains..],
            &catalog.owners[from.owners..],
            &catalog.origins[from.origins..],
        );
        let dropped = self.dropped(state, &catalog);
        if dropped != from.dropped {
            append(bytes, &Record::Dropped(dropped));
        }
        state.journaled = Journaled {
            modules: catalog.modules.len(),
            frames: catalog.frames.len(),
            chains: catalog.chains.len(),
            owners: catalog.owners.len(),
            origins: catalog.origins.len(),
            dropped,
            lives_at: from.lives_at,
        };
    }
}
