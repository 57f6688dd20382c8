//! Recursion that serves as a loop.

use super::*;

/// Each of 60 levels keeps a block from line 2 until the deepest returns.
fn descent(source: &'static str, on_the_way: impl Fn(&mut Program)) -> ProcessReport {
    let (mut program, mut calls, mut kept) = (Program::new(source), vec![5], Vec::new());
    for level in 0..60 {
        if level == 20 {
            on_the_way(&mut program);
        }
        kept.push(program.allocate(&[&calls[..], &[2]].concat(), MIB));
        program.temporary(&[&calls[..], &[3]].concat(), KIB);
        calls.push(4);
    }
    kept.into_iter().rev().for_each(|address| program.free(address));
    program.report()
}

const ASSIGNS: &str = "def main(n):\n  batch = load()\n  train(batch)\n  main(n + 1)\nmain(0)";

#[test]
fn a_level_is_the_step_and_its_variable_the_holder() {
    let report = descent(ASSIGNS, |_| {});
    assert_eq!(leaks(&report), [(2, MIB)]);
    let leak = only(&report, Verdict::Leak);
    assert_eq!(leak.holder.as_deref(), Some("main(): batch"));
    assert_eq!(leak.growing.as_ref().unwrap().line, Some(4));
}

#[test]
fn no_holder_is_guessed_where_the_line_assigns_to_none() {
    let report = descent("def main(n):\n  stash(load())\n  train()\n  main(n + 1)\nmain(0)", |_| {});
    assert_eq!(only(&report, Verdict::Leak).holder, None);
}

#[test]
fn a_workspace_is_no_part_of_what_its_line_keeps() {
    let report = descent(ASSIGNS, |program| {
        let replay = &mut program.replay;
        let native = replay.frame(Place::Named, "at::cuda::getCurrentCUDABlasHandle()", "", 0);
        let python = replay.frame(Place::Python { instruction: 2 }, "main", "/job/train.py", 2);
        let origin = replay.origin(Space { kind: Kind::Tensor, device: 0 }, &[native], &[python], "");
        replay.allocate(origin, 1 << 30, 8 * MIB, 0);
    });
    assert_eq!((leaks(&report), only(&report, Verdict::Library).bytes), (vec![(2, MIB)], 8 * MIB));
}
