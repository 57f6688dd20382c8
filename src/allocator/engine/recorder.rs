//! The engine's calls to the recorder. They do nothing while recording is off.

use super::Engine;
use crate::allocator::record::{self, Ticket};
use crate::cuda::PageLog;
use crate::cuda::types::Ordinal;
use vramtrace_capture::{Fault, Kind, OriginId, OwnerId, Space};

pub(super) const PAGE_LOG: PageLog = PageLog { taken: pages_taken, returned: freed, grown };

#[inline]
pub(super) fn space(kind: Kind, device: Ordinal) -> Space {
    Space { kind, device: if kind.is_host() { 0 } else { device as u8 } }
}

/// Returns the origin for this thread's stack, or `None` if recording is off. The caller must hold no lock.
///
/// This leaves the recorder before it returns. Serving the block may take new pages, which re-enters it.
#[inline]
pub(super) fn origin(space: Space, owner: OwnerId) -> Option<OriginId> {
    record::enter().map(|mut entry| entry.origin(space, owner))
}

#[inline]
pub(super) fn allocated(origin: Option<OriginId>, address: u64, bytes: u64, stream: u64) -> Ticket {
    origin.and_then(|origin| Some(record::enter()?.allocated(origin, address, bytes, stream))).unwrap_or(0)
}

#[inline]
pub(super) fn freed(ticket: Ticket) {
    if ticket != 0
        && let Some(mut entry) = record::enter()
    {
        entry.freed(ticket);
    }
}

pub(super) fn origin_of(ticket: Ticket) -> Option<OriginId> {
    (ticket != 0).then(record::enter)??.block(ticket).map(|block| block.origin)
}

pub(super) fn pages_taken(device: Ordinal, address: u64, bytes: u64) -> Ticket {
    let origin = record::enter().map(|mut entry| entry.bare_origin(space(Kind::PoolPages, device)));
    allocated(origin, address, bytes, 0)
}

fn grown(device: Ordinal) {
    if let Some(engine) = Engine::running() {
        engine.describe(device);
    }
}

#[cold]
pub(super) fn bad_free(fault: Fault, space: Space, pointer: u64) {
    if let Some(mut entry) = record::enter_if_recording() {
        entry.bad_free(fault, space, pointer);
    }
}

/// Records that a framework's own allocator ran out of memory.
pub fn record_out_of_memory(space: Space, bytes: u64) {
    if let Some(engine) = Engine::running() {
        engine.note_out_of_memory(space.kind, space.device.into(), bytes);
    } else if let Some(mut entry) = record::enter() {
        entry.out_of_memory(space, bytes, None);
    }
}

impl Engine {
    /// Records the device's free and total memory, but only at a new peak of reserved bytes. The query is slow
    /// on a real driver, so a loop that reuses its memory never makes it.
    pub(super) fn describe(&self, device: Ordinal) {
        let Some(mut entry) = record::enter_if_recording() else { return };
        let peak = entry.peak_reserved_bytes(device as u8);
        if self.described_peaks.lock().get(&device) != Some(&peak)
            && let Some((free, total)) = self.driver.memory_of(device)
        {
            self.described_peaks.lock().insert(device, peak);
            entry.describe_device(device as u8, &self.driver.device_name(device), total, free);
        }
    }

    #[cold]
    pub fn note_out_of_memory(&self, kind: Kind, device: Ordinal, bytes: u64) {
        let Some(mut entry) = record::enter() else { return };
        let memory = self.driver.memory_of(device).filter(|_| !kind.is_host());
        if let Some((free, total)) = memory {
            entry.describe_device(device as u8, &self.driver.device_name(device), total, free);
        }
        entry.out_of_memory(space(kind, device), bytes, memory.map(|(free, _)| free));
    }
}
