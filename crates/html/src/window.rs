//! The part of a trace that a page keeps: one memory's blocks, and the moments between which each was live.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::memory::Memory;
use vramtrace_analysis::{StepPhase, phase_of};
use vramtrace_capture::{Clock, OriginId, total};

/// One block, or several of one origin that outlast the window.
#[derive(Clone)]
pub struct Piece {
    pub origin: OriginId,
    pub address: u64,
    pub bytes: u64,
    pub blocks: u64,
    /// The moments at which it was live, as indices into the window's events.
    pub moments: Range<usize>,
}

pub struct Window {
    /// The first moment, and then each event that changed this memory.
    pub events: Vec<u64>,
    /// Nothing more changed up to this event.
    pub end: u64,
    pub pieces: Vec<Piece>,
    /// False where there were too many pieces to keep their addresses.
    pub has_addresses: bool,
}

impl Window {
    /// At most `limit` moments, most of them before `event`, and none after `end`.
    pub fn around(memory: Memory, event: u64, end: u64, limit: usize) -> Option<Self> {
        let stretch = memory.capture.stretches(memory.device).find(|it| it.span().contains(&event))?;
        // A snapshot's first events only set up what was there before its trace began.
        let run = memory.capture.series.iter().find(|series| series.clock == Clock::Events);
        let start = run.map_or(0, |series| series.began.min(event)).max(*stretch.span().start());
        let end = end.min(*stretch.span().end());
        let mut lives = stretch.lives();
        lives.retain(|life| memory.is_live(life.block.origin) || memory.is_reserved(life.block.origin));
        let changes = lives.iter().flat_map(|life| [Some(life.block.birth), life.death]).flatten();
        let mut events: Vec<u64> = changes.filter(|&at| start < at && at <= end).chain([start]).collect();
        events.sort_unstable();
        events.dedup();

        let at = events.partition_point(|&it| it <= event);
        let to = (at + limit / 3).max(limit).min(events.len());
        let end = events.get(to).map_or(end, |next| next - 1);
        let events = events[to.saturating_sub(limit)..to].to_vec();
        let index_of = |event| events.partition_point(|&it| it < event);
        let pieces = lives.iter().map(|life| Piece {
            origin: life.block.origin,
            address: life.block.address,
            bytes: life.block.size,
            blocks: 1,
            moments: index_of(life.block.birth)..life.death.map_or(events.len(), index_of),
        });
        let (lasting, mut pieces): (Vec<_>, Vec<_>) =
            pieces.filter(|it| !it.moments.is_empty()).partition(|it| it.moments == (0..events.len()));

        let mut joined = join(lasting, |last, next| {
            !memory.is_reserved(last.origin) && last.address.saturating_add(last.bytes) == next.address
        });
        let has_addresses = memory.device.is_some() && joined.len() <= limit;
        if !has_addresses {
            joined = join(joined, |_, _| true);
        }
        pieces.append(&mut joined);
        Some(Self { events, end, pieces, has_addresses })
    }

    pub fn has(&self, event: u64) -> bool {
        (self.events[0]..=self.end).contains(&event)
    }

    /// Returns the highest live bytes in the window, and the first event at which they were reached.
    pub fn highest(&self, memory: Memory) -> (u64, u64) {
        let mut changes = vec![0i128; self.events.len() + 1];
        for piece in self.pieces.iter().filter(|piece| memory.is_live(piece.origin)) {
            changes[piece.moments.start] += i128::from(piece.bytes);
            changes[piece.moments.end] -= i128::from(piece.bytes);
        }
        let (mut level, mut highest) = (0, (0, self.events[0]));
        for (change, &event) in changes.into_iter().zip(&self.events) {
            level += change;
            if level > i128::from(highest.0) {
                highest = (u64::try_from(level).unwrap_or(u64::MAX), event);
            }
        }
        highest
    }

    /// A phase lasts from its first allocation until the one after its last.
    pub fn phases(&self, memory: Memory) -> Vec<(StepPhase, Range<usize>)> {
        let born = self.pieces.iter().filter(|it| it.moments.start > 0 && memory.is_live(it.origin));
        let mut births: Vec<_> = born.map(|piece| (piece.moments.start, piece.origin)).collect();
        births.sort_unstable();
        let (mut known, mut phases) = (FxHashMap::default(), Vec::<(StepPhase, Range<usize>)>::new());
        for (place, &(at, origin)) in births.iter().enumerate() {
            let Some(phase) = *known.entry(origin).or_insert_with(|| phase_of(memory.capture, origin)) else {
                continue;
            };
            let until = births.get(place + 1).map_or(self.events.len(), |&(next, _)| next);
            match phases.last_mut() {
                Some((last, moments)) if *last == phase => moments.end = until,
                _ => phases.push((phase, at..until)),
            }
        }
        phases
    }
}

/// Joins the pieces of one origin that `belong` together, taking them in order of address.
fn join(mut pieces: Vec<Piece>, belong: impl Fn(&Piece, &Piece) -> bool) -> Vec<Piece> {
    pieces.sort_unstable_by_key(|piece| (piece.origin, piece.address));
    pieces.dedup_by(|next, last| {
        let is_joined = last.origin == next.origin && belong(last, next);
        if is_joined {
            (last.bytes, last.blocks) = (total([last.bytes, next.bytes]), last.blocks + next.blocks);
        }
        is_joined
    });
    pieces
}
