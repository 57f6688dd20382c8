//! Growth that the main loop's trend alone would miss, or would wrongly blame.

use vramtrace_capture::{Backward, Holder, Holding, Origin, OwnerId, Role, Root, Step, Walk};

use super::*;

const NESTED: &str = "for fold in folds:
  model = build()
  for batch in loader:
    x = load(batch)
    kept.append(model(x))
    if batch % 25 == 24:
      for batch in held_out:
        x = load(batch)
        kept.append(model(x))";

fn train(program: &mut Program) {
    for _ in 0..10 {
        program.temporary(&[4], KIB);
        program.temporary(&[5], KIB);
    }
}

/// Makes a model for each fold, and keeps the last `kept` of them.
fn folds(count: usize, kept: usize) -> Report {
    let (mut program, mut models) = (Program::new(NESTED), Vec::new());
    for _ in 0..count {
        models.push(program.allocate(&[2], MIB));
        if models.len() > kept {
            program.free(models.remove(0));
        }
        train(&mut program);
    }
    report_of(program.finish())
}

#[test]
fn what_each_of_a_few_folds_keeps_is_a_leak_by_the_fold() {
    for count in 4..=7 {
        let report = &folds(count, count).processes[0];
        assert_eq!(
            (report.steps.as_ref().unwrap().line, leaks(report)),
            (Some(1), vec![(2, MIB)]),
            "{count}"
        );
        assert!(report.judged);
        for kept in [1, 2] {
            assert!(text_of(&folds(count, kept)).contains("OK "), "{count} {kept}");
        }
    }
}

#[test]
fn three_rises_are_a_doubt_and_no_alarm() {
    let report = folds(3, 3);
    let text = text_of(&report);
    assert!(
        !report.fails_gate() && text.contains("UNSURE") && text.contains("train.py:2 rose 3 times"),
        "{text}"
    );
}

#[test]
fn a_cache_that_the_first_passes_of_an_outer_loop_fill_is_no_leak() {
    for sizes in [4, 8] {
        let mut program = Program::new(NESTED);
        for pass in 0..2 * sizes {
            if pass < sizes {
                program.allocate(&[2], MIB);
            }
            train(&mut program);
        }
        assert!(text_of(&report_of(program.finish())).contains("OK "), "{sizes}");
    }
}

#[test]
fn four_even_stairs_are_a_leak_unless_the_next_is_overdue() {
    for (steps, first, expected) in [(100, 0, true), (100, 24, true), (1_000, 0, true), (140, 0, false)] {
        let interval = steps / 100 * 25;
        let mut program = Program::new(SIMPLE);
        for step in 0..steps {
            program.temporary(&[3], MIB);
            if step % interval == first && step < 4 * interval {
                program.allocate(&[4], MIB);
            }
        }
        let found = leaks(&program.report());
        assert_eq!(found.len(), usize::from(expected), "{steps} {first}");
        assert!(
            found.iter().all(|(_, rate)| rate.abs_diff(MIB / interval) < MIB / interval / 20),
            "{found:?}"
        );
    }
}

/// Evaluates every 25 steps, and keeps the outputs of the last `kept` evaluations.
fn evaluations(kept: usize) -> Capture {
    let (mut program, mut outputs) = (Program::new(NESTED), Vec::new());
    for step in 0..90 {
        program.temporary(&[4], KIB);
        program.temporary(&[5], KIB);
        if step % 25 == 24 {
            for _ in 0..8 {
                program.temporary(&[8], KIB);
                outputs.push(program.allocate(&[9], MIB));
            }
            outputs.drain(..outputs.len().saturating_sub(8 * kept)).for_each(|address| program.free(address));
        }
    }
    program.finish()
}

#[test]
fn an_evaluation_that_comes_now_and_then_may_leak() {
    let report = analyse_process(&evaluations(9));
    let rise = only(&report, Verdict::Leak).rise.as_ref().unwrap();
    assert_eq!((rise.bytes, rise.every_steps), (8 * MIB, 25));
    for kept in 0..=2 {
        assert_eq!(leaks(&analyse_process(&evaluations(kept))), [], "{kept}");
    }
}

#[test]
fn graphs_that_pile_up_in_each_evaluation_are_a_leak_unless_backward_uses_them() {
    let mut capture = evaluations(0);
    let origin = origin_at(&capture, 9);
    let holder = Some(Holder {
        root: Root::Global { module: None, name: "total".into() },
        steps: vec![Step::Graph, Step::Saved],
    });
    let saved = Holding {
        origin,
        bytes: 4 * MIB,
        blocks: 4,
        holder,
        role: Some(Role::Activation),
        ..Holding::default()
    };
    capture.walks.push(Walk { holdings: vec![saved], ..Walk::default() });
    assert_eq!(leaks(&analyse_process(&capture)), []);
    for (forward_line, expected) in [(5, vec![9]), (9, vec![])] {
        let made = *capture.origin(origin_at(&capture, forward_line));
        let backward = Backward { operator: OwnerId::default(), forward: made.python, caller: made.python };
        let mut capture = capture.clone();
        capture.origins.push(Origin { backward: Some(backward), ..made });
        capture.usage.push(capture.usage[origin_at(&capture, forward_line).0 as usize]);
        assert_eq!(Vec::from_iter(leaks(&analyse_process(&capture)).iter().map(|&(line, _)| line)), expected);
    }
}

#[test]
fn ever_longer_episodes_are_no_leak_but_a_backlog_is() {
    for is_backlog in [false, true] {
        let (mut program, mut held) = (Program::new(NESTED), Vec::new());
        for episode in 0..20 {
            program.temporary(&[2], KIB);
            let done = if is_backlog { held.len().min(6) } else { held.len() };
            held.drain(..done).for_each(|address| program.free(address));
            for _ in 0..if is_backlog { 8 } else { 8 + 2 * episode } {
                program.temporary(&[4], KIB);
                held.push(program.allocate(&[5], KIB));
            }
        }
        assert_eq!(leaks(&program.report()), Vec::from_iter(is_backlog.then_some((5, 2 * KIB))));
    }
}
