//! Synchronous memory: `cuMemAlloc` and `cuMemFree`, and so `cudaMalloc`.
//!
//! Programs export these pointers and rely on the wait in the free. So a block is always a whole driver
//! allocation, and a free still waits: only the trips to the driver's allocator are saved.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::cache::{Segment, State, class_of, idle_limit};
use super::guard::Free;
use super::pass_through::Request;
use super::{Engine, recorder};
use crate::allocator::record;
use crate::cuda::types::{ContextHandle, Ordinal};
use crate::cuda::{Context, Status, loader};
use vramtrace_capture::{Fault, Kind, OriginId, OwnerId};

impl Engine {
    /// `cuMemAlloc`
    pub fn allocate_now(&self, bytes: u64, forward: impl Fn() -> Result<u64, Status>) -> Result<u64, Status> {
        if let Some(guarded) = self.allocate_guarded(bytes) {
            return guarded;
        }
        if let Some(address) = self.serve_whole(bytes) {
            return Ok(address);
        }
        self.pass(Request::in_current_context(self, Kind::FrameworkPages, bytes), &forward)
            .map(|block| block.address)
    }

    fn serve_whole(&self, bytes: u64) -> Option<u64> {
        // During a capture, or after a fault, a hit would succeed where the driver fails.
        if self.captures.any_open() || self.faulted.load(Relaxed) || !self.may_cache() {
            return None;
        }
        let context = self.current_context().ok()?;
        let class = class_of(bytes).filter(|&class| class <= idle_limit(context.total_memory))?;
        // PyTorch and burn cache their own pages, and free one only when they want the memory back.
        if loader::pytorch_is_loaded() || record::takes_framework_pages() {
            return None;
        }
        let origin = recorder::origin(recorder::space(Kind::Pooled, context.device), OwnerId::NONE);
        if let Some(segment) = self.cache.lock().reuse(&context, class) {
            segment.state = live(origin, segment.address, bytes);
            return Some(segment.address);
        }
        let address = self.driver.allocate(class).ok()?;
        self.forget_orphans(context.device);
        let pages = recorder::pages_taken(context.device, address, class);
        self.describe(context.device);
        let state = live(origin, address, bytes);
        self.cache.lock().insert(Segment { address, class, context, pages, state, exposed: false });
        Some(address)
    }

    /// `cuMemFree`
    pub fn free_now(&self, address: u64, forward: impl Fn() -> Status) -> Status {
        if let Some(freed) = self.free_guarded(address, Free::Now) {
            return freed.into();
        }
        let Some(home) = self.pools.owner_of(address) else {
            return self.free_unpooled(address, true, &forward).into();
        };
        // The driver does not wait for stream-ordered memory either.
        let freed = home.pool.free_now(address, |block| recorder::freed(block.ticket));
        freed.map_err(|error| home.refuse(address, error)).into()
    }

    /// Frees a block that is not from a pool. It can be cached only if `may_wait`, since reuse needs the device
    /// to be idle.
    pub(super) fn free_unpooled(
        &self,
        address: u64,
        may_wait: bool,
        forward: &dyn Fn() -> Status,
    ) -> Result<(), Status> {
        let mut cache = self.cache.lock();
        let Some(segment) = cache.around(address) else {
            drop(cache);
            return self.pass_free(address, forward);
        };
        let (context, exposed) = (Arc::clone(&segment.context), segment.exposed);
        let (bytes, ticket) = match segment.state {
            State::Live { bytes, ticket } if segment.address == address => (bytes, ticket),
            state => {
                drop(cache);
                let fault =
                    if matches!(state, State::Live { .. }) { Fault::InteriorFree } else { Fault::DoubleFree };
                recorder::bad_free(fault, recorder::space(Kind::Pooled, context.device), address);
                return Err(Status::INVALID_VALUE);
            }
        };
        segment.state = State::Draining;
        drop(cache);
        let began_in_capture = self.captures.any_open();
        if may_wait && !exposed && self.drain(&context) {
            recorder::freed(ticket);
            let limit = idle_limit(context.total_memory);
            let evicted = self.cache.lock().make_idle(address, limit);
            self.release_segments(evicted);
            return Ok(());
        }
        let free = || self.really_free(address, bytes, ticket, forward);
        // If a capture began while we waited, the program's free came first and must still succeed.
        if began_in_capture { free() } else { self.driver.in_relaxed_capture_mode(free) }
    }

    /// Waits as the driver's free would, with no lock held. Returns false if the block may still be in use, or
    /// if the driver would refuse the free. The caller then forwards the free.
    pub(super) fn drain(&self, context: &Context) -> bool {
        let wait = || self.synchronized(context.synchronize().into()).is_success();
        // A copy in another context can touch the block, even without peer access. We only query those
        // contexts, since a wait would stall a device that the program did not name.
        self.driver.current_context() != ContextHandle::NONE
            && self.captures.unless_open(wait) == Some(true)
            && self.captures.unless_open(|| self.others_are_idle(context)) == Some(true)
    }

    fn really_free(
        &self,
        address: u64,
        bytes: u64,
        ticket: u32,
        forward: &dyn Fn() -> Status,
    ) -> Result<(), Status> {
        let Some(mut segment) = self.cache.lock().remove(address) else { return forward().result() };
        let origin = recorder::origin_of(ticket);
        segment.state = State::Live { bytes, ticket };
        segment.forget();
        forward().result().inspect_err(|_| {
            segment.pages = recorder::pages_taken(segment.context.device, address, segment.class);
            segment.state = live(origin, address, bytes);
            self.cache.lock().insert(segment);
        })
    }

    /// Frees a device's idle blocks, unless a capture is open. Returns whether it freed any.
    pub(super) fn release_cache(&self, device: Ordinal) -> bool {
        let released = self.captures.unless_open(|| {
            let idle = self.cache.lock().evict(device, 0);
            self.release_segments(idle)
        });
        released == Some(true)
    }

    fn release_segments(&self, segments: Vec<Segment>) -> bool {
        for segment in &segments {
            segment.forget();
            let _ = segment
                .context
                .enter_to_wait(|| self.driver.in_relaxed_capture_mode(|| self.driver.free(segment.address)));
        }
        !segments.is_empty()
    }

    /// `cuMemGetInfo`. Returns what to add to the free bytes: memory that we give back when it is wanted.
    pub fn memory_info(&self, forward: impl FnOnce() -> Status) -> Result<u64, Status> {
        forward().result()?;
        let Ok(device) = self.driver.current_device() else { return Ok(0) };
        let pooled = self.pools.get(device).map_or(0, |home| home.bytes_driver_would_release());
        Ok(pooled + self.cache.lock().idle_bytes(device))
    }
}

fn live(origin: Option<OriginId>, address: u64, bytes: u64) -> State {
    State::Live { bytes, ticket: recorder::allocated(origin, address, bytes, 0) }
}
