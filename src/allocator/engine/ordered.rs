//! Stream-ordered memory: `cuMemAllocAsync` and `cuMemFreeAsync`.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::guard::Free;
use super::pass_through::Request;
use super::pools::DevicePool;
use super::streams::{self, Stream};
use super::{Engine, generation, recorder};
use crate::allocator::record::{self, Entry, ThisThread, Ticket};
use crate::cuda::Status;
use crate::cuda::types::{ContextHandle, StreamHandle};
use crate::pool::{AllocateError, FreeError};
use vramtrace_capture::{Fault, Kind, OriginId, OwnerId};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Allocation {
    pub address: u64,
    pub ticket: Ticket,
}

/// The hooks and the library both allocate and free through these methods.
impl Stream {
    #[inline(always)]
    pub(super) fn serve(&self, thread: ThisThread, bytes: u64, owner: OwnerId) -> Result<Allocation, Status> {
        match thread.enter() {
            Some(entry) => self.serve_recorded(entry, bytes, owner),
            None => match self.home.pool.allocate_cached(&self.lane, bytes, |_| 0) {
                Some(address) => Ok(Allocation { address, ticket: 0 }),
                None => self.serve_uncached(bytes, None),
            },
        }
    }

    /// This is never inlined, so its closures have one caller. Only then does the compiler inline them through
    /// `catch_unwind`.
    #[inline(never)]
    fn serve_recorded(&self, mut entry: Entry, bytes: u64, owner: OwnerId) -> Result<Allocation, Status> {
        let space = recorder::space(Kind::Pooled, self.home.ordinal);
        let origin = entry.with(|local| local.arrive(space, owner));
        let mut ticket = 0;
        let cached = self.home.pool.allocate_cached(&self.lane, bytes, |address| {
            ticket = entry.with(|local| local.writer.allocated(origin, address, bytes, self.queue.id));
            ticket
        });
        // The pool may take pages now, which are recorded too.
        drop(entry);
        match cached {
            Some(address) => Ok(Allocation { address, ticket }),
            None => self.serve_uncached(bytes, Some(origin)),
        }
    }

    #[cold]
    #[inline(never)]
    fn serve_uncached(&self, bytes: u64, origin: Option<OriginId>) -> Result<Allocation, Status> {
        let mut ticket = 0;
        let served = self.home.pool.allocate(&self.lane, bytes, |address| {
            ticket = recorder::allocated(origin, address, bytes, self.queue.id);
            ticket
        });
        served.map(|address| Allocation { address, ticket }).map_err(status_of)
    }

    /// Guard mode uses this, and then records the block without its red zones.
    pub(super) fn serve_unrecorded(&self, bytes: u64) -> Result<u64, Status> {
        self.home.pool.allocate(&self.lane, bytes, |_| 0).map_err(status_of)
    }

    /// Frees a block of this stream's own device. If it returns `false`, nothing has changed.
    #[inline(always)]
    pub(super) fn free(&self, thread: ThisThread, address: u64) -> bool {
        let is_cached = self.home.pool.free_to_cache(&self.lane, address, |block| {
            if block.ticket != 0 {
                record_free(thread, block.ticket);
            }
        });
        is_cached || self.take_back(self.home, address).is_ok()
    }

    /// Frees a block of `home`, which may be another device's pool, in this stream's order.
    #[cold]
    #[inline(never)]
    pub(super) fn take_back(&self, home: &DevicePool, address: u64) -> Result<(), FreeError<Status>> {
        if std::ptr::eq(home, self.home) {
            home.pool.free(&self.lane, address, |block| recorder::freed(block.ticket))
        } else {
            home.pool.free_after(address, self.serial, &self.queue, |block| recorder::freed(block.ticket))
        }
    }
}

/// This is never inlined, for the same reason as [`Stream::serve_recorded`].
#[inline(never)]
fn record_free(thread: ThisThread, ticket: Ticket) {
    if let Some(mut entry) = thread.enter() {
        entry.with(|local| _ = local.writer.freed(ticket));
    }
}

fn status_of(error: AllocateError<Status>) -> Status {
    match error {
        AllocateError::Device(status) => status,
        AllocateError::StreamClosed => Status::INVALID_HANDLE,
    }
}

impl DevicePool {
    /// Records a bad free, and returns the driver's error for it. The call is not forwarded, since the driver
    /// might free our pages.
    #[cold]
    pub(super) fn refuse(&self, address: u64, error: FreeError<Status>) -> Status {
        let fault = match error {
            FreeError::NotOurs | FreeError::NotLive => Fault::DoubleFree,
            FreeError::Interior { .. } => Fault::InteriorFree,
            FreeError::StreamClosed => return Status::INVALID_HANDLE,
            FreeError::Device(status) => return status,
        };
        recorder::bad_free(fault, recorder::space(Kind::Pooled, self.ordinal), address);
        Status::INVALID_VALUE
    }
}

impl Engine {
    /// `cuMemAllocAsync`. The caller has replaced stream 0 with the legacy or the per-thread stream.
    #[inline(always)]
    pub fn allocate_async(
        &self,
        bytes: u64,
        handle: StreamHandle,
        forward: impl Fn() -> Result<u64, Status>,
    ) -> Result<u64, Status> {
        let current = self.driver.current_context();
        if bytes == 0 {
            return forward();
        }
        let look_up = || drop(self.servable_stream(current, handle));
        let served = streams::with_recent_or_look_up(current, handle, look_up, |stream, thread| {
            stream.serve(thread, bytes, OwnerId::NONE)
        });
        match served {
            Some(Ok(block)) => Ok(block.address),
            _ => self.allocate_async_slowly(current, bytes, handle, served.and_then(Result::err), &forward),
        }
    }

    #[cold]
    #[inline(never)]
    fn allocate_async_slowly(
        &self,
        current: ContextHandle,
        bytes: u64,
        handle: StreamHandle,
        refusal: Option<Status>,
        forward: &dyn Fn() -> Result<u64, Status>,
    ) -> Result<u64, Status> {
        if let Some(stream) = self.servable_stream(current, handle) {
            let mut served = refusal.map_or_else(|| self.serve_slowly(&stream, bytes, OwnerId::NONE), Err);
            if served == Err(Status::OUT_OF_MEMORY) && self.make_room_for_pool(stream.home) {
                served = self.serve_slowly(&stream, bytes, OwnerId::NONE);
            }
            if let Ok(block) = served {
                return Ok(block.address);
            }
        }
        // The pool could not serve it. The driver may succeed, and otherwise gives the error that the program
        // expects.
        self.pass_async(bytes, handle, forward)
    }

    fn pass_async(
        &self,
        bytes: u64,
        handle: StreamHandle,
        forward: &dyn Fn() -> Result<u64, Status>,
    ) -> Result<u64, Status> {
        self.pass(Request::on_stream(self, bytes, handle, OwnerId::NONE), forward).map(|block| block.address)
    }

    /// Returns the stream if the pool may serve it. This thread caches the answer, unless it could change
    /// without a hook being called.
    #[cold]
    fn servable_stream(&self, current: ContextHandle, handle: StreamHandle) -> Option<Arc<Stream>> {
        let generation = generation::current();
        // A stream joins a capture by waiting on an event, which we do not see, so ask on each call.
        let capture_is_open = self.captures.any_open();
        if current == ContextHandle::NONE
            || self.faulted.load(SeqCst)
            || record::takes_framework_pages()
            || self.driver.is_capturing(handle).ok()?
        {
            return None;
        }
        let stream = self
            .open_stream(current, handle)
            .ok()
            .filter(|stream| self.can_replace_default_pool(stream.home))?;
        if !capture_is_open {
            streams::remember(generation, current, &stream);
        }
        Some(stream)
    }

    /// `cuMemFreeAsync`
    #[inline(always)]
    pub fn free_async(&self, address: u64, handle: StreamHandle, forward: impl Fn() -> Status) -> Status {
        let current = self.driver.current_context();
        match streams::with_recent(current, handle, |stream, thread| stream.free(thread, address)) {
            Some(true) => Status::SUCCESS,
            _ => self.free_async_slowly(current, address, handle, &forward).into(),
        }
    }

    #[cold]
    #[inline(never)]
    pub(super) fn free_async_slowly(
        &self,
        current: ContextHandle,
        address: u64,
        handle: StreamHandle,
        forward: &dyn Fn() -> Status,
    ) -> Result<(), Status> {
        let Some(home) = self.pools.owner_of(address) else {
            let is_ordinary = || self.driver.is_capturing(handle) == Ok(false);
            self.unguard(address, || is_ordinary().then(|| self.open_stream(current, handle).ok())?)?;
            return self.free_unpooled(address, false, forward);
        };
        let stream = match self.servable_stream(current, handle) {
            Some(stream) => stream,
            // A graph can free only memory that it owns.
            None if self.driver.is_capturing(handle)? => return Err(Status::INVALID_VALUE),
            None => self.open_stream(current, handle)?,
        };
        self.free_guarded(address, Free::Ordered(&stream))
            .unwrap_or_else(|| stream.take_back(home, address).map_err(|error| home.refuse(address, error)))
    }
}
