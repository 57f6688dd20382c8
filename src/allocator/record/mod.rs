//! The process's one recorder: what hooks call to put stacks and blocks in the ledger.
//!
//! A hook calls [`enter`], then [`Entry::origin`] holding no lock, then [`Entry::allocated`] under the lock
//! that makes the address its own. Nothing here calls CUDA, takes the GIL or panics.
#![allow(unused_variables)]

use crate::ledger::capture::*;

/// The recorder's handle for a live block. 0 is a block that was not recorded.
pub type Ticket = u32;

/// Says how vramtrace got in, before the first allocation. The shim outranks `install!()`, and that the library.
pub fn arrive(way: Way) {}

/// `None` when recording is off or has stopped, or this thread is already inside the recorder.
/// The first call starts recording, which makes the capture file.
#[inline]
pub fn enter() -> Option<Entry> {
    None
}

/// Whether this thread is inside the recorder or is one of ours, so that what it mallocs is not the program's.
pub fn is_inside() -> bool {
    false
}

/// Whether recording has started and not stopped. Never starts it.
pub fn is_recording() -> bool {
    false
}

/// The re-entry guard, and this thread's part of the ledger.
pub struct Entry(());

impl Entry {
    /// Reads this thread's stack and notes a step if one has ended. `OwnerId::NONE` means this thread's scope.
    /// `Kind::FrameworkPages` becomes `Kind::Direct` unless the call came from PyTorch's cache.
    #[inline]
    pub fn origin(&mut self, space: Space, owner: OwnerId) -> OriginId {
        OriginId::NONE
    }
    /// An origin with no stack, for our own pages.
    pub fn bare_origin(&mut self, space: Space) -> OriginId {
        OriginId::NONE
    }
    /// This thread's stack, for a free that may be reported. It counts as no allocation.
    pub fn here(&mut self, space: Space) -> OriginId {
        OriginId::NONE
    }
    #[inline]
    pub fn allocated(&mut self, origin: OriginId, address: u64, size: u64, stream: u64) -> Ticket {
        0
    }
    /// Call on any thread, once, before the address can be reused.
    #[inline]
    pub fn freed(&mut self, ticket: Ticket) {}
    /// Like `allocated`, for a caller with nowhere to keep a ticket.
    pub fn track(&mut self, origin: OriginId, address: u64, size: u64, stream: u64) {}
    /// Ends a block that was tracked as this kind (`Direct` and `FrameworkPages` are one), if there is one.
    pub fn untrack(&mut self, kind: Kind, address: u64) -> Option<Block> {
        None
    }
    pub fn block(&self, ticket: Ticket) -> Option<Block> {
        None
    }
    /// Gives a live block another owner.
    pub fn hand_over(&mut self, ticket: Ticket, owner: OwnerId) {}
    /// The id of an owner label, scope path or operator name. Slow: keep the answer.
    pub fn owner(&mut self, label: &str) -> OwnerId {
        OwnerId::NONE
    }
    /// The owner of this thread's later blocks that name none. Returns the one before.
    pub fn set_scope(&mut self, owner: OwnerId) -> OwnerId {
        OwnerId::NONE
    }
    /// The autograd node that this thread is running. Returns the one before.
    pub fn set_backward(&mut self, backward: Option<Backward>) -> Option<Backward> {
        None
    }
    /// This thread's Python frames.
    pub fn python_chain(&mut self) -> ChainId {
        ChainId::NONE
    }
    /// Records the moment, and asks for a walk.
    pub fn out_of_memory(&mut self, space: Space, requested_bytes: u64, device_free_bytes: Option<u64>) {}
    /// Records a double or interior free of `pointer` by this thread, with the allocation's stack if known.
    pub fn bad_free(&mut self, fault: Fault, space: Space, pointer: u64) {}
    pub fn misuse(&mut self, misuse: Misuse) {}
    /// The end of a step that the program marks.
    pub fn step(&mut self) {}
    pub fn mark(&mut self, name: &str) -> Moment {
        Moment::default()
    }
    /// What the driver says of a device just now.
    pub fn describe_device(&mut self, index: u8, name: &str, total_bytes: u64, free_bytes: u64) {}
    /// The event count now: later blocks have a later birth.
    pub fn now(&mut self) -> u64 {
        0
    }
    pub fn live_blocks(&self) -> Vec<Block> {
        Vec::new()
    }
    pub fn origin_of(&self, id: OriginId) -> Origin {
        Origin::default()
    }
    /// A device's live bytes, from the counters.
    pub fn live_bytes(&self, device: u8) -> u64 {
        0
    }
    pub fn add_walk(&mut self, walk: Walk) {}
    /// Everything so far, unresolved: see `ledger::resolve`.
    pub fn capture(&mut self) -> Capture {
        Capture::new(Process::default())
    }
}

/// These may be called before recording starts, and do not start it.
pub fn set_simulated() {}
pub fn set_fact(name: &str, value: &str) {}
/// Says it on standard error, once, and keeps it for the report.
pub fn warn(message: &str) {}

/// Sets what is called when holders should be found: at geometrically spaced steps, at most ten minutes
/// apart while something grows, on out of memory, and when a reader asks. It is called inside hooks and from
/// our own thread, so it must only schedule the walk. It returns whether one will come.
pub fn on_walk_due(schedule: fn(WalkReason) -> bool) {}

/// Sets what adds gauges to a sample, beyond the resident sizes that the recorder reads.
pub fn on_gauges(read: fn(&mut Vec<(Gauge, u64)>)) {}
