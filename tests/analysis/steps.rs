//! Which loop is the step, and what is and is not a leak in programs of several loops.

use super::*;
use vramtrace_analysis::StepKind;

const EPOCHS: &str = "for epoch in epochs:
  order = shuffle()
  for batch in loader:
    x = load(batch)
    kept.append(net(x))
    if batch % 10 == 0:
      evaluate()";

fn epochs(count: u64, batches: u64, releases: bool) -> ProcessReport {
    let mut program = Program::new(EPOCHS);
    for _ in 0..count {
        program.temporary(&[2], KIB);
        let mut kept = Vec::new();
        for batch in 0..batches {
            program.temporary(&[4], MIB);
            kept.push(program.allocate(&[5], KIB));
            if batch.is_multiple_of(10) {
                program.temporary(&[7], MIB);
            }
        }
        kept.into_iter().filter(|_| releases).for_each(|address| program.free(address));
    }
    program.report()
}

#[test]
fn the_outermost_loop_with_enough_passes_is_the_step() {
    let report = epochs(8, 100, false);
    assert_eq!((report.steps.as_ref().unwrap().line, leaks(&report)), (Some(1), vec![(5, 100 * KIB)]));
    for count in 1..=3 {
        let report = epochs(count, 100, false);
        assert_eq!(
            (report.steps.as_ref().unwrap().line, leaks(&report)),
            (Some(3), vec![(5, KIB)]),
            "{count}"
        );
    }
}

#[test]
fn what_each_epoch_releases_is_no_leak() {
    for count in 2..=9 {
        let report = epochs(count, 100, true);
        assert!(report.judged && leaks(&report).is_empty(), "{count}");
    }
}

#[test]
fn a_short_run_is_not_judged_and_never_reads_as_clean() {
    let report = report_of(simple(3, MIB));
    assert!(!report.processes[0].judged && !report.fails_gate());
    let text = text_of(&report);
    assert!(text.contains("too short to judge") && !text.contains("no leak"), "{text}");
    assert!(text_of(&report_of(simple(6, 0))).contains("no leak"));
    assert!(text_of(&analyse(&[], &Settings::default())).contains("nothing was recorded"));
}

#[test]
fn a_tiny_leak_shows_beside_much_steady_memory() {
    let report = analyse_process(&simple(1_000, 512));
    assert_eq!(leaks(&report), [(4, 512)]);
    assert_eq!(only(&report, Verdict::Steady).bytes, 64 * MIB);
    assert_eq!(report.findings[0].timeline.last(), Some(&report.findings[0].bytes));
    assert_eq!(report.findings[0].timeline.len(), report.timeline.len());
}

const PHASES: &str = "for file in files:
  data.append(load(file))
for step in warm_up:
  x = net(batch)
  kept.append(x.sum())
for step in training:
  x = net(batch)
  kept.append(x.sum())";

#[test]
fn loading_is_no_leak_and_a_leak_in_either_later_phase_is_found() {
    for leaking in [0, 5, 8] {
        let mut program = Program::new(PHASES);
        for _ in 0..2_000 {
            program.allocate(&[2], MIB);
        }
        for (line, steps) in [(5, 30), (8, 150)] {
            for _ in 0..steps {
                (0..3).for_each(|inner| program.temporary(&[line - 1, 100 + inner], MIB));
                let address = program.allocate(&[line], KIB);
                if line != leaking {
                    program.free(address);
                }
            }
        }
        assert_eq!(leaks(&program.report()), Vec::from_iter((leaking > 0).then_some((leaking, KIB))));
    }
}

#[test]
fn a_step_ends_at_the_top_of_the_loop_even_if_the_first_pass_began_lower() {
    let mut program =
        Program::new("for step in steps:\n  if step > 0:\n    state = reset()\n  state = fit()");
    let mut state = None;
    for step in 0..10 {
        if step > 0 {
            program.temporary(&[3], KIB);
            program.free(state.unwrap());
        }
        state = Some(program.allocate(&[4], MIB));
    }
    assert_eq!(only(&program.report(), Verdict::Steady).bytes, MIB);
}

#[test]
fn thousands_of_sites_are_summed_and_still_add_up() {
    let mut program = Program::new(SIMPLE);
    for line in 100..3_100 {
        program.allocate(&[line], u64::from(line));
    }
    for _ in 0..10 {
        program.temporary(&[3], MIB);
        program.temporary(&[4], MIB);
    }
    let report = program.report();
    assert_eq!((report.findings.len(), report.findings[0].bytes), (101, 3_099));
    let sites = report.findings.iter().flat_map(|finding| &finding.sites);
    assert_eq!(sites.map(|site| site.bytes).sum::<u64>(), report.devices[0].live_bytes);
}

#[test]
fn marked_steps_outrank_loops() {
    let mut program = Program::new(SIMPLE);
    for pass in 1..=40 {
        program.temporary(&[3], MIB);
        program.allocate(&[4], KIB);
        if pass % 4 == 0 {
            program.replay.step();
        }
    }
    let report = program.report();
    assert_eq!((report.steps.as_ref().unwrap().kind, leaks(&report)), (StepKind::Marked, vec![(4, 4 * KIB)]));
}

#[test]
fn a_leak_through_ever_different_stacks_is_found_by_its_line() {
    let mut program = Program::new(SIMPLE);
    for step in 0..30 {
        program.temporary(&[3], MIB);
        program.allocate(&[4, 100 + step, 1], KIB);
    }
    assert_eq!(leaks(&program.report()), [(1, KIB)]);
}

#[test]
fn a_larger_block_is_a_leak_only_if_it_is_joined_to_the_last() {
    let mut program = Program::new("for step in steps:\n  x = my_cat(load())\n  bank = torch.cat([bank, x])");
    let mut held = Vec::new();
    for step in 1..30 {
        for line in [2, 3] {
            held.push(program.allocate(&[line], step * KIB));
            if held.len() > 2 {
                program.free(held.remove(0));
            }
        }
    }
    assert_eq!(leaks(&program.report()), [(3, KIB)]);
}

#[test]
fn a_larger_block_from_an_unknown_operator_is_a_doubt() {
    let mut program = Program::new("for step in steps:\n  x = load()");
    let mut bank = program.allocate(&[2, 9], KIB);
    for step in 2..30 {
        let longer = program.allocate(&[2, 9], step * KIB);
        program.free(std::mem::replace(&mut bank, longer));
    }
    let report = program.report();
    assert_eq!((leaks(&report), report.unexplained_bytes), (vec![], 29 * KIB));
}

#[test]
fn a_joined_block_leaks_although_its_sizes_are_rounded_up() {
    let mut program = Program::new("for step in steps:\n  x = load()\n  bank = torch.cat([bank, x])");
    let mut bank = program.allocate(&[3], 2 * MIB);
    for step in 2..=60u64 {
        program.temporary(&[2], MIB);
        let longer = program.allocate(&[3], step.next_multiple_of(2) * MIB);
        program.free(std::mem::replace(&mut bank, longer));
    }
    assert_eq!(leaks(&program.report()), [(3, MIB)]);
}

#[test]
fn one_call_of_a_stack_of_like_layers_is_one_step() {
    for layers in [2, 3, 12] {
        let mut program =
            Program::new("for step in steps:\n  kept.append(net(x))\nfor layer in net:\n  x = layer(x)");
        for step in 0..40 {
            let mut result = program.allocate(&[2, 4, 5, 6], MIB);
            if step == 0 {
                program.allocate(&[2, 4, 7], KIB);
            }
            for _ in 1..layers {
                let next = program.allocate(&[2, 4, 5, 6], MIB);
                program.free(std::mem::replace(&mut result, next));
            }
        }
        let mut capture = program.finish();
        for call in capture.frames.iter_mut().flat_map(|frame| &mut frame.calls).filter(|c| c.line >= Some(4))
        {
            call.file = Some("/site-packages/torch/nn/modules/container.py".into());
        }
        let report = analyse_process(&capture);
        let rate = only(&report, Verdict::Leak).bytes_per_step.unwrap();
        assert!(rate.abs_diff(MIB) < MIB / 20, "{layers}: {rate}");
        assert_eq!(report.steps.unwrap().count, 40, "{layers}");
    }
}

#[test]
fn a_periodic_release_does_not_lengthen_the_step_of_one_call() {
    let mut program =
        Program::new("for step in steps:\n  kept.append(net(x))\nfor layer in net:\n  x = layer(x)");
    for step in 0..60 {
        program.temporary(&[2, 4, 5], MIB);
        program.temporary(&[2, 4, 6], MIB);
        let result = program.allocate(&[2, 4, 5], MIB);
        if step % 5 == 4 {
            program.free(result);
        }
    }
    let mut capture = program.finish();
    for call in capture.frames.iter_mut().flat_map(|frame| &mut frame.calls).filter(|c| c.line >= Some(4)) {
        call.file = Some("/site-packages/torch/nn/modules/container.py".into());
    }
    assert!(analyse_process(&capture).steps.unwrap().count.abs_diff(60) <= 1);
}
