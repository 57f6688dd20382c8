//! Whole stacks with what they held, at each device's peak and at the end.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use vramtrace_analysis::{StackFrame, stack_of};
use vramtrace_capture::Capture;
use vramtrace_capture::{OriginId, total};

const MAX_STACKS: usize = 2048;
const MAX_DEVICES: usize = 16;

pub struct Flame {
    /// `None` for host memory.
    pub device: Option<u8>,
    pub is_peak: bool,
    pub bytes: u64,
    /// The largest, largest first.
    pub stacks: Vec<(u64, Vec<StackFrame>)>,
}

pub fn of(capture: &Capture) -> Vec<Flame> {
    let blocks = capture.before_teardown().map_or(&capture.blocks, |layout| &layout.blocks);
    let at_end = || blocks.iter().map(|block| (block.origin, block.size));

    let mut flames = Vec::new();
    for device in capture.devices.iter().take(MAX_DEVICES) {
        let at_peak = device.peak.levels.iter().map(|level| (level.origin, level.bytes));
        flames.push(flame(capture, Some(device.index), true, at_peak));
        flames.push(flame(capture, Some(device.index), false, at_end()));
    }
    flames.push(flame(capture, None, false, at_end()));
    flames.retain(|flame| flame.bytes > 0);
    flames
}

fn flame(
    capture: &Capture,
    device: Option<u8>,
    is_peak: bool,
    held: impl Iterator<Item = (OriginId, u64)>,
) -> Flame {
    let mut by_origin = BTreeMap::<OriginId, u64>::new();
    for (origin, bytes) in held {
        let space = capture.origin(origin).space;
        if device.map_or(space.kind.is_host(), |it| space.kind.is_live_on_device() && space.device == it) {
            let sum = by_origin.entry(origin).or_default();
            *sum = sum.saturating_add(bytes);
        }
    }
    let bytes = total(by_origin.values().copied());
    let mut origins: Vec<_> = by_origin.into_iter().collect();
    origins.sort_by_key(|&(_, bytes)| Reverse(bytes));
    let stacks = origins.iter().take(MAX_STACKS).map(|&(origin, bytes)| (bytes, stack_of(capture, origin)));
    Flame { device, is_peak, bytes, stacks: stacks.collect() }
}
