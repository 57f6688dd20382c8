//! What filled a device, at a shortage or at a healthy peak, and what to change.

use std::cmp::Reverse;

use super::page::{Page, clipped};
use super::style::Ink;
use vramtrace_analysis::words::{counted, size};
use vramtrace_analysis::{
    Budget, BudgetRole, OutOfMemoryReport, ProcessReport, Saving, ShortageKind, StepPhase, TensorReport,
};

const MAX_HOLDERS: usize = 3;
const MAX_TENSORS: usize = 3;
const MAX_REMEDIES: usize = 3;
const MAX_REMEDIES_WHEN_HEALTHY: usize = 2;
/// A role or a tensor with less than this part of what is live gets no line of its own.
const LEAST_SHARE: u64 = 50;

/// The last time is the one that ended the program, if any did.
pub fn out_of_memory(page: &mut Page, process: &ProcessReport) {
    let times = process.out_of_memory.len();
    for incident in &process.out_of_memory[if page.style.full { 0 } else { times.saturating_sub(1) }..] {
        let when = when(incident.phase, incident.step);
        let mut text = format!("on cuda:{}{when}: {}", incident.device, headline(incident.kind));
        if times > 1 && !page.style.full {
            text += &format!(" (the last of {} recorded)", counted(times as u64, "time"));
        }
        page.headed(Ink::Red, "OUT OF MEMORY", &text);
        page.wrapped("cause", &incident.cause);
        request(page, incident);
        budget(page, &incident.budget);
        if incident.budget.largest.iter().any(|tensor| tensor.shape.is_some()) {
            largest(page, &incident.budget);
        } else {
            holders(page, incident);
        }
        remedies(page, &incident.remedies, MAX_REMEDIES, true);
        page.gap();
    }
}

/// With an alarm or a shortage to read, the peak waits for `--all`.
pub fn healthy(page: &mut Page, process: &ProcessReport) {
    let is_calm =
        process.out_of_memory.is_empty() && !process.findings.iter().any(|finding| finding.is_alarm());
    for device in &process.devices {
        let Some(peak) = &device.peak else { continue };
        let has_model = peak.phase.is_some() || peak.budget.by_role.get(BudgetRole::Parameter) > 0;
        if !(has_model && (page.style.full || is_calm && !peak.remedies.is_empty())) {
            continue;
        }
        let mut text =
            format!("{} on cuda:{}{}", size(peak.live_bytes), device.index, when(peak.phase, peak.step));
        if let Some(usual) =
            peak.usual_peak_bytes.filter(|&usual| usual > 0 && usual < peak.live_bytes / 3 * 2)
        {
            text +=
                &format!(": {:.1} times the usual {}", peak.live_bytes as f64 / usual as f64, size(usual));
        }
        page.gap();
        page.headed(Ink::Bold, "PEAK", &text);
        budget(page, &peak.budget);
        if page.style.full {
            largest(page, &peak.budget);
        }
        remedies(page, &peak.remedies, MAX_REMEDIES_WHEN_HEALTHY, false);
        page.gap();
    }
}

fn headline(kind: ShortageKind) -> &'static str {
    match kind {
        ShortageKind::ModelState => "what lasts from step to step does not fit",
        ShortageKind::Activations => "activations do not fit",
        ShortageKind::Growth => "growth has filled the device",
        ShortageKind::Spike => "a spike in one step",
        ShortageKind::Fragmentation => "fragmentation",
        ShortageKind::TooLarge => "one request is too large",
        ShortageKind::Elsewhere => "the memory is not this process's to use",
    }
}

/// `ended` steps come before the one that is meant, and people count from 1.
fn when(phase: Option<StepPhase>, ended: Option<u64>) -> String {
    let phase = phase.map(|phase| match phase {
        StepPhase::Forward => "the forward pass",
        StepPhase::Backward => "the backward pass",
        StepPhase::Optimizer => "the optimizer",
        StepPhase::Evaluation => "evaluation",
    });
    let phase = phase.map(|phase| format!(", in {phase}")).unwrap_or_default();
    phase
        + &ended
            .filter(|&ended| ended > 0)
            .map(|it| format!(", after {}", counted(it, "step")))
            .unwrap_or_default()
}

fn request(page: &mut Page, incident: &OutOfMemoryReport) {
    let mut text = size(incident.requested_bytes);
    text.extend(
        Some(described(&incident.requested)).filter(|it| !it.is_empty()).map(|it| format!(", {it},")),
    );
    text += &format!(" with {} live", size(incident.live_bytes));
    text.extend(incident.device_free_bytes.map(|free| format!(" and {} free", size(free))));
    page.wrapped("asked for", &text);
    page.site("asked at", &incident.site, "", 1);
}

/// `float32[8, 512, 50257] from linear in lm_head`
fn described(tensor: &TensorReport) -> String {
    let parts = [
        tensor.description.clone(),
        tensor.operator.as_deref().map(|operator| format!("from {}", clipped(operator))),
        tensor.module.as_deref().map(|module| format!("in {}", clipped(module))),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(" ")
}

/// A line for each role, with the module that has the most of it.
fn budget(page: &mut Page, budget: &Budget) {
    let mut roles: Vec<_> = budget.by_role.iter().filter(|&(_, bytes)| bytes > 0).collect();
    roles.sort_by_key(|&(_, bytes)| Reverse(bytes));
    let least = if page.style.full { 0 } else { budget.by_role.total() / LEAST_SHARE };
    let (large, small) = roles.split_at(roles.partition_point(|&(_, bytes)| bytes >= least));
    let mut label = "live";
    for &(role, bytes) in large {
        let most = budget.by_module.iter().rev().max_by_key(|share| share.by_role.get(role));
        let most = most.filter(|share| share.by_role.get(role) >= (bytes / 10).max(1)).map(|share| {
            let layers = if share.layers > 1 {
                format!(", {}", counted(share.layers, "layer"))
            } else {
                String::new()
            };
            format!("{} in {}{layers}", size(share.by_role.get(role)), clipped(&share.module))
        });
        let line = format!("{:>9}  {:17}{}", size(bytes), role.words(), most.unwrap_or_default());
        page.labelled(std::mem::take(&mut label), line.trim_end());
    }
    if !small.is_empty() {
        let bytes = vramtrace_capture::total(small.iter().map(|&(_, bytes)| bytes));
        let words: Vec<_> = small.iter().map(|(role, _)| role.words()).collect();
        page.labelled(label, &format!("{:>9}  {}", size(bytes), words.join(", ")));
    }
    let mut label = "modules";
    for share in budget.by_module.iter().filter(|_| page.style.full) {
        let (module, class) = (clipped(&share.module), clipped(&share.class));
        let what =
            if share.layers > 1 { format!("{} of {class}", counted(share.layers, "layer")) } else { class };
        page.labelled(std::mem::take(&mut label), &format!("{:>9}  {module} ({what})", size(share.bytes)));
    }
}

fn largest(page: &mut Page, budget: &Budget) {
    let mut label = "largest";
    let least = if page.style.full { 0 } else { budget.by_role.total() / LEAST_SHARE };
    let shown = budget.largest.iter().take(page.style.shown(budget.largest.len(), MAX_TENSORS));
    for tensor in shown.filter(|tensor| tensor.site.bytes >= least) {
        let times = if tensor.count > 1 { format!("{} x ", tensor.count) } else { String::new() };
        let mut parts = vec![format!("{times}{}", described(tensor)), page.place_of(&tensor.site)];
        // The path to what a graph has saved is the same for every activation.
        let is_telling = |holder: &&String| {
            page.style.full || tensor.role != BudgetRole::Activation || !holder.contains(" -> ")
        };
        parts.extend(
            tensor.holder.as_ref().filter(is_telling).map(|holder| format!("held by {}", clipped(holder))),
        );
        parts.retain(|part| !part.is_empty());
        page.labelled(
            std::mem::take(&mut label),
            &format!("{:>9}  {}", size(tensor.site.bytes), parts.join(", ")),
        );
    }
}

fn holders(page: &mut Page, incident: &OutOfMemoryReport) {
    let mut label = "largest";
    for share in incident.holders.iter().take(page.style.shown(incident.holders.len(), MAX_HOLDERS)) {
        let held = match &share.holder {
            Some(holder) => format!("held by {}, {}", clipped(holder), page.place_of(&share.site)),
            None => page.quote(&share.site),
        };
        page.labelled(std::mem::take(&mut label), &format!("{:>9}  {held}", size(share.bytes)));
    }
}

fn remedies(page: &mut Page, remedies: &[Saving], most: usize, is_shortage: bool) {
    let mut label = if is_shortage { "fix" } else { "lower it" };
    for remedy in remedies.iter().take(page.style.shown(remedies.len(), most)) {
        let verdict = match remedy.enough {
            Some(true) => ", enough",
            Some(false) => ", not enough alone",
            None if is_shortage => ", may be enough",
            None => "",
        };
        let text = format!("-{}{verdict}: {}", size(remedy.saves_bytes), clipped(&remedy.action));
        page.wrapped(std::mem::replace(&mut label, "or"), &text);
    }
}
