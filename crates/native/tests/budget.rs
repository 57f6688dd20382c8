//! The walks' budget, on a clock of its own.

use std::time::Duration;

use vramtrace_capture::WalkReason;
use vramtrace_native::budget::Budget;

const TEN_MINUTES: u64 = 600;

/// The seconds at which walks ran, when one was due each second, and their cost with the walk at exit.
fn run(cost: impl Fn(usize) -> Duration) -> (Vec<u64>, Duration) {
    let (mut budget, mut walks, mut spent) = (Budget::default(), Vec::new(), Duration::ZERO);
    for second in 1..=TEN_MINUTES {
        let reason = if second == TEN_MINUTES { WalkReason::Exit } else { WalkReason::Step };
        if budget.allows(reason, Duration::from_secs(second)) {
            budget.charge(reason, cost(walks.len()), Duration::from_secs(second));
            spent += cost(walks.len());
            walks.push(second);
        }
    }
    (walks, spent)
}

#[test]
fn walks_take_under_two_percent_of_ten_minutes_whatever_they_cost() {
    for usual in [10, 30, 100, 300, 1_000, 3_000] {
        for heap_grows_at in 0..600 {
            let (_, spent) =
                run(|walk| Duration::from_millis(if walk < heap_grows_at { usual } else { 3_000 }));
            assert!(
                spent < Duration::from_secs(TEN_MINUTES / 50),
                "{spent:?} at {usual} ms, {heap_grows_at}"
            );
        }
    }
}

#[test]
fn a_costly_start_leaves_walks_for_the_loop() {
    let (walks, _) = run(|_| Duration::from_millis(500));
    assert!(walks.iter().filter(|&&second| (8..60).contains(&second)).count() >= 3, "{walks:?}");
}

#[test]
fn a_spent_budget_still_answers_and_still_explains_running_out_of_memory() {
    let (mut budget, age) = (Budget::default(), Duration::from_secs(20));
    budget.charge(WalkReason::Step, Duration::from_secs(10), age);
    assert!(!budget.allows(WalkReason::Step, age));
    assert!(budget.allows(WalkReason::Asked, age));
    for _ in 0..2 {
        assert!(budget.allows(WalkReason::OutOfMemory, age));
        budget.charge(WalkReason::OutOfMemory, Duration::from_secs(1), age);
    }
    assert!(!budget.allows(WalkReason::OutOfMemory, age));
}
