//! Checks an untrusted capture, so that its readers' indexing cannot panic and their sums cannot overflow.

use super::Problem;
use crate::{
    Block, Capture, ChainId, Clock, Device, Event, Frame, FrameId, Incident, Level, Lives, Origin, OriginId,
    OwnerId, Place, Sample, Series, Tensors, Usage,
};

/// No address space is larger, and sums of this many bytes do not overflow.
const MAX_BYTES: u64 = 1 << 57;
/// For counts of events, passes and milliseconds.
const MAX_COUNT: u64 = 1 << 56;
const MAX_SERIES: usize = 32;
const MAX_SAMPLES: usize = 512;

pub fn validate(capture: &mut Capture) -> Result<(), Problem> {
    capture.usage.resize(capture.origins.len(), Usage::default());
    let checks = [
        (tables_are_sound(capture), "a stack refers to a frame that it does not hold"),
        (blocks_are_sound(capture), "a block has no stack, or an impossible size"),
        (history_is_sound(capture), "its history is out of order, too long, or refers to no stack"),
        (lives_are_sound(capture), "the lives of its blocks are impossible"),
        (extras_are_sound(capture), "a holder or an incident refers to no stack"),
        (tensors_are_sound(&capture.tensors), "a tensor refers to a shape or a module that it does not hold"),
    ];
    checks.iter().find(|(sound, _)| !sound).map_or(Ok(()), |(_, problem)| Err(Problem::Damaged(problem)))
}

fn has_origin(capture: &Capture, origin: OriginId) -> bool {
    (origin.0 as usize) < capture.origins.len()
}

fn has_frames(capture: &Capture, frames: &[FrameId]) -> bool {
    frames.iter().all(|id| (id.0 as usize) < capture.frames.len())
}

fn sum_is_sound(mut sizes: impl Iterator<Item = u64>) -> bool {
    sizes.try_fold(0, u64::checked_add).is_some_and(|sum| sum <= MAX_BYTES)
}

fn levels_are_sound(capture: &Capture, levels: &[Level]) -> bool {
    levels.iter().all(|level| has_origin(capture, level.origin))
        && levels.is_sorted_by(|a, b| a.origin < b.origin)
        && sum_is_sound(levels.iter().flat_map(|level| [level.bytes, level.blocks]))
}

fn tables_are_sound(capture: &Capture) -> bool {
    let has_module = |frame: &Frame| match frame.place {
        Place::Native { module, .. } => (module.0 as usize) < capture.modules.len(),
        Place::Python { .. } | Place::Named => true,
    };
    capture.frames.iter().all(has_module)
        && capture.chains.iter().all(|chain| has_frames(capture, &chain.frames))
        && capture.origins.iter().all(|origin| origin_is_sound(capture, origin))
}

fn origin_is_sound(capture: &Capture, origin: &Origin) -> bool {
    let has_chain = |chain: ChainId| (chain.0 as usize) < capture.chains.len();
    let has_owner = |owner: OwnerId| (owner.0 as usize) < capture.owners.len();
    has_chain(origin.native)
        && has_chain(origin.python)
        && has_owner(origin.owner)
        && origin.backward.is_none_or(|backward| {
            has_chain(backward.forward) && has_chain(backward.caller) && has_owner(backward.operator)
        })
}

fn blocks_are_sound(capture: &Capture) -> bool {
    let sound = |blocks: &[Block]| {
        sum_is_sound(blocks.iter().map(|block| block.size))
            && blocks.iter().all(|block| {
                has_origin(capture, block.origin) && block.address.checked_add(block.size).is_some()
            })
    };
    let are_sound = |events: &[Event]| {
        sum_is_sound(events.iter().map(|event| event.size))
            && events
                .iter()
                .all(|it| has_origin(capture, it.origin) && it.address.checked_add(it.size).is_some())
    };
    sound(&capture.blocks)
        && capture.layout.as_ref().is_none_or(|layout| sound(&layout.blocks))
        && are_sound(&capture.events)
        && capture.excerpts.iter().all(|excerpt| sound(&excerpt.end.blocks) && are_sound(&excerpt.events))
}

fn history_is_sound(capture: &Capture) -> bool {
    let process = &capture.process;
    process.events.max(process.millis).max(process.began_unix_millis) <= MAX_COUNT
        && sum_is_sound(capture.usage.iter().map(|usage| usage.allocations))
        && sum_is_sound(capture.gauges.iter().map(|gauge| gauge.1))
        && capture.series.len() <= MAX_SERIES
        && capture.series.iter().all(|series| series_is_sound(capture, series))
        && capture.marks.iter().all(|mark| levels_are_sound(capture, &mark.moment.levels))
        && capture.devices.iter().all(|device| device_is_sound(capture, device))
}

fn series_is_sound(capture: &Capture, series: &Series) -> bool {
    let path = if let Clock::Loop { path } = &series.clock { path.as_slice() } else { &[] };
    let is_sound = |sample: &Sample| {
        (series.began..=MAX_COUNT).contains(&sample.event)
            && sample.pass.max(sample.millis) <= MAX_COUNT
            && levels_are_sound(capture, &sample.changes)
            && sum_is_sound(sample.gauges.iter().map(|gauge| gauge.1))
    };
    has_frames(capture, path)
        && series.samples.len() <= MAX_SAMPLES
        && series.samples.is_sorted_by(|a, b| a.pass < b.pass && a.event <= b.event)
        && series.samples.iter().all(is_sound)
}

fn device_is_sound(capture: &Capture, device: &Device) -> bool {
    let sizes = [device.total_bytes, device.other_bytes].into_iter().flatten();
    levels_are_sound(capture, &device.peak.levels)
        && sum_is_sound(sizes.chain([device.peak_live_bytes, device.peak_reserved_bytes]))
}

fn tensors_are_sound(tensors: &Tensors) -> bool {
    let Tensors { descriptions, notes, requests, modules, .. } = tensors;
    let mut described = descriptions.iter().chain(requests.iter().map(|(_, tensor)| tensor));
    described.all(|tensor| tensor.module.is_none_or(|id| (id as usize) < modules.len()))
        && notes.iter().all(|note| (note.description as usize) < descriptions.len())
        && (0..).zip(modules).all(|(id, module)| module.parent.is_none_or(|parent| parent < id))
}

fn lives_are_sound(capture: &Capture) -> bool {
    let is_sound = |lives: &Lives| {
        let cohorts = || lives.freed.iter().chain(&lives.released);
        let climbs = [lives.highs, lives.backlog, lives.swelling];
        has_origin(capture, lives.origin)
            && cohorts()
                .all(|it| it.blocks > 0 && [it.first_birth, it.last_birth, it.death, MAX_COUNT].is_sorted())
            && sum_is_sound(cohorts().flat_map(|it| [it.blocks, it.bytes]))
            && climbs.iter().all(|it| {
                [it.rises, it.longest_pause, it.last.event, it.last.blocks].iter().all(|&n| n <= MAX_COUNT)
                    && it.last.bytes <= MAX_BYTES
            })
            && lives.reads.as_ref().is_none_or(|reads| (reads.reader.0 as usize) < capture.chains.len())
    };
    capture.lives.iter().flatten().all(is_sound)
}

fn extras_are_sound(capture: &Capture) -> bool {
    capture.walks.iter().all(|walk| {
        walk.holdings.iter().all(|holding| has_origin(capture, holding.origin))
            && walk.pages.as_ref().is_none_or(|pages| levels_are_sound(capture, pages))
            && sum_is_sound(walk.holdings.iter().flat_map(|holding| [holding.bytes, holding.blocks]))
    }) && capture.incidents.iter().all(|incident| match incident {
        Incident::OutOfMemory(oom) => {
            has_origin(capture, oom.origin) && levels_are_sound(capture, &oom.moment.levels)
        }
        Incident::Misuse(misuse) => {
            has_origin(capture, misuse.allocated) && has_origin(capture, misuse.freed)
        }
    })
}
