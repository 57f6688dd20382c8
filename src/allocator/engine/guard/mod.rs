//! Guard mode: red zones around blocks, poison in new and freed ones, and a quarantine before reuse.
//!
//! While it is on no thread remembers a stream, so every call takes the engine's slow path. That is the only
//! path that knows of guards: off, they cost the hit path nothing.

mod bench;
mod blocks;
mod figures;
mod sweep;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use rustc_hash::FxHashMap;

pub(super) use self::blocks::Free;
use super::pools::DevicePool;
use super::{Engine, streams};
use crate::allocator::record::{self, Ticket};
use crate::cuda::types::Ordinal;
use crate::cuda::{Context, Status};
use crate::options::Options;
use vramtrace_capture::OriginId;

/// The least size of a red zone. In front it is exact, and keeps a block as aligned as the pool's are.
const ZONE: u64 = 512;

static ENABLED: AtomicBool = AtomicBool::new(false);

pub(super) fn is_on() -> bool {
    ENABLED.load(SeqCst) || Options::get().guard
}

/// It is taken before any other lock of the engine, and is held while kernels are queued, but never while the
/// host waits for the program's work.
#[derive(Default)]
pub(super) struct Guard {
    /// Live and quarantined, by the start of the front zone.
    blocks: BTreeMap<u64, Guarded>,
    /// By context id. `None` where the kernels could not be loaded.
    benches: FxHashMap<u64, Option<bench::Bench>>,
    /// What the program holds of each device's pool.
    live: FxHashMap<Ordinal, figures::Live>,
    /// Counts the fills of whole blocks.
    clock: u64,
}

struct Guarded {
    span: Span,
    /// The pool that it came from, or `None` for an allocation of the driver's.
    home: Option<&'static DevicePool>,
    /// Whose kernels last filled it, and when.
    context: Arc<Context>,
    filled: u64,
    state: State,
}

#[derive(Clone, Copy)]
enum State {
    Live(Ticket),
    /// Its free is waiting for the device.
    Leaving,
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
    /// Guards every later allocation.
    pub fn enable_guard() {
        ENABLED.store(true, SeqCst);
        streams::invalidate();
    }

    /// The address, size and ticket of the live guarded block around `address`.
    pub(super) fn guarded_at(&self, address: u64) -> Option<(u64, u64, Ticket)> {
        let mut guard = is_on().then(|| self.guard.lock())?;
        let block = guard.around(address)?;
        let State::Live(ticket) = block.state else { return None };
        Some((block.span.address, block.span.bytes, ticket))
    }
}

/// A check that could not be made must not read as one that passed.
fn note_failure(result: Result<(), Status>) {
    if let Err(status) = result {
        record::warn(&format!("guard mode could not check some blocks: {status}"));
    }
}
