//! The report as one page that needs no network and no other file.
//!
//! The page holds the report as JSON, and its script puts users' text into text nodes only. `data` writes the
//! findings. `timeline` and `window` gather what a capture knows of single moments, and `moments` writes that.

#![forbid(unsafe_code)]

mod data;
mod detail;
mod frames;
mod memory;
mod moments;
mod timeline;
mod window;

use serde_json::{Value, json};

use detail::{Detail, first};
use vramtrace_analysis::{Origins, ProcessReport, Report};
use vramtrace_capture::Capture;

/// With the script and the styles, a page stays under 5 MB.
const MAX_DATA_BYTES: usize = 4_500_000;
const MAX_GROUPS: usize = 16;
const MAX_SUPPRESSIONS: usize = 64;
const MAX_SUPPRESSION_CHARACTERS: usize = 200;

const PAGE: &str = include_str!("assets/page.html");
const STYLE: &str = include_str!("assets/page.css");
const SCRIPTS: [&str; 12] = [
    include_str!("assets/common.js"),
    include_str!("assets/stacks.js"),
    include_str!("assets/moments.js"),
    include_str!("assets/bands.js"),
    include_str!("assets/budget.js"),
    include_str!("assets/findings.js"),
    include_str!("assets/chart.js"),
    include_str!("assets/timeline.js"),
    include_str!("assets/flame.js"),
    include_str!("assets/segments.js"),
    include_str!("assets/table.js"),
    include_str!("assets/page.js"),
];

/// Renders the page. `capture_of` is called for the first process of each group, whose stacks and events the
/// page needs.
pub fn render(report: &Report, mut capture_of: impl FnMut(&ProcessReport) -> Option<Capture>) -> String {
    let groups = first(&report.groups, MAX_GROUPS);
    let (mut processes, mut room) = (Vec::new(), MAX_DATA_BYTES);
    for (index, group) in groups.iter().enumerate() {
        let Some(process) = group.processes.first().and_then(|&at| report.processes.get(at)) else {
            continue;
        };
        let capture = capture_of(process);
        let origins = capture.as_ref().map(Origins::new);
        let (recorded, mut json) = (capture.as_ref().zip(origins.as_ref()), String::new());
        for detail in Detail::decreasing() {
            json = embedded(&data::process(report, group, process, recorded, detail));
            if json.len() <= room / (groups.len() - index) {
                break;
            }
        }
        room = room.saturating_sub(json.len());
        processes.push(json);
    }
    let mut about = json!({
        "version": env!("CARGO_PKG_VERSION"),
        "simulated": report.simulated,
        "process_count": report.processes.len(),
        "group_count": report.groups.len(),
        "unused_suppressions": first(&report.unused_suppressions, MAX_SUPPRESSIONS),
    });
    data::make_harmless(&mut about, MAX_SUPPRESSION_CHARACTERS);
    let json = format!(r#"{{"about":{},"processes":[{}]}}"#, embedded(&about), processes.join(","));
    // The data is inserted last, so that text in it is never mistaken for a placeholder.
    PAGE.replace("/* style */", STYLE)
        .replace("/* script */", &SCRIPTS.concat())
        .replace("\"data goes here\"", &json)
}

/// With no `<` in it, nothing in the data can end its element.
fn embedded(value: &Value) -> String {
    value.to_string().replace('<', "\\u003c")
}

#[cfg(test)]
mod tests;
