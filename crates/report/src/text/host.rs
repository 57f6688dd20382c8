//! Where the resident memory is.

use super::page::Page;
use super::style::Ink;
use vramtrace_analysis::words::size;
use vramtrace_analysis::{Figure, HostReport};

/// Resident memory moves by whole pages, so a slope under one says nothing.
const LEAST_RATE: u64 = 4096;

fn rate(figure: Figure) -> String {
    match figure.bytes_per_step {
        Some(rate) if rate.unsigned_abs() >= LEAST_RATE => {
            format!(
                ", {} {} a step",
                if rate > 0 { "growing" } else { "shrinking" },
                size(rate.unsigned_abs())
            )
        }
        _ => String::new(),
    }
}

pub fn account(page: &mut Page, host: &HostReport) {
    let Some(split) = &host.split else { return };
    let step = host.step.map(|step| format!(" after step {step}")).unwrap_or_default();
    page.headed(
        Ink::Bold,
        "host",
        &format!("{} resident{step}{}", size(host.resident.bytes), rate(host.resident)),
    );
    for (figure, what) in [
        (split.tensors, "live tensors"),
        (split.other_heap, "other live heap"),
        (split.kept_by_malloc, "freed, but kept by malloc"),
        (split.other_mappings, "other mappings"),
        (host.files, "files and shared memory"),
    ] {
        if figure.bytes > 0 {
            page.headed(Ink::Dim, "", &format!("{:>9}  {what}{}", size(figure.bytes), rate(figure)));
        }
    }
    if let Some(bytes) = host.private_bytes {
        page.headed(
            Ink::Dim,
            "",
            &format!("{} of it is its own; it shares the rest with its parent", size(bytes)),
        );
    }
}
