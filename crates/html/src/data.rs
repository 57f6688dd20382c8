//! What the page is told: the JSON report, thinned to a chosen detail, with each frame stored once.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use serde_json::{Value, json};

use super::by_site::{BySite, add};
use super::flames::Flame;
use vramtrace_analysis::{
    DeviceReport, Finding, Group, MisuseReport, OutOfMemoryReport, ProcessReport, Report, Segment, Site,
    StackFrame,
};
use vramtrace_capture::total;
use vramtrace_report::text::harmless;

const MAX_POINTS: usize = 512;
/// Findings with a band of their own in one chart. More could not be told apart.
const MAX_BANDS: usize = 7;

pub struct Shown<'a> {
    pub group: &'a Group,
    pub process: &'a ProcessReport,
    pub flames: Vec<Flame>,
    pub by_site: Option<BySite>,
}

/// The most rows that a long list keeps. Every other limit follows from it.
#[derive(Clone, Copy)]
pub struct Detail {
    rows: usize,
}

impl Detail {
    pub fn decreasing() -> impl Iterator<Item = Self> {
        [2048, 512, 128, 32, 8, 2].into_iter().map(|rows| Self { rows })
    }

    fn few(self) -> usize {
        self.rows.isqrt()
    }

    fn frames(self) -> usize {
        (self.rows * 2).min(256)
    }

    fn characters(self) -> usize {
        (self.rows * 8).clamp(60, 500)
    }
}

pub fn page(report: &Report, groups: &[Shown], detail: Detail) -> Value {
    let mut builder = Builder { detail, frames: Vec::new(), frame_ids: FxHashMap::default() };
    let processes: Vec<_> = groups.iter().map(|shown| builder.process(report, shown)).collect();
    let mut page = json!({
        "version": env!("CARGO_PKG_VERSION"),
        "simulated": report.simulated,
        "process_count": report.processes.len(),
        "group_count": report.groups.len(),
        "unused_suppressions": first(&report.unused_suppressions, detail.rows),
    });
    page["processes"] = processes.into();
    page["frames"] = builder.frames.into();
    make_harmless(&mut page, detail.characters());
    page
}

type FrameKey<'a> = (&'a str, Option<&'a str>, Option<u32>, Option<&'a str>, bool);

struct Builder<'a> {
    detail: Detail,
    frames: Vec<Value>,
    frame_ids: FxHashMap<FrameKey<'a>, usize>,
}

impl<'a> Builder<'a> {
    fn process(&mut self, report: &Report, shown: &'a Shown) -> Value {
        let (process, detail) = (shown.process, self.detail);
        let members = shown.group.processes.iter().filter_map(|&index| report.processes.get(index));
        let ranks: Vec<_> = members.filter_map(|member| member.rank).take(detail.rows * 8).collect();
        let points = evenly(process.timeline.len(), MAX_POINTS);
        let out_of_memory: Vec<_> =
            first(&process.out_of_memory, detail.few()).iter().map(|it| self.out_of_memory(it)).collect();
        let misuse: Vec<_> = first(&process.misuse, detail.few()).iter().map(|it| self.misuse(it)).collect();

        let mut page = json!({
            "members": shown.group.processes.len(), "ranks": ranks, "differs": shown.group.differs,
            "pid": process.pid, "host": process.host, "command": first(&process.command, 8),
            "directory": process.directory, "way": process.way, "ending": process.ending,
            "millis": process.millis, "steps": process.steps, "judged": process.judged,
            "facts": process.facts.iter().take(detail.few() * 2).collect::<Vec<_>>(),
            "notes": first(&process.notes, detail.rows.max(8)),
            "parameters": first(&process.parameters, detail.few().min(5)),
            "points": points.iter().map(|&index| process.timeline[index]).collect::<Vec<_>>(),
            "charts": first(&charts(&process.findings, &points, detail), detail.few()),
            "finding_count": process.findings.len(),
            "leaked_bytes": process.leaked_bytes(),
            "out_of_memory": out_of_memory, "misuse": misuse,
        });
        if let Some(BySite { points, charts }) = &shown.by_site {
            let kept = evenly(points.len(), MAX_POINTS);
            let charts = first(charts, detail.few()).iter().map(|(device, bands)| {
                let thinned = |bytes: &[u64]| kept.iter().map(|&index| bytes[index]).collect::<Vec<_>>();
                let bands: Vec<_> = bands.iter().map(|(site, bytes)| (site, thinned(bytes))).collect();
                json!({"device": device, "bands": bands})
            });
            page["charts"] = charts.collect();
            page["points"] = kept.iter().map(|&index| json!(points[index])).collect();
            page["is_by_site"] = true.into();
        }
        page["devices"] =
            first(&process.devices, detail.few() * 2).iter().map(|it| device(it, detail)).collect();
        page["findings"] = first(&process.findings, detail.rows).iter().map(|it| self.finding(it)).collect();
        page["flames"] = first(&shown.flames, detail.few() * 2).iter().map(|it| self.flame(it)).collect();
        page
    }

    fn out_of_memory(&mut self, failure: &'a OutOfMemoryReport) -> Value {
        let holders = first(&failure.holders, 5).iter();
        let holders: Vec<_> = holders
            .map(|it| json!({"holder": it.holder, "bytes": it.bytes, "site": self.site(&it.site)}))
            .collect();
        json!({
            "holders": holders, "site": self.site(&failure.site),
            "device": failure.device, "event": failure.event, "step": failure.step,
            "requested_bytes": failure.requested_bytes, "cause": failure.cause,
        })
    }

    fn misuse(&mut self, misuse: &'a MisuseReport) -> Value {
        let [allocated, freed] =
            [&misuse.allocated, &misuse.freed].map(|it| it.as_ref().map(|it| self.site(it)));
        json!({
            "fault": misuse.fault, "bytes": misuse.bytes, "offset": misuse.offset, "owner": misuse.owner,
            "allocated": allocated, "freed": freed,
        })
    }

    fn finding(&mut self, finding: &'a Finding) -> Value {
        let sites: Vec<_> = first(&finding.sites, self.detail.few()).iter().map(|it| self.site(it)).collect();
        json!({
            "verdict": finding.verdict, "is_alarm": finding.is_alarm(), "device": finding.device,
            "bytes": finding.bytes, "blocks": finding.blocks, "bytes_per_step": finding.bytes_per_step,
            "stored_at": finding.stored_at, "growing": finding.growing, "holder": finding.holder, "what": finding.what,
            "also_held_by": first(&finding.also_held_by, 4), "advice": finding.advice,
            "suppressed_by": finding.suppressed_by, "site_count": finding.sites.len(), "sites": sites,
        })
    }

    fn site(&mut self, site: &'a Site) -> Value {
        json!({
            "file": site.file, "line": site.line, "function": site.function, "source": site.source,
            "bytes": site.bytes, "blocks": site.blocks, "backward": site.backward,
            "stack": self.stack(&site.stack),
        })
    }

    fn flame(&mut self, flame: &'a Flame) -> Value {
        let stacks = first(&flame.stacks, self.detail.rows).iter();
        let stacks: Vec<_> = stacks.map(|(bytes, stack)| (bytes, self.stack(stack))).collect();
        json!({"device": flame.device, "is_peak": flame.is_peak, "bytes": flame.bytes, "stacks": stacks})
    }

    /// A stack that is too deep keeps its outer frames, where the user's code is.
    fn stack(&mut self, stack: &'a [StackFrame]) -> Vec<usize> {
        let id_of = |frame: &'a StackFrame| {
            let key =
                (&*frame.function, frame.file.as_deref(), frame.line, frame.module.as_deref(), frame.user);
            *self.frame_ids.entry(key).or_insert_with(|| {
                self.frames.push(json!(frame));
                self.frames.len() - 1
            })
        };
        stack[stack.len().saturating_sub(self.detail.frames())..].iter().map(id_of).collect()
    }
}

/// For each device and the host, a band for each of its first findings that would show, and one for the rest.
fn charts(findings: &[Finding], points: &[usize], detail: Detail) -> Vec<Value> {
    let mut memories = BTreeMap::<_, Vec<(usize, &Finding)>>::new();
    for (index, finding) in findings.iter().enumerate().filter(|(_, finding)| !finding.timeline.is_empty()) {
        memories.entry((finding.device.is_none(), finding.device)).or_default().push((index, finding));
    }
    let height = |finding: &Finding| finding.timeline.iter().copied().max().unwrap_or(0);
    let charts = memories.into_iter().map(|((_, device), findings)| {
        let visible = findings.iter().map(|(_, finding)| height(finding)).max().unwrap_or(0) / 200;
        let (mut bands, mut rest) = (Vec::new(), Vec::new());
        for (index, finding) in findings {
            let levels = points.iter().map(|&point| finding.timeline.get(point).copied().unwrap_or(0));
            if bands.len() < MAX_BANDS
                && index < detail.rows
                && (finding.is_alarm() || height(finding) > visible)
            {
                bands.push((Some(index), levels.collect()));
            } else {
                add(&mut rest, levels);
            }
        }
        bands.extend((!rest.is_empty()).then_some((None, rest)));
        json!({"device": device, "bands": bands})
    });
    charts.collect()
}

fn device(device: &DeviceReport, detail: Detail) -> Value {
    let shown = first(&device.segments, (detail.rows / 4).max(1));
    let segments: Vec<_> = shown.iter().map(|it| segment(it, detail.rows * 4 / shown.len())).collect();
    json!({
        "index": device.index, "name": device.name, "total_bytes": device.total_bytes,
        "live_bytes": device.live_bytes, "reserved_bytes": device.reserved_bytes,
        "cached_bytes": device.cached_bytes, "not_reusable_bytes": device.not_reusable_bytes,
        "peak_live_bytes": device.peak_live_bytes, "peak_reserved_bytes": device.peak_reserved_bytes,
        "segments": segments,
    })
}

/// Past `limit` ranges, neighbours are drawn as one. It is as long as they are together, so that the free
/// share of the segment stays true.
fn segment(segment: &Segment, limit: usize) -> Value {
    let spans = segment.live.chunks(segment.live.len().div_ceil(limit.max(1)).max(1)).map(|spans| {
        let bytes = total(spans.iter().map(|span| span.bytes));
        (spans[0].offset, bytes, spans.iter().max_by_key(|span| span.bytes).and_then(|span| span.finding))
    });
    json!({"address": format!("{:#x}", segment.address), "bytes": segment.bytes, "live": spans.collect::<Vec<_>>()})
}

fn first<T>(items: &[T], count: usize) -> &[T] {
    &items[..items.len().min(count)]
}

/// At most `limit` indices below `length`, with the first and the last among them.
fn evenly(length: usize, limit: usize) -> Vec<usize> {
    if length <= limit {
        (0..length).collect()
    } else {
        (0..limit).map(|it| it * (length - 1) / (limit - 1)).collect()
    }
}

fn make_harmless(value: &mut Value, characters: usize) {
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
