//! Memory that the driver serves itself, which we only record.

use std::collections::BTreeMap;

use super::contexts::Orphan;
use super::{Allocation, Engine, recorder};
use crate::allocator::record::{self, Ticket};
use crate::cuda::types::{Ordinal, StreamHandle};
use crate::cuda::{Context, Status, loader};
use vramtrace_capture::{Fault, Kind, OriginId, OwnerId};

/// An allocation that is about to be passed to the driver.
#[derive(Clone, Copy)]
pub(super) struct Request {
    pub kind: Kind,
    pub bytes: u64,
    pub device: Ordinal,
    /// The id of the context that the block dies with. Stream-ordered memory has none.
    context: Option<u64>,
    stream: u64,
    owner: OwnerId,
}

impl Request {
    pub fn on_device(kind: Kind, bytes: u64, device: Ordinal) -> Self {
        Self { kind, bytes, device, context: None, stream: 0, owner: OwnerId::NONE }
    }

    pub fn in_current_context(engine: &Engine, kind: Kind, bytes: u64) -> Self {
        match engine.current_context() {
            Ok(context) => Self { context: Some(context.id), ..Self::on_device(kind, bytes, context.device) },
            Err(_) => Self::on_device(kind, bytes, engine.driver.current_device().unwrap_or(0)),
        }
    }

    pub fn on_stream(engine: &Engine, bytes: u64, handle: StreamHandle, owner: OwnerId) -> Self {
        let driver = engine.driver;
        let device = driver
            .stream_context(handle)
            .and_then(|context| driver.in_context(context, || driver.current_device()));
        // The header does not say that a capturing stream may be asked for its id.
        let stream =
            if driver.is_capturing(handle) == Ok(false) { driver.stream_id(handle).unwrap_or(0) } else { 0 };
        Self { stream, owner, ..Self::on_device(Kind::Direct, bytes, device.unwrap_or(0)) }
    }
}

struct Block {
    request: Request,
    origin: Option<OriginId>,
    ticket: Ticket,
}

#[derive(Default)]
pub(super) struct PassThrough {
    blocks: BTreeMap<u64, Block>,
}

impl PassThrough {
    fn insert(&mut self, address: u64, request: Request, origin: Option<OriginId>) -> Ticket {
        // The driver has reused this address, so its old block was freed by a call that we do not hook.
        self.take(address);
        let ticket = recorder::allocated(origin, address, request.bytes, request.stream);
        if ticket != 0 {
            self.blocks.insert(address, Block { request, origin, ticket });
        }
        ticket
    }

    fn take(&mut self, address: u64) -> Option<Block> {
        self.blocks.remove(&address).inspect(|block| recorder::freed(block.ticket))
    }

    pub fn ticket_of(&self, address: u64) -> Option<Ticket> {
        self.blocks.get(&address).map(|block| block.ticket)
    }

    fn around(&self, address: u64) -> Option<Request> {
        let (start, block) = self.blocks.range(..address).next_back()?;
        (address - start < block.request.bytes).then_some(block.request)
    }

    pub fn forget_context(&mut self, context: &Context) -> Vec<Orphan> {
        let mut orphans = Vec::new();
        self.blocks.retain(|_, block| {
            let dies = block.request.context == Some(context.id);
            if dies {
                orphans.push(Orphan { device: context.device, ticket: block.ticket, pages: 0 });
            }
            !dies
        });
        orphans
    }
}

impl Engine {
    pub(super) fn pass(
        &self,
        request: Request,
        forward: &dyn Fn() -> Result<u64, Status>,
    ) -> Result<Allocation, Status> {
        let address = self.allocate_with_retry(request, forward)?;
        Ok(Allocation { address, ticket: self.track(address, request) })
    }

    /// Managed and pinned memory.
    pub fn pass_through(&self, kind: Kind, bytes: u64, forward: impl Fn() -> Result<u64, Status>) -> Status {
        self.pass(Request::in_current_context(self, kind, bytes), &forward).map(drop).into()
    }

    /// `cuMemAllocFromPoolAsync`. The pool may belong to any device, so the device is read from the new block.
    pub fn pass_from_pool(
        &self,
        bytes: u64,
        handle: StreamHandle,
        forward: impl Fn() -> Result<u64, Status>,
    ) -> Status {
        let request = Request::on_stream(self, bytes, handle, OwnerId::NONE);
        let others = || (0..self.driver.device_count()).filter(|&device| device != request.device);
        let attempt = || match forward() {
            Err(Status::OUT_OF_MEMORY) if others().filter(|&device| self.make_room(device)).count() > 0 => {
                forward()
            }
            result => result,
        };
        let track = |address| {
            let device = self.driver.device_of(address).unwrap_or(request.device);
            self.track(address, Request { device, ..request });
        };
        self.allocate_with_retry(request, &attempt).map(track).into()
    }

    /// `cuMemAllocPitch`. `forward` gives the address and the pitch.
    pub fn pass_pitched(
        &self,
        width: u64,
        height: u64,
        forward: impl Fn() -> Result<(u64, u64), Status>,
    ) -> Status {
        let request = Request::in_current_context(self, Kind::Direct, width.saturating_mul(height));
        let allocated = self.allocate_with_retry(request, &forward);
        allocated
            .map(|(address, pitch)| _ = self.track(address, Request { bytes: pitch * height, ..request }))
            .into()
    }

    fn track(&self, address: u64, request: Request) -> Ticket {
        if address == 0 {
            return 0;
        }
        self.forget_orphans(request.device);
        let origin = recorder::origin(recorder::space(request.kind, request.device), request.owner);
        let ticket = self.pass_through.lock().insert(address, request, origin);
        // An allocation during graph capture has no context or stream id, and takes no memory yet.
        if (request.context.is_some() || request.stream != 0) && !request.kind.is_host() {
            self.describe(request.device);
        }
        ticket
    }

    /// Calls `forward`. If that runs out of memory, releases our caches and calls it once more.
    pub(super) fn allocate_with_retry<T>(
        &self,
        request: Request,
        forward: &dyn Fn() -> Result<T, Status>,
    ) -> Result<T, Status> {
        let is_short = |result: &Result<T, Status>| matches!(result, Err(Status::OUT_OF_MEMORY));
        let mut result = forward();
        if is_short(&result) && !request.kind.is_host() && self.make_room(request.device) {
            result = forward();
        }
        // PyTorch's cache retries by itself, and calls our out-of-memory hook if it finally fails.
        if is_short(&result) && !(request.kind == Kind::FrameworkPages && loader::pytorch_is_loaded()) {
            let kind = if request.kind == Kind::FrameworkPages { Kind::Direct } else { request.kind };
            self.note_out_of_memory(kind, request.device, request.bytes);
        }
        result
    }

    /// Frees a block that the driver served. `cuMemFreeHost` comes here, and so does any free of an unknown
    /// address.
    pub fn pass_free(&self, address: u64, forward: &dyn Fn() -> Status) -> Result<(), Status> {
        // Record the free first, because the driver may give the address to another thread at once.
        let block = self.pass_through.lock().take(address);
        let status = forward();
        match block {
            Some(block) if !status.is_success() => {
                _ = self.pass_through.lock().insert(address, block.request, block.origin)
            }
            None if status == Status::INVALID_VALUE && address != 0 && record::is_recording() => {
                self.record_bad_free(address)
            }
            _ => {}
        }
        status.result()
    }

    #[cold]
    fn record_bad_free(&self, address: u64) {
        let around = self.pass_through.lock().around(address);
        let (fault, kind, device) = match around {
            Some(request) => (Fault::InteriorFree, request.kind, request.device),
            None => (Fault::DoubleFree, Kind::Direct, self.driver.current_device().unwrap_or(0)),
        };
        let kind = if kind == Kind::FrameworkPages { Kind::Direct } else { kind };
        recorder::bad_free(fault, recorder::space(kind, device), address);
    }
}
