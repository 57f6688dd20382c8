//! Makes a capture from a trace that something else recorded, finding its loops as a live ledger would.

use std::io;
use std::sync::Arc;

use super::{Ledger, Limits, Observers, SharedCatalog, Writer};
use vramtrace_capture::{Block, Capture, FrameId, Kind, Origin, OriginId, Place, Process, Space};

pub struct Replay {
    writer: Writer,
}

impl Replay {
    pub fn new(process: Process) -> io::Result<Self> {
        let catalog = Arc::new(SharedCatalog::new(Limits::default()));
        let ledger = Ledger::new(process, catalog, None, Observers::default())?;
        Ok(Self { writer: Writer::new(Arc::new(ledger))? })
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

    /// A block that was there before the trace began, and so says nothing of loops.
    pub fn already_live(&mut self, origin: OriginId, address: u64, size: u64, stream: u64) {
        let kind = self.writer.ledger().catalog().lock().origin_of(origin).space.kind;
        self.writer.track(origin, kind, address, size, stream);
    }

    pub fn allocate(&mut self, origin: OriginId, address: u64, size: u64, stream: u64) {
        self.writer.arrive(origin);
        self.already_live(origin, address, size, stream);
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
        self.writer.ledger().capture()
    }
}
