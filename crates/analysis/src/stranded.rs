//! Reserved memory that piles up with no live block in it.
//!
//! PyTorch keeps a freed segment for the stream, or the CUDA graph, that first used it. So if it asks the driver for a
//! segment while one as large lies empty, that one is stranded.

use std::collections::BTreeMap;

use vramtrace_capture::{Block, Kind, OriginId, fact};

use super::context::Context;
use super::devices::Map;
use super::piles::MIN_RISES;
use super::remedies::Remedy;
use super::stacks::Amount;
use super::verdicts::{Growing, Reason};
use super::{DeviceReport, Finding, Verdict};

pub fn finding(context: &Context, device: &DeviceReport, map: &Map) -> Option<Finding> {
    let mut empty = BTreeMap::<OriginId, Vec<&Block>>::new();
    for page in
        map.empty_pages().filter(|it| context.capture.origin(it.origin).space.kind == Kind::FrameworkPages)
    {
        empty.entry(page.origin).or_default().push(page);
    }
    empty.retain(|_, pages| {
        pages.sort_by_key(|page| page.birth);
        // Ever larger requests need ever larger segments, on one stream too.
        let (early, late) = pages.split_at(pages.len().div_ceil(4));
        let largest = early.iter().map(|page| page.size).max();
        let needless = late.iter().filter(|page| Some(page.size) <= largest).count();
        needless as u64 + 1 >= MIN_RISES && 2 * needless > late.len()
    });
    let origins: Vec<OriginId> = empty.keys().copied().collect();
    let pile = context.lifetimes.pile(&origins).filter(|pile| pile.rises >= MIN_RISES)?;
    let Amount { bytes, blocks } = pile.amount();
    let idle: u64 = empty.values().flatten().map(|page| page.size).sum();
    // Segments that were once all in use at the same time are an ordinary cache.
    if device.peak_reserved_bytes.saturating_sub(device.peak_live_bytes).min(idle) < bytes / 3 * 2 {
        return None;
    }
    let unit = context.loops.unit(pile.origin(), &pile.events());
    let pace = pile.pace(&context.loops[unit]);
    if pace.rises < MIN_RISES || context.loops[unit].is_in_model {
        return None;
    }
    let is_growing = context.loops[unit].passes.saturating_sub(pace.last + 1) <= 2 * pace.pause;
    let has_graphs = context.capture.process.facts.contains_key(fact::CUDA_GRAPHS);
    let mut finding = Finding {
        verdict: if is_growing { Verdict::Leak } else { Verdict::Fragmentation },
        device: Some(device.index),
        bytes,
        blocks,
        what: Some("reserved memory with no tensor in it".into()),
        holder: Some("PyTorch's cache".into()),
        reason: Some("new segments were reserved while others as large lay empty".into()),
        advice: if has_graphs { Remedy::OneGraphPool } else { Remedy::OneStream }.to_string(),
        sites: context.stacks.sites(pile.parts.iter().copied()),
        is_apart: true,
        ..Finding::default()
    };
    if is_growing {
        let (amount, full_at) = (pile.amount(), pile.events().end);
        let growing = Growing {
            reason: Reason::NeverRead,
            amount,
            unit,
            pace,
            by_copying: false,
            full_at,
            released_at: u64::MAX,
        };
        super::growth::measure(context, &growing, &mut finding);
    }
    (is_growing || bytes >= super::devices::MIN_FRAGMENTATION.max(device.reserved_bytes / 5))
        .then_some(finding)
}
