//! What a test retained, as text.

use super::text::Style;
use super::text::page::{Page, clipped};
use super::text::style::Ink;
use crate::analysis::Finding;
use crate::analysis::words::{counted, size};

const MAX_FINDINGS: usize = 5;
const MAX_SITES: usize = 3;

pub fn render(findings: &[Finding], simulated: bool, style: &Style) -> String {
    let mut page = Page::new(style);
    let directory = std::env::current_dir().unwrap_or_default();
    page.directory = directory.to_str().unwrap_or_default();
    let bytes = size(findings.iter().map(|finding| finding.bytes).sum());
    let simulated = if simulated { ", on the simulated GPU" } else { "" };
    page.line(Ink::Bold, &format!("vramtrace: the test retained {bytes}{simulated}"));
    for finding in findings.iter().take(MAX_FINDINGS) {
        page.gap();
        let place =
            finding.device.map_or_else(|| "in host memory".into(), |index| format!("on cuda:{index}"));
        page.headed(
            Ink::Red,
            "KEPT",
            &format!("{} {place} in {}", size(finding.bytes), counted(finding.blocks, "block")),
        );
        for (index, site) in finding.sites.iter().take(MAX_SITES).enumerate() {
            page.site(if index == 0 { "allocated" } else { "" }, site, "", 1);
        }
        page.labelled("held by", &clipped(finding.holder.as_deref().unwrap_or("no holder was found")));
        finding.also_held_by.iter().for_each(|other| page.labelled("also by", &clipped(other)));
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
