//! Keeps the events around each device's peak and around each shortage, before the rings lose them.
//!
//! The copy waits until enough events have followed, and is made when a thread next compares clocks. A peak that
//! is passed before then costs nothing.

use std::sync::atomic::Ordering::Relaxed;

use super::{Ledger, State};
use crate::ledger::shared::{Slot, merge_rings};
use vramtrace_capture::{Excerpt, Incident, Layout, OriginId};

/// The events to wait for. A ring then still has more than these from before the moment.
const EVENTS_AFTER: u64 = 12_288;
const MAX_EVENTS: usize = 1 << 15;
const MAX_SLOTS: usize = 1 << 16;
const MAX_PEAKS: usize = 4;
/// A leak in a long step makes a new peak each time. So past the first few, a peak that is hardly higher is copied
/// only once in so many events.
const FREE_COPIES: u64 = 16;
const EVENTS_A_COPY: u64 = 1 << 21;

#[derive(Default)]
pub struct Excerpts {
    moments: Vec<Wanted>,
    copies: u64,
}

struct Wanted {
    device: u8,
    event: u64,
    /// For a peak: the height of the last one that was copied.
    peak: Option<u64>,
    /// The event from which to copy, and the height of the peak.
    due: Option<(u64, u64)>,
    kept: Option<Excerpt>,
}

impl Excerpts {
    pub fn all(&self) -> impl Iterator<Item = &Excerpt> {
        self.moments.iter().filter_map(|wanted| wanted.kept.as_ref())
    }

    fn next_due(&self) -> u64 {
        self.moments.iter().filter_map(|wanted| wanted.due).map(|(event, _)| event).min().unwrap_or(u64::MAX)
    }
}

impl Ledger {
    pub(super) fn want_peak(&self, state: &mut State, device: u8, bytes: u64) {
        let (event, excerpts) = (state.now(), &mut state.excerpts);
        let known = excerpts.moments.iter().position(|it| it.peak.is_some() && it.device == device);
        let copied = known.and_then(|at| excerpts.moments.swap_remove(at).peak).unwrap_or(0);
        if excerpts.moments.iter().filter(|it| it.peak.is_some()).count() < MAX_PEAKS {
            let is_worth_it =
                bytes > copied + copied / 64 || excerpts.copies < FREE_COPIES + event / EVENTS_A_COPY;
            let due = is_worth_it.then_some((event + EVENTS_AFTER, bytes));
            excerpts.moments.push(Wanted { device, event, peak: Some(copied), due, kept: None });
        }
        self.excerpt_due.store(excerpts.next_due(), Relaxed);
    }

    pub(super) fn want_shortage(&self, state: &mut State, origin: OriginId) {
        let device = self.catalog.lock().origin_of(origin).space.device;
        let (event, excerpts) = (state.now(), &mut state.excerpts);
        // A shortage that has made room for later ones needs no events, and one that is retried needs them once.
        let is_listed = |event| {
            let mut incidents = state.notes.incidents.iter();
            incidents
                .any(|incident| matches!(incident, Incident::OutOfMemory(it) if it.moment.event == event))
        };
        excerpts.moments.retain(|it| it.peak.is_some() || it.event != event && is_listed(it.event));
        let due = Some((event + EVENTS_AFTER, 0));
        excerpts.moments.push(Wanted { device, event, peak: None, due, kept: None });
        self.excerpt_due.store(excerpts.next_due(), Relaxed);
    }

    /// Call now and then, between two events and without the state's lock.
    pub(super) fn keep_excerpts(&self, now: u64) {
        if now < self.excerpt_due.load(Relaxed) {
            return;
        }
        let mut state = self.state();
        for at in 0..state.excerpts.moments.len() {
            let wanted = &state.excerpts.moments[at];
            let Some((_, bytes)) = wanted.due.filter(|&(due, _)| due <= now) else { continue };
            let kept = self.excerpt(&state, wanted.device, wanted.event);
            let wanted = &mut state.excerpts.moments[at];
            (wanted.due, wanted.kept, wanted.peak) = (None, kept, wanted.peak.map(|_| bytes));
            state.excerpts.copies += 1;
        }
        self.excerpt_due.store(state.excerpts.next_due(), Relaxed);
    }

    /// `None` if there are too many blocks, or a short ring has lost the moment already.
    fn excerpt(&self, state: &State, device: u8, moment: u64) -> Option<Excerpt> {
        let slots = Some(&self.slots[..state.next_ticket]).filter(|slots| slots.len() <= MAX_SLOTS)?;
        let mut blocks: Vec<_> = slots.iter().filter_map(Slot::block).collect();
        let mut events = merge_rings(state.shards.iter().map(|shard| &*shard.ring));
        let catalog = self.catalog.lock();
        let is_here = |origin| {
            let space = catalog.origin_of(origin).space;
            space.device == device && !space.kind.is_host()
        };
        blocks.retain(|block| is_here(block.origin));
        events.retain(|event| is_here(event.origin));
        let events = events[events.len().saturating_sub(MAX_EVENTS)..].to_vec();
        let has_moment = events.first()?.event <= moment;
        has_moment.then(|| Excerpt { device, events, end: Layout { event: state.now(), blocks } })
    }
}
