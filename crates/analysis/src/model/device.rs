//! Where a device's bytes are, and what went wrong on it.

use serde::Serialize;

use super::Site;
use vramtrace_capture::Fault;

/// `reserved_bytes` is `live_bytes + cached_bytes + not_reusable_bytes`.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct DeviceReport {
    pub index: u8,
    pub name: Option<String>,
    pub total_bytes: Option<u64>,
    pub live_bytes: u64,
    pub reserved_bytes: u64,
    /// Free, and can be given back to the driver.
    pub cached_bytes: u64,
    /// Free, but in a segment that a live block pins.
    pub not_reusable_bytes: u64,
    /// The part of `live_bytes` that did not go through PyTorch's allocator, in a process that uses it.
    pub outside_framework_bytes: u64,
    /// Managed memory, which moves between host and device and is in none of the other figures.
    pub managed_bytes: u64,
    /// The CUDA context and other processes.
    pub other_bytes: Option<u64>,
    pub peak_live_bytes: u64,
    pub peak_reserved_bytes: u64,
    pub peak_event: u64,
    /// What was live at the peak, largest first.
    pub peak_sites: Vec<Site>,
    /// The largest reserved ranges, by address.
    pub segments: Vec<Segment>,
    /// Only for a simulated GPU that was chosen by name.
    pub fit: Option<Fit>,
}

/// Whether what ran would fit the real GPU.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Fit {
    pub fits: bool,
    /// Reserved at the peak, with the context. For a job that ran out, what it had asked for by then.
    pub needed_bytes: u64,
    /// The device's size less `needed_bytes`.
    pub spare_bytes: i64,
    /// What a real GPU needs beyond that, and the simulator cannot know.
    pub not_counted: &'static [&'static str],
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Segment {
    pub address: u64,
    pub bytes: u64,
    /// Its live ranges, in order. Neighbours of one finding are joined.
    pub live: Vec<Span>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Span {
    pub offset: u64,
    pub bytes: u64,
    /// An index into the process's findings.
    pub finding: Option<usize>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct OutOfMemoryReport {
    pub device: u8,
    pub event: u64,
    pub millis: u64,
    pub step: Option<u64>,
    pub requested_bytes: u64,
    pub site: Site,
    pub live_bytes: u64,
    pub reserved_bytes: u64,
    pub device_free_bytes: Option<u64>,
    /// Enough was free in all, but not in one piece.
    pub fragmentation: bool,
    pub cause: String,
    /// Largest first.
    pub holders: Vec<Share>,
}

/// What one holder, or with none known one site, held at some moment.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Share {
    pub holder: Option<String>,
    pub bytes: u64,
    pub blocks: u64,
    /// Its largest site.
    pub site: Site,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct MisuseReport {
    pub fault: Fault,
    pub address: u64,
    pub bytes: Option<u64>,
    /// Of the bad pointer or the first bad byte, from the block's start.
    pub offset: i64,
    pub owner: Option<String>,
    pub allocated: Option<Site>,
    pub freed: Option<Site>,
}
