//! The recorder's thread. Off the hot path, it writes the capture file, answers readers and keeps walks coming.

use std::time::{Duration, Instant};

use super::recording::{self, Recording};
use super::{native_walks, observers, thread};
use crate::ledger::{self, lock, process};
use crate::stack::thread::with_signals_blocked;
use vramtrace_capture::WalkReason;

const TICK: Duration = Duration::from_secs(1);
const SAVE_EVERY: Duration = Duration::from_secs(30);
/// With no shared mapping, the file is all that SIGKILL leaves.
const SAVE_UNSHARED_EVERY: Duration = Duration::from_secs(2);
const WALK_EVERY: Duration = Duration::from_secs(9 * 60);
const WALK_PATIENCE: Duration = Duration::from_secs(20);
const LONGEST_REST: Duration = Duration::from_secs(5);

pub(super) fn spawn(recording: &'static Recording) {
    let keep = move || {
        thread::inside(|| keep(recording));
    };
    let spawned =
        with_signals_blocked(|| std::thread::Builder::new().name(process::KEEPER_THREAD.into()).spawn(keep));
    if let Err(error) = spawned {
        recording::warn(&format!("cannot start a thread ({error}), so the capture is written only at exit"));
    }
}

fn keep(recording: &Recording) {
    ledger::sweep();
    let (ledger, mapping) = (&recording.ledger, recording.ledger.mapping());
    let mut walk_timer = WalkTimer { since: Instant::now(), walks: 0, events: 0 };
    let (mut saved, mut save_took) = (Instant::now(), Duration::ZERO);
    let (mut gauges_at, mut next_asked_walk) = (None, Instant::now());
    while recording::is_recording() && !process::only_our_threads_remain() {
        let question = mapping.await_question(TICK);
        ledger.tick();
        ledger.refresh(&mut gauges_at);
        if question.is_some() {
            // Or a reader that asks again and again would keep the program from running at all.
            std::thread::sleep(next_asked_walk.saturating_duration_since(Instant::now()));
            let began = Instant::now();
            await_walk(recording);
            next_asked_walk = Instant::now() + (3 * began.elapsed()).min(LONGEST_REST);
        }
        if walk_timer.is_due(ledger.now()) {
            observers::walk_due(WalkReason::Step);
        }
        let interval = if mapping.name().is_some() { SAVE_EVERY } else { SAVE_UNSHARED_EVERY };
        if question.is_some() || saved.elapsed() >= interval.max(50 * save_took).min(SAVE_EVERY) {
            let (mut saving, start) = (lock(&recording.saving), Instant::now());
            if saving.is_final {
                return;
            }
            recording.save(&mut saving, &ledger.capture());
            (saved, save_took) = (Instant::now(), start.elapsed());
        }
        if let Some(question) = question {
            mapping.answer(question);
        }
    }
}

fn await_walk(recording: &Recording) {
    let (before, start) = (observers::walks_done(), Instant::now());
    if observers::schedule_walk(WalkReason::Asked) {
        while observers::walks_done() == before && start.elapsed() < WALK_PATIENCE {
            std::thread::sleep(Duration::from_millis(10));
        }
    } else {
        native_walks::ask(recording);
    }
}

/// Walks by step grow ever further apart. This keeps them under ten minutes apart while the program allocates.
struct WalkTimer {
    since: Instant,
    walks: u64,
    events: u64,
}

impl WalkTimer {
    fn is_due(&mut self, events: u64) -> bool {
        let walks = observers::walks_done();
        let is_due = self.since.elapsed() >= WALK_EVERY && events != self.events;
        if is_due || walks != self.walks {
            *self = Self { since: Instant::now(), walks, events };
        }
        is_due
    }
}
