//! A diff as text.

use super::text::page::{Page, clipped};
use super::text::{Ink, Style};
use vramtrace_analysis::words::{counted, size};
use vramtrace_analysis::{Change, Diff, Memory};

const MAX_CHANGES: usize = 8;

pub fn render(diff: &Diff, style: &Style) -> String {
    let mut page = Page::from_here(style);
    let (before, after) = (diff.bytes_before, diff.bytes_after);
    let simulated = if diff.simulated { ", on the simulated GPU" } else { "" };
    let title = format!(
        "vramtrace: {} live before, {} after ({}){simulated}",
        size(before),
        size(after),
        signed(before, after)
    );
    page.line(Ink::Bold, &title);
    page.gap();
    if diff.changes.is_empty() {
        page.headed(Ink::Green, "SAME", "no site grew or shrank");
    }
    let (grown, mut shrunk): (Vec<_>, Vec<_>) =
        diff.changes.iter().partition(|c| c.bytes_after > c.bytes_before);
    shrunk.reverse();
    for (ink, heading, changes) in [(Ink::Red, "GREW", grown), (Ink::Green, "SHRANK", shrunk)] {
        let shown = style.shown(changes.len(), MAX_CHANGES);
        changes[..shown].iter().for_each(|change| describe(&mut page, ink, heading, change));
        if shown < changes.len() {
            page.aside(&format!("and {}", counted((changes.len() - shown) as u64, "smaller change")));
        }
        page.gap();
    }
    for fact in &diff.facts {
        let [before, after] =
            [&fact.before, &fact.after].map(|value| clipped(value.as_deref().unwrap_or("not set")));
        page.headed(Ink::Yellow, "DIFFERS", &format!("{}: {before} -> {after}", clipped(&fact.name)));
    }
    page.finish()
}

fn describe(page: &mut Page, ink: Ink, heading: &str, change: &Change) {
    let (before, after) = (change.bytes_before, change.bytes_after);
    let memory = if change.memory == Memory::Host { " of host memory" } else { "" };
    let blocks = format!("{} to {}", change.blocks_before, counted(change.blocks_after, "block"));
    page.headed(
        ink,
        heading,
        &format!("{}{memory}: {} to {}, {blocks}", signed(before, after), size(before), size(after)),
    );
    let moved = change.moved_from.map(|line| format!("   (was line {line})")).unwrap_or_default();
    page.site("allocated", &change.site, &moved, 0);
    if let Some(holder) = &change.holder {
        page.labelled("held by", &clipped(holder));
    }
}

fn signed(before: u64, after: u64) -> String {
    format!("{}{}", if after < before { '-' } else { '+' }, size(before.abs_diff(after)))
}
