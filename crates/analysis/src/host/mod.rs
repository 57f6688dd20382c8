//! Host memory: what is true of it and not of a device's.

mod fragmentation;
mod heap;
mod resident;
mod sources;

pub use resident::together;

use super::claims::Claim;
use super::context::Context;
use super::words::size;
use super::{ProcessReport, Verdict};
use sources::Sources;
use vramtrace_capture::Kind;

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
    let on_heap = heap::claims(context, &sources, claims);
    claims.extend(on_heap);
}

/// Adds what no block accounts for. Findings are sorted afterwards.
pub fn extend(context: &Context, report: &mut ProcessReport) {
    let Some(readings) = resident::Readings::new(context) else { return };
    let host = readings.report(context);
    if host.split.is_some() {
        report.findings.extend(fragmentation::finding(context, &readings, &host));
    } else if let Some(growth) = readings.lasting_growth(|reading| reading.anonymous()) {
        let rate = host.resident.bytes_per_step.filter(|&rate| rate > 0);
        let rate = rate.map(|rate| format!(" ({} a step)", size(rate as u64))).unwrap_or_default();
        report.notes.push(format!(
            "resident host memory kept growing, by {}{rate}; run the program with --host to see where",
            size(growth)
        ));
    }
    report.host_memory = Some(host);
}
