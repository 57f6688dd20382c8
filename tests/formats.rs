//! A capture that any release wrote opens, whole, in this one. The fixtures are never rewritten.

use std::path::Path;

use vramtrace::internal::ledger;
use vramtrace_analysis::{self as analysis, Settings, Verdict};
use vramtrace_capture::Ending;
use vramtrace_capture::format::FORMAT;

#[test]
fn there_is_a_fixture_of_every_format_and_each_gives_its_leak() {
    for format in 1..=FORMAT {
        let name = format!("tests/fixtures/format-{format}-pytorch.vramtrace");
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(name);
        assert_eq!(std::fs::read(&path).unwrap()[12..16], format.to_le_bytes());
        let capture = ledger::read(&path).unwrap();
        assert!(!capture.truncated && capture.layout.is_some());
        let tables =
            [capture.walks.len(), capture.marks.len(), capture.incidents.len(), capture.events.len()];
        assert!(tables.iter().all(|&length| length > 0), "{tables:?}");

        let report = analysis::analyse(&[capture], &Settings::default());
        let leak = &report.processes[0].findings[0];
        assert_eq!((leak.verdict, leak.bytes_per_step), (Verdict::Leak, Some(1 << 20)));
        assert_eq!(leak.holder.as_deref(), Some("history[*]"));
        assert_eq!(
            leak.sites[0].source.as_deref(),
            Some("output = layer(torch.ones(1024, 256, device=\"cuda\"))")
        );
    }
}

#[test]
fn format_1_keeps_the_findings_of_native_host_and_killed_processes() {
    for (name, ending, holder, line, rate) in [
        ("native", Ending::Exited, None, 11, 1 << 20),
        ("host", Ending::Exited, Some("history[*]"), 3, 4 << 20),
        ("killed", Ending::Cut, Some("history[*]"), 7, 1 << 20),
    ] {
        let name = format!("tests/fixtures/format-1-{name}.vramtrace");
        let capture = ledger::read(&Path::new(env!("CARGO_MANIFEST_DIR")).join(name)).unwrap();
        assert_eq!((capture.truncated, capture.process.ending), (false, ending));
        let report = analysis::analyse(&[capture], &Settings::default());
        let leak = &report.processes[0].findings[0];
        assert_eq!(
            (leak.verdict, leak.holder.as_deref(), leak.sites[0].line),
            (Verdict::Leak, holder, Some(line))
        );
        assert_eq!(leak.bytes_per_step.unwrap() >> 10, rate >> 10);
    }
}
