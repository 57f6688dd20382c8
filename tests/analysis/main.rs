//! Whole analyses of made-up programs, recorded by the real ledger so that its loops are the real ones.

mod devices;
mod holders;
mod loops_within;
mod processes;
mod properties;
mod recursion;
mod steps;

use std::collections::HashMap;

use vramtrace::internal::ledger::Replay;
use vramtrace_analysis::{Finding, ProcessReport, Report, Settings, Verdict, analyse, analyse_process};
use vramtrace_capture::{Capture, Ending, Kind, OriginId, Place, Process, Space};

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;

/// A Python program that is written as calls of `allocate` and `free`.
struct Program {
    replay: Replay,
    /// The source, where `for` and indentation make loops.
    source: &'static str,
    origins: HashMap<Vec<u32>, OriginId>,
    next_address: u64,
}

impl Program {
    fn new(source: &'static str) -> Self {
        let process = Process { command: vec!["python".into(), "train.py".into()], ..Process::default() };
        Self { replay: Replay::new(process).unwrap(), source, origins: HashMap::new(), next_address: 1 << 40 }
    }

    /// `lines` are the stack, outermost first.
    fn origin(&mut self, lines: &[u32]) -> OriginId {
        let replay = &mut self.replay;
        *self.origins.entry(lines.to_vec()).or_insert_with(|| {
            let frame =
                |&line| replay.frame(Place::Python { instruction: line }, "main", "/job/train.py", line);
            let frames: Vec<_> = lines.iter().rev().map(frame).collect();
            replay.origin(Space { kind: Kind::Tensor, device: 0 }, &[], &frames, "")
        })
    }

    fn allocate(&mut self, lines: &[u32], size: u64) -> u64 {
        let (origin, address) = (self.origin(lines), self.next_address);
        self.replay.allocate(origin, address, size, 0);
        self.next_address += size;
        address
    }

    fn free(&mut self, address: u64) {
        self.replay.free(Kind::Tensor, address).expect("a live block");
    }

    fn temporary(&mut self, lines: &[u32], size: u64) {
        let address = self.allocate(lines, size);
        self.free(address);
    }

    fn finish(self) -> Capture {
        let mut capture = self.replay.finish();
        capture.process.ending = Ending::Exited;
        let source: Vec<&str> = self.source.lines().collect();
        let indent =
            |line: u32| source[line as usize - 1].len() - source[line as usize - 1].trim_start().len();
        for call in capture.frames.iter_mut().flat_map(|frame| &mut frame.calls) {
            let Some(line) = call.line.filter(|&line| line as usize <= source.len()) else { continue };
            call.source = Some(source[line as usize - 1].trim().into());
            let mut depth = indent(line);
            for above in (1..line).rev() {
                if indent(above) < depth {
                    depth = indent(above);
                    if source[above as usize - 1].trim().starts_with("for ") {
                        call.loops.insert(0, above);
                    }
                }
            }
        }
        capture
    }

    fn report(self) -> ProcessReport {
        analyse_process(&self.finish())
    }
}

fn origin_at(capture: &Capture, line: u32) -> OriginId {
    let is_there = |id: &OriginId| {
        capture
            .frames_of(capture.origin(*id).python)
            .next()
            .is_some_and(|frame| frame.calls[0].line == Some(line))
    };
    (0..capture.origins.len() as u32).map(OriginId).find(is_there).unwrap()
}

/// Each leak's first line and growth a step.
fn leaks(report: &ProcessReport) -> Vec<(u32, u64)> {
    let leaks = report.findings.iter().filter(|finding| finding.verdict == Verdict::Leak);
    leaks.map(|leak| (leak.sites[0].line.unwrap(), leak.bytes_per_step.unwrap())).collect()
}

fn only(report: &ProcessReport, verdict: Verdict) -> &Finding {
    let found: Vec<_> = report.findings.iter().filter(|finding| finding.verdict == verdict).collect();
    assert_eq!(found.len(), 1, "{:#?}", report.findings);
    found[0]
}

const SIMPLE: &str = "net = build()\nfor step in steps:\n  batch = load()\n  kept.append(net(batch))";

/// Holds 64 MiB from line 1, and keeps `leak` bytes a step from line 4.
fn simple(steps: u64, leak: u64) -> Capture {
    let mut program = Program::new(SIMPLE);
    program.allocate(&[1], 64 * MIB);
    for _ in 0..steps {
        program.temporary(&[3], MIB);
        let address = program.allocate(&[4], leak.max(1));
        if leak == 0 {
            program.free(address);
        }
    }
    program.finish()
}

fn report_of(capture: Capture) -> Report {
    analyse(&[capture], &Settings::default())
}

fn text_of(report: &Report) -> String {
    vramtrace_report::text::render(report, &vramtrace_report::text::Style::plain())
}
