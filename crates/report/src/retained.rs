//! What a test retained, as text.

use super::text::findings::location;
use super::text::page::{Page, clipped};
use super::text::{Ink, Style};
use vramtrace_analysis::Finding;
use vramtrace_analysis::words::{counted, size};

const MAX_FINDINGS: usize = 5;
const MAX_SITES: usize = 3;

pub fn render(findings: &[Finding], simulated: bool, style: &Style) -> String {
    let mut page = Page::from_here(style);
    let bytes = size(findings.iter().map(|finding| finding.bytes).sum());
    let simulated = if simulated { ", on the simulated GPU" } else { "" };
    page.line(Ink::Bold, &format!("vramtrace: the test retained {bytes}{simulated}"));
    for finding in findings.iter().take(MAX_FINDINGS) {
        page.gap();
        let place = location(finding);
        page.headed(
            Ink::Red,
            "KEPT",
            &format!("{} {place} in {}", size(finding.bytes), counted(finding.blocks, "block")),
        );
        for (index, site) in finding.sites.iter().take(MAX_SITES).enumerate() {
            page.site(if index == 0 { "allocated" } else { "" }, site, "", 1);
        }
        page.labelled("held by", &clipped(finding.holder.as_deref().unwrap_or("no holder was found")));
        finding.also_held_by.iter().for_each(|other| page.labelled("and by", &clipped(other)));
    }
    if findings.len() > MAX_FINDINGS {
        page.gap();
        page.line(
            Ink::Dim,
            &format!("and {}", counted((findings.len() - MAX_FINDINGS) as u64, "smaller finding")),
        );
    }
    page.finish()
}
