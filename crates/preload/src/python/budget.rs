//! How long one walk may take, and how much of a run all walks may.

use std::cell::Cell;
use std::time::{Duration, Instant};

use vramtrace::ledger::capture::WalkReason;

/// Processor time, so that a busy machine gives the same answers as an idle one.
const WALK_CAP: Duration = Duration::from_secs(3);
/// For a walk that the program's other threads keep from the GIL.
const WAITING_CAP: Duration = Duration::from_secs(60);
/// What any run may spend, however short, and the share of its length that it may spend besides.
const ALLOWANCE: Duration = Duration::from_secs(3);
const SHARE_OF_RUN: f64 = 0.004;
/// Up to this a run gets a walk each time it has grown by half, so that a costly start does not leave the
/// loop without one. With one walk that overshoots and the walk at exit, it is under 2% of ten minutes.
const RESERVE: Duration = Duration::from_millis(5500);
/// Programs that retry after running out of memory do so again and again.
const FREE_OUT_OF_MEMORY_WALKS: u32 = 2;

thread_local! {
    static BEGAN: Cell<Option<(Duration, Instant)>> = const { Cell::new(None) };
}

fn processor_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is a valid place for the answer.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// Runs a walk under the cap, and gives its cost.
pub fn timed(walk: impl FnOnce()) -> Duration {
    let began = processor_time();
    BEGAN.set(Some((began, Instant::now())));
    walk();
    BEGAN.set(None);
    processor_time().saturating_sub(began)
}

/// Names the cap, once the walk has used this part of it.
pub fn overtime(part: f64) -> Option<String> {
    let (processor, clock) = BEGAN.get()?;
    [(processor_time().saturating_sub(processor), WALK_CAP), (clock.elapsed(), WAITING_CAP)]
        .into_iter()
        .find(|(used, cap)| *used > cap.mul_f64(part))
        .map(|(_, cap)| format!("it would have taken more than the cap of {} s", cap.as_secs()))
}

#[derive(Default)]
pub struct Budget {
    spent: Duration,
    /// The last walk's cost, and the run's age when it ended.
    last: Duration,
    last_at: Duration,
    out_of_memory_walks: u32,
}

impl Budget {
    pub fn allows(&self, reason: WalkReason, age: Duration) -> bool {
        let total = self.spent + self.last;
        match reason {
            WalkReason::Asked | WalkReason::Exit => true,
            WalkReason::OutOfMemory if self.out_of_memory_walks < FREE_OUT_OF_MEMORY_WALKS => true,
            _ => {
                total <= ALLOWANCE + age.mul_f64(SHARE_OF_RUN)
                    || total <= RESERVE && age >= self.last_at * 3 / 2
            }
        }
    }

    pub fn charge(&mut self, reason: WalkReason, cost: Duration, age: Duration) {
        // What the program asks for itself must not use up the walks that its verdicts need.
        if reason != WalkReason::Asked {
            self.spent += cost;
            (self.last, self.last_at) = (cost, age);
        }
        self.out_of_memory_walks += u32::from(reason == WalkReason::OutOfMemory);
    }
}
