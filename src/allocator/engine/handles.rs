//! The program's own `cuMemCreate` memory, which lasts until its last mapping and its last reference have gone.

use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::pass_through::Request;
use super::unmapped::{self, UnmappedSegments};
use super::{Engine, recorder};
use crate::allocator::record::Ticket;
use crate::cuda::Status;
use crate::cuda::types::{Location, MemoryHandle};
use vramtrace_capture::{Kind, OriginId, OwnerId};

struct Memory {
    bytes: u64,
    origin: Option<OriginId>,
    references: u32,
    mapped_at: Vec<u64>,
    ticket: Ticket,
    /// Its address in the ledger: that of its first mapping, or 0 while it is unmapped.
    recorded_at: u64,
}

#[derive(Default)]
pub(super) struct Handles {
    /// The key is a serial number of ours, since the driver may reuse a released handle whose memory is still
    /// mapped.
    memories: FxHashMap<u64, Memory>,
    by_handle: FxHashMap<MemoryHandle, u64>,
    by_address: BTreeMap<u64, u64>,
    last_number: u64,
    unmapped: UnmappedSegments,
}

impl Handles {
    /// Each mapping's addresses, and its memory's number and origin.
    fn mappings_in(&self, range: Range<u64>) -> Vec<(Range<u64>, u64, Option<OriginId>)> {
        let describe = |(&start, &number)| {
            self.memories
                .get(&number)
                .map(|memory: &Memory| (start..start + memory.bytes, number, memory.origin))
        };
        self.by_address.range(range).filter_map(describe).collect()
    }

    /// Applies a change to an allocation's references or mappings, and updates the ledger to match.
    fn change(&mut self, number: u64, change: impl FnOnce(&mut Memory)) {
        let Some(memory) = self.memories.get_mut(&number) else { return };
        change(memory);
        let address = memory.mapped_at.first().copied().unwrap_or(0);
        if memory.references == 0 && memory.mapped_at.is_empty() {
            recorder::freed(memory.ticket);
            self.memories.remove(&number);
        } else if address != memory.recorded_at {
            recorder::freed(memory.ticket);
            memory.ticket = recorder::allocated(memory.origin, address, memory.bytes, 0);
            memory.recorded_at = address;
        }
    }
}

impl Engine {
    /// `cuMemCreate`
    pub fn create_memory(
        &self,
        bytes: u64,
        location: Location,
        forward: impl Fn() -> Result<MemoryHandle, Status>,
    ) -> Status {
        let kind = if location.device().is_some() { Kind::FrameworkPages } else { Kind::Pinned };
        let device = location.device().unwrap_or(0);
        let handle = match self.allocate_with_retry(Request::on_device(kind, bytes, device), &forward) {
            Ok(handle) => handle,
            Err(status) => return status,
        };
        let origin = recorder::origin(recorder::space(kind, device), OwnerId::NONE);
        let ticket = recorder::allocated(origin, 0, bytes, 0);
        {
            let mut handles = self.handles.lock();
            handles.last_number += 1;
            let number = handles.last_number;
            handles.memories.insert(
                number,
                Memory { bytes, origin, references: 1, mapped_at: Vec::new(), ticket, recorded_at: 0 },
            );
            handles.by_handle.insert(handle, number);
        }
        self.describe(device);
        Status::SUCCESS
    }

    /// `cuMemMap` has succeeded. A handle imported from another process is that process's memory.
    pub fn memory_was_mapped(&self, address: u64, bytes: u64, handle: MemoryHandle) {
        let mut handles = self.handles.lock();
        if let Some(&number) = handles.by_handle.get(&handle) {
            let inherited = handles.unmapped.origin_at(address);
            handles.by_address.insert(address, number);
            handles.change(number, |memory| {
                memory.origin = inherited.or(memory.origin);
                memory.mapped_at.push(address);
            });
        }
        handles.unmapped.remap(address..address.saturating_add(bytes));
    }

    /// `cuMemUnmap`, which may cover several mappings. The addresses stay the program's, so none is reused yet.
    pub fn unmap_memory(&self, address: u64, bytes: u64, forward: impl FnOnce() -> Status) -> Status {
        let status = forward();
        if !status.is_success() {
            return status;
        }
        let mappings = self.handles.lock().mappings_in(address..address.saturating_add(bytes));
        let under_tensors: Vec<_> = mappings
            .iter()
            .filter_map(|(range, _, origin)| Some((range.clone(), (*origin)?)))
            .filter(|(_, origin)| unmapped::bypasses_pytorch(*origin))
            .collect();
        let mut handles = self.handles.lock();
        handles.unmapped.insert(&under_tensors);
        for (Range { start, .. }, number, _) in mappings {
            handles.by_address.remove(&start);
            handles.change(number, |memory| memory.mapped_at.retain(|&other| other != start));
        }
        status
    }

    /// `cuMemAddressFree`. The lock is held across the call, since the driver may give these addresses to
    /// another thread at once.
    pub fn free_addresses(&self, address: u64, bytes: u64, forward: impl FnOnce() -> Status) -> Status {
        let mut handles = self.handles.lock();
        forward()
            .result()
            .map(|()| _ = handles.unmapped.remove(address..address.saturating_add(bytes)))
            .into()
    }

    /// `cuMemRetainAllocationHandle` has succeeded.
    pub fn memory_was_retained(&self, handle: MemoryHandle, address: u64) {
        let mut handles = self.handles.lock();
        let Some((&start, &number)) = handles.by_address.range(..=address).next_back() else { return };
        if handles.memories.get(&number).is_some_and(|memory| address - start < memory.bytes) {
            handles.by_handle.insert(handle, number);
            handles.change(number, |memory| memory.references += 1);
        }
    }

    /// `cuMemRelease`. The lock is held across the call, since the driver may give this handle to another
    /// thread at once.
    pub fn release_memory(&self, handle: MemoryHandle, forward: impl FnOnce() -> Status) -> Status {
        let mut handles = self.handles.lock();
        let status = forward();
        if let Some(&number) = handles.by_handle.get(&handle).filter(|_| status.is_success()) {
            handles.change(number, |memory| memory.references = memory.references.saturating_sub(1));
            if handles.memories.get(&number).is_none_or(|memory| memory.references == 0) {
                handles.by_handle.remove(&handle);
            }
        }
        status
    }
}
