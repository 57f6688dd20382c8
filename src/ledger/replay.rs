//! Makes a capture from a trace that something else recorded, finding its loops as a live ledger would.

use std::io;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{Ledger, Limits, Observers, SharedCatalog, Writer};
use vramtrace_capture::{Block, Capture, FrameId, Kind, Origin, OriginId, Place, Process, Space};

pub struct Replay {
    writer: Writer,
    /// The origins of the blocks that were there before the trace, with their number and the first birth after them.
    earlier: FxHashMap<OriginId, (u64, Option<u64>)>,
}

impl Replay {
    pub fn new(process: Process) -> io::Result<Self> {
        let catalog = Arc::new(SharedCatalog::new(Limits::default()));
        let ledger = Ledger::new(process, catalog, None, Observers::default())?;
        Ok(Self { writer: Writer::new(Arc::new(ledger))?, earlier: FxHashMap::default() })
    }

    /// An empty `file` and a `line` of 0 mean unknown.
    pub fn frame(&mut self, place: Place, function: &str, file: &str, line: u32) -> FrameId {
        self.writer.ledger().catalog().lock().frame(place, Some((function, file, line)))
    }

    /// Both lists run from the innermost frame outwards.
    pub fn origin(&mut self, space: Space, native: &[FrameId], python: &[FrameId], owner: &str) -> OriginId {
        let mut catalog = self.writer.ledger().catalog().lock();
        let (native, python) = (catalog.chain(native.to_vec(), false), catalog.chain(python.to_vec(), false));
        let owner = catalog.owner(owner);
        catalog.origin(Origin { space, native, python, backward: None, owner })
    }

    /// A block that was there before the trace began. It is not counted as an allocation, since its time is unknown.
    pub fn already_live(&mut self, origin: OriginId, address: u64, size: u64, stream: u64) {
        self.earlier.entry(origin).or_default().0 += 1;
        self.reserve(origin, address, size, stream);
    }

    /// An allocation that says nothing of loops, as that of a segment.
    pub fn reserve(&mut self, origin: OriginId, address: u64, size: u64, stream: u64) {
        let kind = self.writer.ledger().catalog().lock().origin_of(origin).space.kind;
        self.writer.track(origin, kind, address, size, stream);
    }

    pub fn allocate(&mut self, origin: OriginId, address: u64, size: u64, stream: u64) {
        self.writer.arrive(origin);
        self.reserve(origin, address, size, stream);
        if let Some((_, first)) = self.earlier.get_mut(&origin) {
            first.get_or_insert_with(|| self.writer.ledger().now());
        }
    }

    pub fn free(&mut self, kind: Kind, address: u64) -> Option<Block> {
        self.writer.untrack(kind, address)
    }

    pub fn out_of_memory(&mut self, origin: OriginId, requested_bytes: u64, device_free_bytes: Option<u64>) {
        self.writer.ledger().out_of_memory(origin, requested_bytes, device_free_bytes);
    }

    pub fn step(&mut self) {
        self.writer.step();
    }

    /// The count of events so far.
    pub fn now(&self) -> u64 {
        self.writer.ledger().now()
    }

    /// Its `events` are the last 32,767 only, and its times are those of the replay: replace them if you can.
    pub fn finish(self) -> Capture {
        let mut capture = self.writer.ledger().capture();
        for (origin, (blocks, first)) in self.earlier {
            let usage = &mut capture.usage[origin.0 as usize];
            (usage.allocations, usage.first) =
                (usage.allocations.saturating_sub(blocks), first.unwrap_or(usage.last));
        }
        capture
    }
}
