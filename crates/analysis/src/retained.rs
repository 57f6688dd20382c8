//! What a stretch of the program allocated and did not give back, for the pytest plugin.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::context::Context;
use super::history::levels_of_blocks;
use super::stacks::Amount;
use super::{Finding, Memory, Settings, Verdict};
use vramtrace_capture::{Block, Capture, Holder};

/// The `blocks` by holder, largest first, less what libraries keep and what the suppressions cover.
pub fn retained(capture: &Capture, blocks: &[Block], settings: &Settings) -> Vec<Finding> {
    let context = Context::new(capture);
    let mut groups = BTreeMap::new();
    for (origin, whole) in levels_of_blocks(blocks) {
        if context.libraries.of(origin).is_some() {
            continue;
        }
        let space = capture.origin(origin).space;
        let device = (!space.kind.is_host()).then_some(space.device);
        for (holding, amount) in context.holders.at(origin, whole, capture.process.events) {
            let holder = holding.and_then(|holding| holding.holder.clone());
            let also = holding
                .map(|holding| holding.also.iter().map(Holder::to_string).collect())
                .unwrap_or_default();
            let (_, sites) = groups.entry((device, holder)).or_insert((also, BTreeMap::new()));
            sites.entry(context.stacks.key(origin)).or_insert((origin, Amount::default())).1 += amount;
        }
    }
    let mut findings = Vec::new();
    for ((device, holder), (also_held_by, sites)) in groups {
        let mut sites: Vec<_> =
            sites.into_values().map(|(origin, amount)| context.stacks.site(origin, amount)).collect();
        sites.sort_by_key(|site| Reverse(site.bytes));
        let mut finding = Finding {
            verdict: Verdict::Leak,
            memory: if device.is_some() { Memory::Device } else { Memory::Host },
            device,
            bytes: sites.iter().map(|site| site.bytes).sum(),
            blocks: sites.iter().map(|site| site.blocks).sum(),
            also_held_by,
            sites,
            ..Finding::default()
        };
        holder.into_iter().for_each(|path| finding.set_holder(path, None));
        settings.suppressions.apply(&mut finding, &mut vec![false; settings.suppressions.len()]);
        findings.extend((finding.is_alarm() && finding.bytes > 0).then_some(finding));
    }
    findings.sort_by_key(|finding| Reverse(finding.bytes));
    findings
}
