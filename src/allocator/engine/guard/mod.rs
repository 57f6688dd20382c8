//! Guard mode: red zones around blocks, poison in new and freed ones, and a quarantine before reuse.
//!
//! While guard mode is on, no thread caches streams, so every call takes the engine's slow path. Only that path
//! checks for guards, so they cost the hit path nothing.

mod blocks;
mod checker;
mod sweep;
mod usage;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

pub(super) use self::blocks::Free;
use super::Engine;
use super::guard_switch::is_on;
use super::pools::DevicePool;
use crate::allocator::record::{self, Ticket};
use crate::cuda::types::Ordinal;
use crate::cuda::{Context, Status};
use vramtrace_capture::OriginId;

/// The minimum size of a red zone. The front zone is exactly this size, which keeps the pool's alignment.
const ZONE: u64 = 512;

/// Guard mode's state. Its lock is taken before the engine's others. It is held while kernels are queued, but
/// never while the host waits for the program's work.
#[derive(Default)]
pub(super) struct Guard {
    /// Live and quarantined, by the start of the front zone.
    blocks: BTreeMap<u64, Guarded>,
    /// By context id. `None` where the kernels could not be loaded.
    checkers: FxHashMap<u64, Option<checker::Checker>>,
    /// What the program holds of each device's pool.
    live: FxHashMap<Ordinal, usage::Live>,
    /// Counts the fills of whole blocks.
    clock: u64,
}

struct Guarded {
    span: Span,
    /// The pool that it came from, or `None` for an allocation of the driver's.
    home: Option<&'static DevicePool>,
    /// The context whose kernel last poisoned the block, and `Guard::clock` at that time.
    context: Arc<Context>,
    filled: u64,
    state: State,
}

#[derive(Clone, Copy)]
enum State {
    Live(Ticket),
    /// Its free is waiting for the device.
    Freeing,
    Quarantined(Stacks),
}

#[derive(Clone, Copy, Default)]
struct Stacks {
    allocated: OriginId,
    freed: OriginId,
}

/// The program's bytes, and the zones around them.
#[derive(Clone, Copy)]
struct Span {
    base: u64,
    address: u64,
    bytes: u64,
}

impl Span {
    /// The size of a request with the zone behind it.
    fn padded(bytes: u64) -> Result<u64, Status> {
        let padded = bytes.checked_add(ZONE).and_then(|bytes| bytes.checked_next_multiple_of(ZONE));
        padded.ok_or(Status::OUT_OF_MEMORY)
    }

    fn whole(self) -> Range<u64> {
        self.base..self.address + (self.bytes + ZONE).next_multiple_of(ZONE)
    }

    fn whole_bytes(self) -> u64 {
        self.whole().end - self.base
    }

    fn zones(self) -> impl Iterator<Item = Range<u64>> {
        let zones = [self.base..self.address, self.address + self.bytes..self.whole().end];
        zones.into_iter().filter(|zone| !zone.is_empty())
    }
}

impl Guard {
    fn around(&mut self, address: u64) -> Option<&mut Guarded> {
        let (_, block) = self.blocks.range_mut(..=address).next_back()?;
        block.span.whole().contains(&address).then_some(block)
    }

    fn tick(&mut self) -> u64 {
        self.clock += 1;
        self.clock
    }
}

impl Engine {
    /// The address, size and ticket of the live guarded block around `address`.
    pub(super) fn guarded_at(&self, address: u64) -> Option<(u64, u64, Ticket)> {
        let mut guard = is_on().then(|| self.guard.lock())?;
        let block = guard.around(address)?;
        let State::Live(ticket) = block.state else { return None };
        Some((block.span.address, block.span.bytes, ticket))
    }
}

/// Warns of a check that could not run, so that it is not taken for a pass.
fn note_failure(result: Result<(), Status>) {
    if let Err(status) = result {
        record::warn(&format!("guard mode could not check some blocks: {status}"));
    }
}
