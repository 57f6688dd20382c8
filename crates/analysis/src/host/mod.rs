//! Host memory: what is true of it and not of a device's.

mod fragmentation;
mod heap;
mod pinned;
mod private;
mod resident;
mod sources;

pub use resident::together;

use super::claims::Claim;
use super::context::Context;
use super::words::size;
use super::{Finding, ProcessReport, Verdict};
use sources::Sources;
use vramtrace_capture::{Kind, total};

/// Tensors that a package makes as it is imported are not worth a finding unless they are this large.
const MIN_IMPORTED_BYTES: u64 = 4 << 20;

/// Adds the claims on the heap and on mappings. They are sampled, so no one origin can be judged alone.
pub fn revise<'a>(context: &Context<'a>, claims: &mut Vec<Claim<'a>>) {
    let sources = Sources::new(context.capture);
    claims.retain(|claim| match context.capture.origin(claim.origin).space.kind {
        Kind::HostTensor if claim.verdict == Verdict::Steady && sources.is_import(claim.origin) => {
            claim.amount.bytes >= MIN_IMPORTED_BYTES
        }
        _ => true,
    });
    pinned::revise(context, &sources, claims);
    let on_heap = heap::claims(context, &sources, claims);
    claims.extend(on_heap);
}

pub fn name_pinned_cache(context: &Context, claims: &mut [Claim]) {
    pinned::revise(context, &Sources::new(context.capture), claims);
}

/// Adds what no block accounts for. Findings are sorted afterwards.
pub fn extend(context: &Context, report: &mut ProcessReport) {
    let Some(readings) = resident::Readings::new(context) else { return };
    let host = readings.report(context);
    if host.split.is_some() {
        report.findings.extend(fragmentation::finding(context, &readings, &host));
        report.findings.extend(private::finding(context, &readings));
    }
    let has_grown = |finding: &&Finding| {
        finding.device.is_none() && (finding.growing.is_some() || finding.verdict == Verdict::Library)
    };
    let explained = total(report.findings.iter().filter(has_grown).map(|finding| finding.bytes));
    if let Some(growth) =
        readings.lasting_growth(|it| it.anonymous()).filter(|&growth| growth / 2 > explained)
    {
        let rate = host.resident.bytes_per_step.filter(|&rate| rate > 0);
        let rate = rate.map(|rate| format!(" ({} a step)", size(rate as u64))).unwrap_or_default();
        let next = if host.split.is_some() {
            ", which no finding explains"
        } else {
            "; run the program with --host to see where"
        };
        report.notes.push(format!("resident host memory kept growing, by {}{rate}{next}", size(growth)));
        report.unexplained_bytes += growth - explained;
    }
    report.host_memory = Some(host);
}
