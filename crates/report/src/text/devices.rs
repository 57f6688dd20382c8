//! Each device's bytes, and misuse.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::page::{Page, clipped};
use super::style::Ink;
use vramtrace_analysis::words::{counted, size};
use vramtrace_analysis::{DeviceReport, Fit, MisuseReport, ProcessReport, Site};
use vramtrace_capture::Fault;

const MAX_MISUSES: usize = 4;

pub fn account(page: &mut Page, device: &DeviceReport) {
    let is_python = device.peak_sites.iter().flat_map(|site| &site.file).any(|file| file.ends_with(".py"));
    let elsewhere = format!(
        "more is the CUDA context and other processes{}",
        if is_python { ", which empty_cache() cannot free" } else { "" }
    );
    let sum = format!(
        "{} reserved = {} live + {} cached + {} not reusable",
        size(device.reserved_bytes),
        size(device.live_bytes),
        size(device.cached_bytes),
        size(device.not_reusable_bytes)
    );
    page.headed(Ink::Bold, &format!("cuda:{}", device.index), &sum);
    let mut peak =
        format!("peak {} live, {} reserved", size(device.peak_live_bytes), size(device.peak_reserved_bytes));
    let shown = if page.style.full { 0 } else { 2 };
    for (index, (place, bytes)) in by_place(page, &device.peak_sites).into_iter().take(shown).enumerate() {
        peak += &format!("{} {} from {place}", if index == 0 { ":" } else { "," }, size(bytes));
    }
    page.headed(Ink::Dim, "", &peak);
    for site in device.peak_sites.iter().filter(|_| page.style.full) {
        page.labelled("", &format!("{:>9}  {}", size(site.bytes), page.quote(site)));
    }
    for (bytes, what) in [
        (device.outside_framework_bytes, "of the live memory was allocated outside PyTorch"),
        (device.managed_bytes, "more is managed memory"),
        (device.other_bytes.unwrap_or(0), &elsewhere),
    ] {
        if bytes > 0 {
            page.headed(Ink::Dim, "", &format!("{} {what}", size(bytes)));
        }
    }
    device.fit.iter().for_each(|judged| fit(page, device, judged));
}

fn fit(page: &mut Page, device: &DeviceReport, fit: &Fit) {
    let (name, total) =
        (clipped(device.name.as_deref().unwrap_or_default()), size(device.total_bytes.unwrap_or(0)));
    let (needed, margin) = (size(fit.needed_bytes), size(fit.spare_bytes.unsigned_abs()));
    page.gap();
    if fit.fits {
        let text = format!("{name}, with {margin} to spare: what ran needs {needed} of {total}");
        // The largest error among the published peaks in docs/simulator.md.
        if fit.spare_bytes.unsigned_abs() < fit.needed_bytes / 4 {
            page.headed(Ink::Yellow, "FITS", &text);
            page.wrapped("narrowly", "real GPUs have needed up to 21% more than the simulator said");
        } else {
            page.headed(Ink::Green, "FITS", &text);
        }
    } else {
        let short = if fit.spare_bytes < 0 { format!(", by at least {margin}") } else { String::new() };
        page.headed(
            Ink::Red,
            "DOES NOT FIT",
            &format!("{name}{short}: it ran out on reaching {needed} of {total}"),
        );
        page.wrapped("next", "to see all that it needs, run it again with VRAMTRACE_SIM_MEMORY=1TiB");
    }
    page.wrapped("unknown", &format!("a real GPU also needs room for {}", fit.not_counted.join(", ")));
    page.gap();
}

/// Largest first. A line is one site in forward, and another for each operator of its backward.
fn by_place(page: &Page, sites: &[Site]) -> Vec<(String, u64)> {
    let mut places = BTreeMap::<String, u64>::new();
    for site in sites {
        let bytes = places.entry(page.place_of(site)).or_default();
        *bytes = bytes.saturating_add(site.bytes);
    }
    let mut places = Vec::from_iter(places);
    places.sort_by_key(|&(_, bytes)| Reverse(bytes));
    places
}

pub fn misuses(page: &mut Page, process: &ProcessReport) {
    let shown = page.style.shown(process.misuse.len(), MAX_MISUSES);
    for misuse in process.misuse.iter().take(shown) {
        page.headed(Ink::Red, "MISUSE", &describe(misuse));
        for (label, site) in [("allocated", &misuse.allocated), ("freed", &misuse.freed)] {
            site.iter().for_each(|site| page.site(label, site, "", 1));
        }
        misuse.owner.iter().for_each(|owner| page.labelled("owner", &clipped(owner)));
        page.gap();
    }
    if shown < process.misuse.len() {
        let rest = counted((process.misuse.len() - shown) as u64, "more misuse");
        page.aside(&format!("and {rest} (report --all lists them)"));
        page.gap();
    }
}

fn describe(misuse: &MisuseReport) -> String {
    let block = match misuse.bytes {
        Some(bytes) => format!("a block of {} at {:#x}", size(bytes), misuse.address),
        None => format!("the block at {:#x}", misuse.address),
    };
    let offset = misuse.offset;
    match misuse.fault {
        Fault::DoubleFree => format!("double free of {block}"),
        Fault::InteriorFree => format!("interior free, at offset {offset} of {block}"),
        Fault::Overrun => format!("overrun: a write at offset {offset}, past the end of {block}"),
        Fault::Underrun => format!("underrun: a write at offset {offset}, before the start of {block}"),
        Fault::WriteAfterFree => format!("write after free, at offset {offset} of {block}"),
    }
}
