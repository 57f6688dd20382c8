//! Writes the page's data for one process: its JSON report, cut down to a chosen level of detail.

use serde_json::{Value, json};

use super::detail::{Detail, evenly, first};
use super::frames::{Frames, place};
use super::moments;
use vramtrace_analysis::{
    Budget, DeviceReport, Finding, Group, HostReport, MisuseReport, Now, Origins, OutOfMemoryReport, Point,
    ProcessReport, Report, Site, TensorReport,
};
use vramtrace_capture::Capture;
use vramtrace_report::text::{failure, findings, harmless};

/// Only this many findings have stacks with their sites. The others' stacks can be found in the table of a
/// moment.
const STACKED_FINDINGS: usize = 8;
const MAX_SITES: usize = 3;
const MAX_BUDGET_ROWS: usize = 12;

pub fn process(
    report: &Report,
    group: &Group,
    process: &ProcessReport,
    recorded: Option<(&Capture, &Origins)>,
    detail: Detail,
) -> Value {
    let mut builder = Builder { detail, frames: Frames::new(detail) };
    let members = group.processes.iter().filter_map(|&index| report.processes.get(index));
    let ranks: Vec<_> = members.filter_map(|member| member.rank).take(detail.rows * 8).collect();
    let mut page = json!({
        "members": group.processes.len(), "ranks": ranks, "differs": group.differs,
        "pid": process.pid, "host": process.host, "command": first(&process.command, 8),
        "directory": process.directory, "way": process.way, "ending": process.ending,
        "millis": process.millis, "steps": process.steps, "judged": process.judged,
        "unexplained_bytes": process.unexplained_bytes, "failure": failure(process),
        "event": process.event, "step": process.step_of_findings(),
        "points": evenly(&step_ends(process), detail.rows * 4).collect::<Vec<_>>(),
        "facts": process.facts.iter().take(detail.few() * 2).collect::<Vec<_>>(),
        "notes": first(&process.notes, detail.rows.max(8)),
        "parameters": first(&process.parameters, detail.few().min(5)),
        "finding_count": process.findings.len(), "leaked_bytes": process.leaked_bytes(),
        "memories": [], "sites": [], "stacks": [],
    });
    page["findings"] = builder.findings(&process.findings, STACKED_FINDINGS);
    page["now"] = process.now.as_ref().map(|now| builder.now(now)).into();
    page["shortages"] = process.out_of_memory.iter().map(|it| json!([it.device, it.event])).collect();
    page["shortage"] = process.out_of_memory.last().map(|it| builder.shortage(it)).into();
    page["misuse"] = first(&process.misuse, detail.few()).iter().map(|it| builder.misuse(it)).collect();
    page["devices"] = first(&process.devices, detail.few() * 2).iter().map(|it| builder.device(it)).collect();
    page["ram"] = process.host_memory.as_ref().and_then(|host| ram(host, detail)).into();
    if let Some(recorded) = recorded {
        moments::add(&mut page, process, recorded, &mut builder.frames, detail);
    }
    (page["frames"], page["nodes"]) = (builder.frames.frames.into(), json!(builder.frames.nodes));
    make_harmless(&mut page, detail.characters());
    page
}

/// The timeline's points that end a step. A short loop is sampled by a loop within it, so it has other points too.
fn step_ends(process: &ProcessReport) -> Vec<Point> {
    let mut points = process.timeline.clone();
    points.dedup_by_key(|point| point.step);
    points.retain(|point| point.step > 0);
    points
}

struct Builder {
    detail: Detail,
    frames: Frames,
}

impl Builder {
    fn site(&mut self, site: &Site, has_stack: bool) -> Value {
        let mut page = place(site);
        (page["bytes"], page["library"]) = (site.bytes.into(), json!(site.library));
        page["nodes"] = json!(has_stack.then(|| self.frames.of_site(&site.stack)));
        page
    }

    fn findings(&mut self, findings: &[Finding], stacked: usize) -> Value {
        let shown = first(findings, self.detail.rows).iter().enumerate();
        shown.map(|(index, finding)| self.finding(finding, index < stacked)).collect()
    }

    fn finding(&mut self, finding: &Finding, has_stacks: bool) -> Value {
        let sites: Vec<_> =
            first(&finding.sites, MAX_SITES).iter().map(|it| self.site(it, has_stacks)).collect();
        json!({
            "verdict": finding.verdict, "is_alarm": finding.is_alarm(), "device": finding.device,
            "bytes": finding.bytes, "blocks": finding.blocks, "bytes_per_step": finding.bytes_per_step,
            "pace": findings::pace(finding), "why": findings::why(finding),
            "share_of_peak": finding.share_of_peak, "is_idle": finding.is_idle, "is_apart": finding.is_apart,
            "has_blocks": !finding.origins.is_empty(), "stored_at": finding.stored_at, "growing": finding.growing, "holder": finding.holder,
            "what": finding.what, "role": finding.role, "is_described_by_holder": finding.is_described_by_holder(),
            "also_held_by": first(&finding.also_held_by, self.detail.few()), "advice": finding.advice,
            "suppressed_by": finding.suppressed_by, "site_count": finding.sites.len(), "sites": sites,
        })
    }

    fn now(&mut self, now: &Now) -> Value {
        json!({
            "event": now.event, "is_at_end": now.is_at_end, "summary": now.summary,
            "devices": first(&now.devices, self.detail.few() * 2), "findings": self.findings(&now.findings, 0),
        })
    }

    fn tensor(&mut self, tensor: &TensorReport) -> Value {
        json!({
            "bytes": tensor.bytes, "count": tensor.count, "description": tensor.description,
            "operator": tensor.operator, "module": tensor.module, "holder": tensor.holder,
            "role": tensor.role.words(), "site": place(&tensor.site),
        })
    }

    fn budget(&mut self, budget: &Budget) -> Value {
        let rows = self.detail.few().min(MAX_BUDGET_ROWS);
        let modules = first(&budget.by_module, rows).iter();
        let modules = modules.map(
            |it| json!({"module": it.module, "class": it.class, "layers": it.layers, "bytes": it.bytes}),
        );
        json!({
            "roles": budget.by_role.iter().map(|(role, bytes)| (role.words(), bytes)).collect::<Vec<_>>(),
            "modules": modules.collect::<Vec<_>>(),
            "largest": first(&budget.largest, rows).iter().map(|it| self.tensor(it)).collect::<Vec<_>>(),
        })
    }

    fn shortage(&mut self, failure: &OutOfMemoryReport) -> Value {
        json!({
            "device": failure.device, "event": failure.event, "phase": failure.phase, "kind": failure.kind,
            "cause": failure.cause, "site": self.site(&failure.site, true), "live_bytes": failure.live_bytes,
            "requested_bytes": failure.requested_bytes, "requested": self.tensor(&failure.requested),
            "budget": self.budget(&failure.budget), "remedies": first(&failure.remedies, self.detail.few()),
        })
    }

    fn device(&mut self, device: &DeviceReport) -> Value {
        let peak = device.peak.as_ref().map(|peak| {
            json!({
                "event": peak.event, "phase": peak.phase, "live_bytes": peak.live_bytes,
                "usual_peak_bytes": peak.usual_peak_bytes, "budget": self.budget(&peak.budget),
                "remedies": first(&peak.remedies, self.detail.few()),
            })
        });
        json!({
            "index": device.index, "name": device.name, "total_bytes": device.total_bytes,
            "other_bytes": device.other_bytes, "peak_live_bytes": device.peak_live_bytes,
            "peak_reserved_bytes": device.peak_reserved_bytes, "peak": peak,
        })
    }

    fn misuse(&mut self, misuse: &MisuseReport) -> Value {
        let [allocated, freed] =
            [&misuse.allocated, &misuse.freed].map(|it| it.as_ref().map(|it| self.site(it, true)));
        json!({
            "fault": misuse.fault, "bytes": misuse.bytes, "offset": misuse.offset, "owner": misuse.owner,
            "allocated": allocated, "freed": freed,
        })
    }
}

/// Only `--host` tells what resident memory is made of.
fn ram(host: &HostReport, detail: Detail) -> Option<Value> {
    let mut parts = json!(host.split.as_ref()?);
    parts["files"] = json!(host.files);
    let history: Vec<_> = evenly(&host.history, detail.rows * 4).collect();
    Some(json!({"resident": host.resident, "parts": parts, "step": host.step, "history": history}))
}

pub fn make_harmless(value: &mut Value, characters: usize) {
    match value {
        Value::String(text) => {
            if let Some((end, _)) = text.char_indices().nth(characters) {
                text.replace_range(end.., "…");
            }
            *text = harmless(text);
        }
        Value::Array(items) => items.iter_mut().for_each(|item| make_harmless(item, characters)),
        Value::Object(fields) => fields.values_mut().for_each(|field| make_harmless(field, characters)),
        _ => {}
    }
}
