//! How much of a run all walks may take.

use std::time::Duration;

use vramtrace_capture::WalkReason;

/// What any run may spend, however short, and the share of its length that it may spend besides.
const ALLOWANCE: Duration = Duration::from_secs(3);
const SHARE_OF_RUN: f64 = 0.004;
/// Up to this a run gets a walk each time it has grown by half, so that a costly start does not leave the
/// loop without one. With one walk that overshoots and the walk at exit, of up to 3 s each, it is under 2% of
/// ten minutes.
const RESERVE: Duration = Duration::from_millis(5500);
/// Programs that retry after running out of memory do so again and again.
const FREE_OUT_OF_MEMORY_WALKS: u32 = 2;

pub(crate) fn processor_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is a valid place for the answer.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// Gives the cost of some work in processor time, so that a busy machine gives the same answers as an idle one.
pub fn timed(work: impl FnOnce()) -> Duration {
    let began = processor_time();
    work();
    processor_time().saturating_sub(began)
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

    /// Charges a walk's picture.
    pub fn charge(&mut self, reason: WalkReason, cost: Duration, age: Duration) {
        // What the program asks for itself must not use up the walks that its verdicts need.
        if reason != WalkReason::Asked {
            self.spent += cost;
            (self.last, self.last_at) = (cost, age);
        }
        self.out_of_memory_walks += u32::from(reason == WalkReason::OutOfMemory);
    }

    /// Charges a walk's search, which ends later.
    pub fn charge_search(&mut self, reason: WalkReason, cost: Duration) {
        if reason != WalkReason::Asked {
            self.spent += cost;
            self.last += cost;
        }
    }
}
