//! The report as one page that needs no network and no other file.
//!
//! The page holds the report as JSON, and its script puts users' text into text nodes only.

#![forbid(unsafe_code)]

mod by_site;
mod data;
mod flames;

use data::Detail;
use vramtrace_analysis::{ProcessReport, Report};
use vramtrace_capture::Capture;

/// With the script and the styles, a page stays under 5 MB.
const MAX_DATA_BYTES: usize = 4_500_000;
const MAX_GROUPS: usize = 16;
/// With fewer steps, the timeline follows allocations and frees.
const MIN_STEPS_CHARTED: usize = 5;

const PAGE: &str = include_str!("assets/page.html");
const STYLE: &str = include_str!("assets/page.css");
const SCRIPTS: [&str; 7] = [
    include_str!("assets/common.js"),
    include_str!("assets/findings.js"),
    include_str!("assets/timeline.js"),
    include_str!("assets/flame.js"),
    include_str!("assets/segments.js"),
    include_str!("assets/table.js"),
    include_str!("assets/page.js"),
];

/// `capture_of` is asked for the process that stands for each group: flame graphs need every stack.
pub fn render(report: &Report, mut capture_of: impl FnMut(&ProcessReport) -> Option<Capture>) -> String {
    let groups = report.groups.iter().take(MAX_GROUPS).filter_map(|group| {
        let process = report.processes.get(*group.processes.first()?)?;
        let capture = capture_of(process);
        let flames = capture.as_ref().map(flames::of).unwrap_or_default();
        let by_site =
            capture.filter(|_| process.timeline.len() < MIN_STEPS_CHARTED).and_then(|it| by_site::of(&it));
        Some(data::Shown { group, process, flames, by_site })
    });
    let groups: Vec<_> = groups.collect();

    let mut json = String::new();
    for detail in Detail::decreasing() {
        // With no `<` in it, nothing in the data can end its element.
        json = data::page(report, &groups, detail).to_string().replace('<', "\\u003c");
        if json.len() <= MAX_DATA_BYTES {
            break;
        }
    }
    // The data goes in last, so that it is not searched for the other places.
    PAGE.replace("/* style */", STYLE)
        .replace("/* script */", &SCRIPTS.concat())
        .replace("\"data goes here\"", &json)
}

#[cfg(test)]
mod tests;
