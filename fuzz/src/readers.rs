//! Any bytes must give an error or a report: never a panic, a hang or a terminal escape.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::sync::LazyLock;

use vramtrace::internal::ledger::Replay;
use vramtrace::internal::options::{Options, parse_size};
use vramtrace_analysis::{self as analysis, Settings, Suppressions};
use vramtrace_capture::{Capture, Kind, Place, Process, Space, format};
use vramtrace_html as html;
use vramtrace_report::text::{self, Style};
use vramtrace_report::{diff, json};
use vramtrace_snapshot as torch;

fn assert_no_escapes(text: &str) {
    assert!(!text.contains(|c: char| c.is_control() && c != '\n'), "{text:?}");
}

fn report_in_every_form(capture: Capture) {
    let report = analysis::analyse(std::slice::from_ref(&capture), &Settings::default());
    let mut style = Style::plain();
    assert_no_escapes(&text::render(&report, &style));
    style.full = true;
    assert_no_escapes(&text::render(&report, &style));
    assert_no_escapes(&diff::render(&analysis::diff(&Default::default(), &report), &style));
    json::render(&report);
    torch::export(&capture);
    html::render(&report, |_| Some(capture.clone()));
}

pub fn capture(bytes: &[u8]) {
    if let Ok(capture) = format::decode(bytes) {
        assert_eq!(format::decode(&format::encode(&capture)).as_ref(), Ok(&capture));
        report_in_every_form(capture);
    }
}

pub fn snapshot(bytes: &[u8]) {
    let outcomes = [torch::Snapshot::from_pickle(|| Ok(bytes)), torch::Snapshot::from_json(bytes)];
    for snapshot in outcomes.iter().flatten() {
        report_in_every_form(torch::import(snapshot, torch::Events::All).unwrap());
    }
}

pub fn suppressions(bytes: &[u8]) {
    static LEAK: LazyLock<Capture> = LazyLock::new(|| {
        let mut replay = Replay::new(Process::default()).unwrap();
        let frame = replay.frame(Place::Python { instruction: 0 }, "entraîne", "/home/é/train.py", 7);
        let origin = replay.origin(Space { kind: Kind::Tensor, device: 0 }, &[], &[frame], "history[*]");
        (0..12).for_each(|step| replay.allocate(origin, step << 20, 1 << 20, 0));
        replay.finish()
    });
    match Suppressions::parse(&String::from_utf8_lossy(bytes)) {
        Ok(suppressions) => {
            let report =
                analysis::analyse(std::slice::from_ref(&LEAK), &Settings { suppressions, leak_threshold: 0 });
            assert_no_escapes(&text::render(&report, &Style::plain()));
        }
        Err(error) => assert_no_escapes(&error.to_string()),
    }
}

pub fn options(bytes: &[u8]) {
    let (_, bad) = Options::parse(|_| Some(OsString::from_vec(bytes.to_vec())));
    assert!(bad.iter().all(|value| !value.to_string().contains(char::is_control)));
    if let Ok(size) = parse_size(&String::from_utf8_lossy(bytes)) {
        assert_eq!(parse_size(&format!("{size} B")), Ok(size));
    }
}
