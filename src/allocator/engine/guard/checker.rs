//! One context's guard kernels and quarantine.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use super::super::Engine;
use super::super::streams::Stream;
use super::{Guard, Span, Stacks, State, note_failure, sweep};
use crate::allocator::record;
use crate::cuda::{Context, Fence, Inspector, Queue, Status};
use crate::stderr::say;
use vramtrace_capture::{Fault, Misuse};

/// A quarantine holds at most this, or the device's memory over `DEVICE_DIVISOR` if that is less.
const MAX_BYTES: u64 = 256 << 20;
const DEVICE_DIVISOR: u64 = 32;
const MAX_BLOCKS: usize = 4096;
/// A fault in a loop would otherwise fill the terminal.
const MAX_PRINTED: u32 = 3;

pub(super) struct Checker {
    pub inspector: Inspector<CheckedRange>,
    /// Our own stream, for checks that belong on none of the program's.
    pub side: Arc<Stream>,
    /// Pool blocks and driver allocations have separate quarantines, since only a call that may wait can free
    /// the latter.
    pub pooled: Quarantine,
    pub whole: Quarantine,
    printed: u32,
}

#[derive(Clone, Copy)]
pub(super) struct CheckedRange {
    span: Span,
    stacks: Stacks,
    is_freed: bool,
}

pub(super) struct Quarantine {
    /// Oldest first, each with the point at which its poison is in place.
    pub held: VecDeque<(Span, Fence)>,
    bytes: u64,
    limit: u64,
}

impl Quarantine {
    fn new(device_bytes: u64) -> Self {
        Self { held: VecDeque::new(), bytes: 0, limit: MAX_BYTES.min(device_bytes / DEVICE_DIVISOR) }
    }

    pub fn admit(&mut self, span: Span, poisoned: Fence) {
        self.bytes += span.whole_bytes();
        self.held.push_back((span, poisoned));
    }

    pub fn is_over(&self) -> bool {
        self.bytes > self.limit || self.held.len() > MAX_BLOCKS
    }

    pub fn oldest(&mut self) -> Option<(Span, Fence)> {
        self.held.pop_front().inspect(|(span, _)| self.bytes -= span.whole_bytes())
    }
}

impl Checker {
    fn new(engine: &Engine, context: &Arc<Context>) -> Result<Self, Status> {
        let inspector = Inspector::new(engine.driver, context)?;
        let side = engine.open_stream(context.handle, inspector.side)?;
        let device_bytes = engine.driver.total_memory(context.device)?;
        sweep::check_at_exit();
        let (pooled, whole) = (Quarantine::new(device_bytes), Quarantine::new(device_bytes));
        Ok(Self { inspector, side, pooled, whole, printed: 0 })
    }

    pub fn quarantine(&mut self, is_pooled: bool) -> &mut Quarantine {
        if is_pooled { &mut self.pooled } else { &mut self.whole }
    }

    pub fn inspect_zones(&mut self, queue: &Queue, span: Span, stacks: Stacks) -> Result<(), Status> {
        let checked = CheckedRange { span, stacks, is_freed: false };
        span.zones().try_for_each(|zone| self.inspector.inspect(queue, zone, checked))
    }

    pub fn inspect_freed(&mut self, queue: &Queue, span: Span, state: State) -> Result<(), Status> {
        let State::Quarantined(stacks) = state else { return Ok(()) };
        self.inspector.inspect(queue, span.whole(), CheckedRange { span, stacks, is_freed: true })
    }

    /// Prints and records the faults that finished checks have found.
    pub fn collect(&mut self, thorough: bool) {
        for (CheckedRange { span, stacks, is_freed }, first_bad) in self.inspector.results(thorough) {
            let offset = first_bad.wrapping_sub(span.address) as i64;
            let (fault, words) = match (is_freed, offset) {
                (true, _) => (Fault::WriteAfterFree, "a write after free"),
                (false, ..0) => (Fault::Underrun, "an underrun"),
                (false, _) => (Fault::Overrun, "an overrun"),
            };
            if self.printed < MAX_PRINTED {
                self.printed += 1;
                say(format_args!("{words} at offset {offset} of a block of {} bytes", span.bytes));
            }
            if let Some(mut entry) = record::enter() {
                let Stacks { allocated, freed } = stacks;
                entry.misuse(Misuse {
                    fault,
                    address: span.address,
                    size: span.bytes,
                    offset,
                    allocated,
                    freed,
                });
            }
        }
    }
}

impl Guard {
    /// Loads the kernels the first time. A context that is short of memory for them is tried again.
    pub(super) fn checker(&mut self, engine: &Engine, context: &Arc<Context>) -> Option<&mut Checker> {
        if let Entry::Vacant(vacant) = self.checkers.entry(context.id) {
            let made = Checker::new(engine, context).inspect_err(|&status| note_failure(Err(status)));
            if matches!(made, Err(Status::OUT_OF_MEMORY | Status::INVALID_CONTEXT)) {
                return None;
            }
            vacant.insert(made.ok());
        }
        self.existing_checker(context)
    }

    pub(super) fn existing_checker(&mut self, context: &Context) -> Option<&mut Checker> {
        self.checkers.get_mut(&context.id)?.as_mut()
    }
}
