//! Every byte accounted for, fragmentation, libraries, and running out.

use super::*;
use vramtrace_analysis::ShortageKind;
use vramtrace_capture::{Device, fact};

impl Program {
    /// A segment of PyTorch's, with the next block at its start.
    fn segment(&mut self, size: u64) {
        let origin = self.replay.origin(Space { kind: Kind::FrameworkPages, device: 0 }, &[], &[], "");
        self.next_address = self.next_address.next_multiple_of(1 << 30);
        self.replay.reserve(origin, self.next_address, size, 0);
    }
}

/// Six 21 MiB blocks in 40 MiB segments, and an empty segment. Each step may use the gaps.
fn pinned(uses_gaps: bool) -> Program {
    let mut program = Program::new(SIMPLE);
    for block in 0..6 {
        program.segment(40 * MIB);
        program.allocate(&[100 + block, 1], 21 * MIB);
    }
    program.segment(10 * MIB);
    for _ in 0..10 {
        program.temporary(&[3], if uses_gaps { 114 * MIB } else { MIB });
        program.temporary(&[4], MIB);
    }
    program
}

#[test]
fn reserved_memory_is_live_cached_or_pinned() {
    let report = pinned(false).report();
    let device = &report.devices[0];
    let figures = [device.reserved_bytes, device.live_bytes, device.cached_bytes, device.not_reusable_bytes];
    assert_eq!(figures.map(|bytes| bytes / MIB), [250, 126, 10, 114]);
    let finding = only(&report, Verdict::Fragmentation);
    assert_eq!((finding.bytes, finding.sites[0].line), (114 * MIB, Some(1)));
    let span = device.segments[0].live[0];
    assert_eq!((span.bytes, report.findings[span.finding.unwrap()].verdict), (21 * MIB, Verdict::Steady));
}

#[test]
fn the_peak_names_a_line_once() {
    let mut report = report_of(simple(10, 0));
    let sites = &mut report.processes[0].devices[0].peak_sites;
    sites.insert(0, sites[0].clone());
    let text = text_of(&report);
    assert!(text.contains(": 128 MiB from /job/train.py:1, 1.00 MiB from /job/train.py:3"), "{text}");
}

#[test]
fn gaps_that_each_step_fills_are_not_fragmentation() {
    assert!(pinned(true).report().findings.iter().all(|finding| finding.verdict == Verdict::Steady));
}

#[test]
fn running_out_is_blamed_on_its_cause() {
    // Line 4 asks for 1 MiB in each step, and line 5 has never asked.
    let cause = |line: u32, requested: u64, free: u64| {
        let mut program = pinned(false);
        let origin = program.origin(&[line]);
        program.replay.out_of_memory(origin, requested * MIB, Some(free * MIB));
        let mut capture = program.finish();
        capture.devices[0] = Device { total_bytes: Some((300 + free) * MIB), ..capture.devices[0].clone() };
        let incident = analyse_process(&capture).out_of_memory.remove(0);
        assert_eq!((incident.holders[0].bytes, incident.site.line), (126 * MIB, Some(line)));
        (incident.fragmentation, incident.cause)
    };
    assert!(cause(4, 40, 1).0);
    for (line, requested, free, words) in [
        (4, 200, 1, "2.6 times the usual peak"),
        (5, 200, 1, "left no room"),
        (5, 400, 1, "whole device"),
        (4, 40, 900, "a limit"),
    ] {
        let (fragmentation, text) = cause(line, requested, free);
        assert!(!fragmentation && text.contains(words), "{text}");
    }
}

#[test]
fn a_device_that_others_have_filled_is_not_this_programs_fault() {
    let mut program = pinned(false);
    let origin = program.origin(&[4]);
    program.replay.out_of_memory(origin, 400 * MIB, Some(MIB));
    let mut capture = program.finish();
    capture.devices[0].total_bytes = Some(8192 * MIB);
    let incident = analyse_process(&capture).out_of_memory.remove(0);
    assert_eq!((incident.kind, incident.fragmentation), (ShortageKind::Elsewhere, false));
    assert!(incident.remedies[0].action.contains("other processes"));
}

#[test]
fn running_out_where_pytorch_expects_to_is_told_apart() {
    let causes = |function: &str| {
        let mut program = pinned(false);
        let frame = program.replay.frame(Place::Named, function, "", 0);
        let origin = program.replay.origin(Space { kind: Kind::Tensor, device: 0 }, &[frame], &[], "");
        program.replay.out_of_memory(origin, 200 * MIB, Some(MIB));
        let incidents = program.report().out_of_memory;
        incidents.iter().map(|incident| incident.cause.contains("next plan")).collect::<Vec<_>>()
    };
    assert!(causes("c10::cuda::(anonymous namespace)::CudaMallocAsyncAllocator::cacheInfo").is_empty());
    assert!(causes("at::native::generate_and_filter_plans").is_empty());
    assert_eq!(causes("at::native::run_conv_plan"), [true]);
    assert_eq!(causes("at::native::empty_cuda"), [false]);
}

#[test]
fn gaps_may_be_the_pools_of_cuda_graphs() {
    let mut capture = pinned(false).finish();
    let blames_graphs = |capture: &Capture| {
        only(&analyse_process(capture), Verdict::Fragmentation).advice.contains("CUDA graphs")
    };
    assert!(!blames_graphs(&capture));
    capture.process.facts.insert(fact::CUDA_GRAPHS.into(), "captured".into());
    assert!(blames_graphs(&capture));
}

#[test]
fn one_line_can_hold_both_a_workspace_and_a_leak() {
    let mut program = Program::new(SIMPLE);
    let handle = program.replay.frame(Place::Named, "at::cuda::getCurrentCUDABlasHandle()", "", 0);
    let line = program.replay.frame(Place::Python { instruction: 4 }, "main", "/job/train.py", 4);
    let origin = program.replay.origin(Space { kind: Kind::Tensor, device: 0 }, &[handle], &[line], "");
    program.replay.allocate(origin, 1 << 30, 8 * MIB, 0);
    for _ in 0..10 {
        program.temporary(&[3], MIB);
        program.allocate(&[4], KIB);
    }
    let report = program.report();
    let library = only(&report, Verdict::Library);
    assert_eq!((library.holder.as_deref(), library.bytes), (Some("cuBLAS workspace"), 8 * MIB));
    assert_eq!((library.sites[0].line, leaks(&report)), (Some(4), vec![(4, KIB)]));
}

#[test]
fn only_a_native_program_that_exited_has_unfreed_memory() {
    let verdict = |command: &str, ending| {
        let mut replay =
            Replay::new(Process { command: vec![command.into()], ..Process::default() }).unwrap();
        let frame = replay.frame(Place::Named, "main", "main.c", 7);
        let origin = replay.origin(Space { kind: Kind::Direct, device: 0 }, &[frame], &[], "");
        replay.allocate(origin, 1 << 30, MIB, 0);
        let mut capture = replay.finish();
        capture.process.ending = ending;
        analyse_process(&capture).findings.iter().map(|finding| finding.verdict).collect::<Vec<_>>()
    };
    assert_eq!(verdict("./a.out", Ending::Exited), [Verdict::Unfreed]);
    assert_eq!(verdict("./a.out", Ending::Cut), [Verdict::Steady]);
    assert_eq!(verdict("/usr/bin/python3", Ending::Exited), [Verdict::Steady]);
}
