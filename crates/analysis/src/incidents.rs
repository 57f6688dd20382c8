//! Peaks, running out of memory, and misuse.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::context::Context;
use super::devices::{bytes_of, graph_pools_caveat, on_device};
use super::history::{Levels, levels_of};
use super::stacks::Amount;
use super::{MisuseReport, OutOfMemoryReport, ProcessReport, Share, paths, peak};
use vramtrace_capture::{Holder, Incident, Kind, Misuse, OriginId, OutOfMemory};

const MAX_HOLDERS: usize = 10;

/// Where PyTorch halves its request until one succeeds, to learn how large a cuDNN workspace it could have.
const PROBES: [&str; 2] = ["Allocator::cacheInfo", "generate_and_filter_plans"];
/// Where it catches the error and tries cuDNN's next plan.
const PLAN: &str = "run_conv_plan";

/// Adds each device's peak, each shortage and each misuse. Call once the findings are known.
pub fn extend(context: &Context, process: &mut ProcessReport) {
    let idle = process.findings.iter().filter(|finding| finding.is_idle).flat_map(|finding| &finding.origins);
    let idle: &peak::Idle = &idle.map(|level| level.origin).collect();
    for incident in &context.capture.incidents {
        match incident {
            Incident::OutOfMemory(incident) => {
                process.out_of_memory.extend(out_of_memory(context, idle, incident))
            }
            Incident::Misuse(incident) => process.misuse.push(misuse(context, incident)),
        }
    }
    for device in &mut process.devices {
        let known = context.capture.devices.iter().find(|known| known.index == device.index);
        device.peak = known.and_then(|known| peak::peak(context, idle, known));
    }
}

/// `None` for a failure that PyTorch asked for.
fn out_of_memory(context: &Context, idle: &peak::Idle, incident: &OutOfMemory) -> Option<OutOfMemoryReport> {
    let capture = context.capture;
    let passes_through = |name: &str| {
        let frames = capture.frames_of(capture.origin(incident.origin).native);
        frames.flat_map(|frame| &frame.calls).any(|call| call.function.contains(name))
    };
    if PROBES.into_iter().any(passes_through) {
        return None;
    }
    let device = capture.origin(incident.origin).space.device;
    let (levels, event) = (levels_of(&incident.moment.levels), incident.moment.event);
    let live = on_device(capture, &levels, device, Kind::is_live_on_device);
    let live_bytes = bytes_of(&live);
    let mut report = OutOfMemoryReport {
        device,
        event,
        millis: incident.moment.millis,
        step: peak::step_at(context, event),
        requested_bytes: incident.requested_bytes,
        site: context.stacks.site(incident.origin, Amount { bytes: incident.requested_bytes, blocks: 1 }),
        live_bytes,
        reserved_bytes: bytes_of(&on_device(capture, &levels, device, Kind::is_reserved_on_device))
            .max(live_bytes),
        device_free_bytes: incident.device_free_bytes,
        holders: shares(context, &live, event)
            .into_iter()
            .take(MAX_HOLDERS)
            .map(|share| share.build(context))
            .collect(),
        ..OutOfMemoryReport::default()
    };
    peak::shortage(context, idle, incident, &mut report);
    if let Some(caveat) = graph_pools_caveat(context).filter(|_| report.fragmentation) {
        report.cause += &format!("; {caveat}");
    }
    if passes_through(PLAN) {
        report.cause += ". This was a cuDNN workspace, and PyTorch goes on to its next plan if it has one";
    }
    Some(report)
}

/// What one holder, or one site, has of some levels.
pub struct Held<'a> {
    names: Vec<Name<'a>>,
    origins: Levels,
}

impl Held<'_> {
    fn build(self, context: &Context) -> Share {
        let mut amount = Amount::default();
        self.origins.iter().for_each(|&(_, part)| amount += part);
        let paths: Vec<_> = self.names.iter().filter_map(Name::path).collect();
        let shapes: Vec<_> = paths.iter().map(|&path| paths::shape(path.clone())).collect();
        let shared = paths::common(&Vec::from_iter(&shapes)).map_or(0, |common| common.steps.len());
        let parts: Vec<_> = paths.iter().map(|path| path.prefix(shared)).collect();
        let path = paths::fold(&Vec::from_iter(&parts));
        Share {
            holder: path.map(|path| path.to_string()).or_else(|| self.names.first().map(Name::text)),
            bytes: amount.bytes,
            blocks: amount.blocks,
            site: context.stacks.sites(self.origins).into_iter().next().unwrap_or_default(),
        }
    }
}

fn shares<'a>(context: &Context<'a>, levels: &Levels, event: u64) -> Vec<Held<'a>> {
    let mut shares = BTreeMap::new();
    for &(origin, whole) in levels {
        for (holder, amount) in holders_of(context, origin, whole, event) {
            let variable = holder.as_ref().and_then(Name::path).map(paths::variable);
            let label = holder.filter(|_| variable.is_none());
            let key = (variable, label, holder.is_none().then(|| context.stacks.key(origin)));
            let held = shares.entry(key).or_insert(Held { names: Vec::new(), origins: Vec::new() });
            held.names.extend(holder);
            held.origins.push((origin, amount));
        }
    }
    let mut shares: Vec<_> = shares.into_values().collect();
    shares.sort_by_cached_key(|held| Reverse(bytes_of(&held.origins)));
    shares
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Name<'a> {
    Path(&'a Holder),
    /// Of a library or an owner.
    Label(&'a str),
}

impl<'a> Name<'a> {
    fn path(&self) -> Option<&'a Holder> {
        if let Self::Path(path) = self { Some(path) } else { None }
    }

    pub fn text(&self) -> String {
        match *self {
            Self::Path(path) => path.to_string(),
            Self::Label(label) => label.into(),
        }
    }
}

/// An origin's memory at some event, by the name of its library, Python holder or owner.
pub fn holders_of<'a>(
    context: &Context<'a>,
    origin: OriginId,
    whole: Amount,
    event: u64,
) -> Vec<(Option<Name<'a>>, Amount)> {
    if let Some(library) = context.libraries.of(origin) {
        return vec![(Some(Name::Label(library.name)), whole)];
    }
    let owner = context.stacks.owner(origin).map(Name::Label);
    let portions =
        context.holders.at(origin, whole, event).into_iter().filter(|(_, amount)| amount.bytes > 0);
    portions
        .map(|(holding, amount)| (holding.and_then(|h| h.holder.as_ref()).map(Name::Path).or(owner), amount))
        .collect()
}

fn misuse(context: &Context, misuse: &Misuse) -> MisuseReport {
    let amount = Amount { bytes: misuse.size, blocks: 1 };
    let site = |origin| (origin != OriginId::NONE).then(|| context.stacks.site(origin, amount));
    MisuseReport {
        fault: misuse.fault,
        address: misuse.address,
        bytes: Some(misuse.size).filter(|&size| size > 0),
        offset: misuse.offset,
        owner: context.capture.owner(context.capture.origin(misuse.allocated).owner).map(str::to_owned),
        allocated: site(misuse.allocated),
        freed: site(misuse.freed),
    }
}
