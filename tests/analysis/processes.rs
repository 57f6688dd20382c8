//! Many ranks, the gate, and diffs.

use super::*;
use vramtrace_analysis::{Suppressions, diff, diff_marks, merge};
use vramtrace_capture::{AttachMode, Level, Mark, Moment};

#[test]
fn like_ranks_merge_and_the_odd_one_comes_first() {
    let (clean, leaking) = (analyse_process(&simple(20, 0)), analyse_process(&simple(20, MIB)));
    let ranks = (0..1_024).rev().map(|rank| ProcessReport {
        rank: Some(rank),
        pid: rank % 8,
        host: format!("node{}", rank / 8),
        ..if rank == 700 { leaking.clone() } else { clean.clone() }
    });
    let report = merge(ranks, &Settings::default());
    assert_eq!(report.groups.iter().map(|group| group.processes.len()).collect::<Vec<_>>(), [1, 1_023]);
    assert_eq!(report.processes.iter().filter(|process| !process.timeline.is_empty()).count(), 10);
    let text = text_of(&report);
    assert!(text.contains("rank 700 on node87 differs: leak at train.py:4"), "{text}");
    assert!(text.contains("ranks 0-699, 701-1023") && text.lines().count() < 40, "{text}");
}

#[test]
fn the_library_and_the_shim_in_one_process_are_one_process() {
    let [mut library, mut shim] = [simple(20, MIB), simple(20, 0)];
    (library.process.way, shim.process.way) = (AttachMode::Library, AttachMode::Shim);
    let report = analyse(&[shim, library], &Settings::default());
    assert_eq!((report.processes.len(), leaks(&report.processes[0])), (1, vec![(4, MIB)]));
    assert_eq!(report.processes[0].devices[0].live_bytes, (64 + 64 + 20) * MIB);
}

fn gated(leak_threshold: u64, suppressions: &str) -> Report {
    let settings = Settings { leak_threshold, suppressions: Suppressions::parse(suppressions).unwrap() };
    analyse(&[simple(10, MIB)], &settings)
}

#[test]
fn the_gate_lets_small_and_suppressed_leaks_pass() {
    assert!(gated(0, "").fails_gate() && gated(10 * MIB, "").fails_gate());
    assert!(!gated(10 * MIB + 1, "").fails_gate());
    for entry in ["site:train.py:4", "leak site: job/*.py", "function:ma*n", "stack:train.py"] {
        let report = gated(0, entry);
        assert!(!report.fails_gate() && report.unused_suppressions.is_empty(), "{entry}");
    }
    for entry in ["site:train.py:40", "site:rain.py", "garbage site:train.py", "holder:*"] {
        let report = gated(0, entry);
        assert!(report.fails_gate() && text_of(&report).contains(&format!("unused suppression: {entry}")));
    }
}

#[test]
fn suppressions_read_the_same_however_they_were_saved() {
    let plain = Suppressions::parse("site:a.py:1\nholder:b[*]").unwrap();
    let windows = "\u{feff}site:a.py:1\r\n\r\n# known\r\n  holder:b[*]  \r\n";
    let file = tempfile::NamedTempFile::new().unwrap();
    for bytes in [windows.as_bytes().to_vec(), windows.encode_utf16().flat_map(u16::to_le_bytes).collect()] {
        std::fs::write(file.path(), bytes).unwrap();
        assert_eq!(Suppressions::read(file.path()).as_ref(), Ok(&plain));
    }
    for bad in ["train.py", "sight:4", "site: # why", "steady site:a.py", "site:", "leak"] {
        assert!(
            Suppressions::parse(&format!("\n{bad}")).unwrap_err().to_string().starts_with("line 2"),
            "{bad}"
        );
    }
}

#[test]
fn a_diff_follows_lines_that_moved_and_names_what_else_differs() {
    let (mut before, mut after) = (simple(10, MIB), simple(10, 3 * MIB));
    for call in after.frames.iter_mut().flat_map(|frame| &mut frame.calls) {
        (call.file, call.line) = (Some("/elsewhere/train.py".into()), call.line.map(|line| line + 3));
    }
    before.process.facts.insert("torch".into(), "2.4.1".into());
    after.process.facts.insert("torch".into(), "2.11.0".into());
    let diff = diff(&report_of(before), &report_of(after));
    let [change] = &diff.changes[..] else { panic!("{diff:#?}") };
    assert_eq!((change.moved_from, change.site.line), (Some(4), Some(7)));
    assert_eq!((change.bytes_before, change.bytes_after), (10 * MIB, 30 * MIB));
    let text = vramtrace_report::diff::render(&diff, &Default::default());
    assert!(text.contains("+20.0 MiB") && text.contains("torch: 2.4.1 -> 2.11.0"), "{text}");
}

#[test]
fn two_marks_differ_by_what_was_kept_between_them() {
    let mut capture = simple(10, MIB);
    let origin = capture.blocks.iter().find(|block| block.size == MIB).unwrap().origin;
    for (name, blocks) in [("start", 2), ("end", 7)] {
        let moment =
            Moment { levels: vec![Level { origin, bytes: blocks * MIB, blocks }], ..Moment::default() };
        capture.marks.push(Mark { name: name.into(), moment });
    }
    let change = diff_marks(&capture, "start", "end").unwrap().changes.remove(0);
    assert_eq!((change.site.line, change.blocks_before, change.blocks_after), (Some(4), 2, 7));
    let error = diff_marks(&capture, "start", "middle").unwrap_err().to_string();
    assert_eq!(error, r#"no mark is named "middle"; the capture has "end", "start""#);
}
