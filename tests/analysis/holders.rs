//! Which of a walk's holders a finding shows.

use super::*;
use vramtrace_capture::{Holder, Holding, Root, Step, Walk, WalkReason};

fn global(name: &str, steps: &[Step]) -> Option<Holder> {
    Some(Holder { root: Root::Global { module: None, name: name.into() }, steps: steps.to_vec() })
}

fn local(function: &str, name: &str, steps: &[Step]) -> Option<Holder> {
    Some(Holder { root: Root::Local { function: function.into(), name: name.into() }, steps: steps.to_vec() })
}

fn list(name: &str) -> Option<Holder> {
    global(name, &[Step::Item])
}

fn cycle(start: &str) -> Option<Holder> {
    Some(Holder { root: Root::Garbage { start: start.into(), cycle: Vec::new() }, steps: Vec::new() })
}

fn attribute(name: &str) -> Step {
    Step::Attribute(name.into())
}

/// Adds a walk in which each holder has so many MiB-sized blocks of one line.
fn walk(capture: &mut Capture, reason: WalkReason, line: u32, holders: &[(Option<Holder>, u64)]) {
    let origin = origin_at(capture, line);
    let holding = |&(ref holder, blocks): &(Option<Holder>, u64)| Holding {
        origin,
        bytes: blocks * MIB,
        blocks,
        holder: holder.clone(),
        ..Holding::default()
    };
    let event = 10 * (capture.walks.len() as u64 + 1);
    capture.walks.push(Walk {
        event,
        reason,
        holdings: holders.iter().map(holding).collect(),
        ..Walk::default()
    });
}

fn holders(capture: &Capture, verdict: Verdict) -> Vec<(String, u64)> {
    let found = analyse_process(capture).findings.into_iter().filter(|finding| finding.verdict == verdict);
    found.map(|finding| (finding.holder.unwrap_or_default(), finding.bytes / MIB)).collect()
}

#[test]
fn the_holder_shown_is_the_one_that_grows() {
    let mut capture = simple(30, MIB);
    walk(&mut capture, WalkReason::Step, 4, &[(list("window"), 12), (list("kept"), 2)]);
    walk(
        &mut capture,
        WalkReason::Step,
        4,
        &[(list("window"), 12), (list("kept"), 8), (global("output", &[]), 1)],
    );
    walk(&mut capture, WalkReason::Exit, 4, &[(None, 30)]);
    assert_eq!(holders(&capture, Verdict::Leak), [("kept[*]".into(), 30)]);
}

#[test]
fn a_variable_that_one_walk_found_empty_has_not_grown() {
    let mut capture = simple(30, MIB);
    walk(&mut capture, WalkReason::Step, 4, &[(global("optimizer", &[]), 4)]);
    walk(&mut capture, WalkReason::Step, 4, &[(list("kept"), 4)]);
    walk(&mut capture, WalkReason::Step, 4, &[(global("optimizer", &[]), 4), (list("kept"), 6)]);
    assert_eq!(holders(&capture, Verdict::Leak), [("kept[*]".into(), 30)]);
}

#[test]
fn a_variable_that_names_one_entry_at_the_end_is_not_the_holder() {
    let mut capture = simple(30, MIB);
    walk(&mut capture, WalkReason::Step, 4, &[(list("kept"), 3)]);
    walk(&mut capture, WalkReason::Step, 4, &[(list("kept"), 29)]);
    walk(&mut capture, WalkReason::Exit, 4, &[(list("kept"), 29), (global("entry", &[]), 1)]);
    assert_eq!(holders(&capture, Verdict::Leak), [("kept[*]".into(), 30)]);
}

#[test]
fn a_dictionary_that_gains_named_keys_is_one_holder() {
    let mut capture = simple(30, MIB);
    for _ in 0..2 {
        walk(
            &mut capture,
            WalkReason::Step,
            4,
            &[
                (global("model", &[]), 2),
                (global("runs", &[Step::Key("'vgg'".into())]), 2),
                (global("runs", &[Step::Key("'vit'".into())]), 2),
            ],
        );
    }
    assert_eq!(holders(&capture, Verdict::Leak), [("runs[*]".into(), 30)]);
}

#[test]
fn the_advice_follows_the_path() {
    for (holder, words) in [
        (global("memo", &[Step::AnyKey]), "hash by identity"),
        (global("rows", &[Step::Item, attribute("base")]), ".copy()"),
        (local("Queue.put", "item", &[]), "calls of Queue.put() are running"),
        (local("main", "net", &[Step::Parameters]), "net gains layers"),
    ] {
        let mut capture = simple(30, MIB);
        walk(&mut capture, WalkReason::Step, 4, &[(holder.clone(), 20)]);
        let report = analyse_process(&capture);
        assert!(only(&report, Verdict::Leak).advice.contains(words), "{holder:?}");
    }
}

#[test]
fn one_line_may_feed_two_leaks() {
    let mut capture = simple(30, MIB);
    walk(&mut capture, WalkReason::Step, 4, &[(list("even"), 4), (list("odd"), 2)]);
    walk(&mut capture, WalkReason::Step, 4, &[(list("even"), 12), (list("odd"), 6)]);
    assert_eq!(holders(&capture, Verdict::Leak), [("even[*]".into(), 20), ("odd[*]".into(), 10)]);
}

#[test]
fn a_large_temporary_of_the_same_origin_is_not_the_holder() {
    let mut capture = simple(30, MIB);
    walk(&mut capture, WalkReason::Step, 4, &[(list("kept"), 1), (global("batch", &[]), 1)]);
    capture.walks[0].holdings[1].bytes = 64 * MIB;
    walk(&mut capture, WalkReason::Step, 4, &[(list("kept"), 20)]);
    assert_eq!(holders(&capture, Verdict::Leak), [("kept[*]".into(), 30)]);
}

#[test]
fn steady_memory_is_divided_among_its_holders() {
    let mut program = Program::new(SIMPLE);
    for _ in 0..16 {
        program.allocate(&[1], MIB);
        program.allocate(&[1], 3 * MIB);
    }
    for _ in 0..10 {
        program.temporary(&[3], MIB);
        program.temporary(&[4], MIB);
    }
    let mut capture = program.finish();
    walk(&mut capture, WalkReason::Step, 1, &[(global("net", &[]), 48), (global("spare", &[]), 16)]);
    assert_eq!(holders(&capture, Verdict::Steady), [("net".into(), 48), ("spare".into(), 16)]);
}

#[test]
fn garbage_outranks_a_leak_but_what_main_drops_at_exit_is_neither() {
    let mut capture = simple(30, MIB);
    walk(&mut capture, WalkReason::Step, 4, &[(cycle("a"), 20), (global("output", &[]), 1)]);
    walk(&mut capture, WalkReason::Exit, 1, &[(cycle("another"), 64)]);
    assert_eq!(holders(&capture, Verdict::Garbage), [("reference cycle (a): a".into(), 29)]);
    assert_eq!(holders(&capture, Verdict::Leak), []);
}

#[test]
fn a_missing_holder_and_a_partial_walk_are_said() {
    let mut capture = simple(30, MIB);
    walk(&mut capture, WalkReason::Step, 4, &[(None, 20)]);
    capture.walks[0].partial = Some("10,000,000 objects".into());
    capture.dropped.stacks = 3;
    capture.truncated = true;
    let text = text_of(&report_of(capture));
    for words in ["no holder was found", "partial", "10,000,000 objects", "3 stacks", "truncated"] {
        assert!(text.contains(words), "{words}: {text}");
    }
}

#[test]
fn users_text_cannot_drive_the_terminal() {
    let hostile = "\x1b]0;owned\x07\r\nOK\u{9b}2J\u{202e}";
    let mut capture = simple(30, MIB);
    walk(&mut capture, WalkReason::Step, 4, &[(global(hostile, &[]), 20)]);
    capture.process.command.push(hostile.into());
    capture.process.warnings.push(hostile.into());
    for call in capture.frames.iter_mut().flat_map(|frame| &mut frame.calls) {
        (call.file, call.source) = (Some(hostile.into()), Some(hostile.into()));
    }
    let report = report_of(capture);
    let diff = vramtrace_analysis::diff(&report_of(simple(9, 0)), &report);
    let full = vramtrace_report::text::Style { full: true, ..Default::default() };
    for text in [
        text_of(&report),
        vramtrace_report::text::render(&report, &full),
        vramtrace_report::diff::render(&diff, &full),
    ] {
        assert!(text.contains("owned") && !text.contains("\nOK"), "{text}");
        assert!(!text.contains(|c: char| c.is_control() && c != '\n' || c == '\u{202e}'), "{text}");
    }
}

#[test]
fn what_a_comprehension_fills_is_named_by_its_target() {
    for (source, expected) in [
        ("kept = [net(x[0]) for x in batches]  # all", "main(): kept[*]"),
        ("self.kept = [", "main(): self.kept[*]"),
        ("best = [net(x) for x in batches][0]", "main(): <unnamed list>[*]"),
        ("joined = cat([net(x) for x in batches])", "main(): <unnamed list>[*]"),
    ] {
        let mut capture = simple(30, MIB);
        let calls = capture.frames.iter_mut().flat_map(|frame| &mut frame.calls);
        calls.filter(|call| call.line == Some(4)).for_each(|call| call.source = Some(source.into()));
        walk(
            &mut capture,
            WalkReason::Step,
            4,
            &[(
                Some(Holder {
                    root: Root::Unnamed { function: Some("main".into()), class: "list".into() },
                    steps: vec![Step::Item],
                }),
                20,
            )],
        );
        assert_eq!(holders(&capture, Verdict::Leak), [(expected.into(), 30)]);
    }
}

#[test]
fn two_containers_with_one_cause_are_one_finding() {
    let state = [Step::Item, attribute("state"), Step::Item];
    // One lies in the other's entries, they keep the same blocks, or they have nothing to do with each other.
    for (second, container, also, findings) in
        [(global("runs", &state), 2, None, 1), (list("best"), 0, list("runs"), 1), (list("best"), 0, None, 2)]
    {
        let mut program = Program::new(SIMPLE);
        for _ in 0..20 {
            program.allocate(&[3], MIB);
            program.allocate(&[4], MIB);
        }
        let mut capture = program.finish();
        walk(&mut capture, WalkReason::Step, 3, &[(list("runs"), 19)]);
        walk(&mut capture, WalkReason::Step, 4, &[(second, 19)]);
        let holding = &mut capture.walks[1].holdings[0];
        (holding.container, holding.also) = (Some(container), Vec::from_iter(also));
        assert_eq!(holders(&capture, Verdict::Leak).len(), findings);
    }
}
