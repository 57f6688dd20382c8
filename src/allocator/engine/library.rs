//! The engine's side of `Allocator` and `Buffer<T>`. These methods must work when no hooks are installed.

use std::sync::Arc;

use cudarc::driver::{CudaContext, CudaStream};
use rustc_hash::FxHashMap;

use super::pass_through::Request;
use super::stream_key::StreamKey;
use super::streams::{self, Stream};
use super::{Allocation, Engine, Usage, generation};
use crate::cuda::Status;
use crate::cuda::types::{ContextHandle, Ordinal, StreamHandle};
use crate::pool::WaitPolicy;
use vramtrace_capture::{Kind, OwnerId};

/// References to the streams and contexts that the pool uses, so that cudarc does not destroy them.
#[derive(Default)]
pub(super) struct KeepAlive {
    /// Each is dropped once ours is its last reference.
    streams: FxHashMap<StreamHandle, Arc<CudaStream>>,
    /// These are never dropped, since they own our events and segments.
    contexts: FxHashMap<ContextHandle, Arc<CudaContext>>,
}

#[inline]
fn handles(stream: &CudaStream) -> (ContextHandle, StreamHandle) {
    let handle = StreamHandle(stream.cu_stream() as usize).or(StreamHandle::LEGACY);
    (ContextHandle(stream.context().cu_ctx() as usize), handle)
}

impl Engine {
    /// Allocates on `stream`, and makes its context current. A request for zero bytes gives address 0.
    #[inline]
    pub fn allocate(
        &self,
        stream: &Arc<CudaStream>,
        bytes: u64,
        owner: OwnerId,
    ) -> Result<Allocation, Status> {
        if bytes == 0 {
            return Ok(Allocation::default());
        }
        let (context, handle) = handles(stream);
        self.driver.make_current(context)?;
        if self.is_capturing(handle)? || self.driver.shares_allocations() {
            return self.pass(Request::on_stream(self, bytes, handle, owner), &|| {
                self.driver.allocate_async(bytes, handle)
            });
        }
        let look_up = || drop(self.adopt(stream));
        match streams::with_recent_or_look_up(context, handle, look_up, |stream, thread| {
            stream.serve(thread, bytes, owner)
        }) {
            Some(Ok(block)) => Ok(block),
            served => self.allocate_slowly(stream, bytes, owner, served.and_then(Result::err)),
        }
    }

    #[cold]
    fn allocate_slowly(
        &self,
        stream: &Arc<CudaStream>,
        bytes: u64,
        owner: OwnerId,
        refusal: Option<Status>,
    ) -> Result<Allocation, Status> {
        let stream = self.adopt(stream)?;
        let mut served = refusal.map_or_else(|| self.serve_slowly(&stream, bytes, owner), Err);
        if served == Err(Status::OUT_OF_MEMORY) && self.make_room_for_pool(stream.home) {
            served = self.serve_slowly(&stream, bytes, owner);
        }
        let handle = stream.queue.handle;
        match served {
            Err(Status::OUT_OF_MEMORY) => self.note_out_of_memory(Kind::Pooled, stream.home.ordinal, bytes),
            // The pool could reserve no addresses.
            Err(Status::NOT_SUPPORTED) => {
                return self.pass(Request::on_stream(self, bytes, handle, owner), &|| {
                    self.driver.allocate_async(bytes, handle)
                });
            }
            _ => {}
        }
        served
    }

    /// Frees in the order of `stream`, which may be any stream, and makes its context current.
    #[inline]
    pub fn free(&self, stream: &Arc<CudaStream>, address: u64) -> Result<(), Status> {
        if address == 0 {
            return Ok(());
        }
        let (context, handle) = handles(stream);
        self.driver.make_current(context)?;
        if !self.is_capturing(handle)? {
            match streams::with_recent(context, handle, |stream, thread| stream.free(thread, address)) {
                Some(true) => return Ok(()),
                Some(false) => {}
                None => _ = self.adopt(stream)?,
            }
        }
        self.free_async_slowly(context, address, handle, &|| self.driver.free_async(address, handle).into())
    }

    /// With hooks we see each capture begin, so the driver need not be asked while none is open.
    #[inline]
    fn is_capturing(&self, handle: StreamHandle) -> Result<bool, Status> {
        let is_known = Self::has_hooks() && !self.captures.any_open() && !self.driver.shares_allocations();
        if is_known { Ok(false) } else { self.driver.is_capturing(handle) }
    }

    /// Records a block that the driver has already allocated. Free it with [`pass_free`](Self::pass_free).
    pub fn track_foreign(&self, stream: &CudaStream, address: u64, bytes: u64) {
        let (context, handle) = handles(stream);
        if self.driver.make_current(context).is_ok() {
            let _ = self.pass(Request::on_stream(self, bytes, handle, OwnerId::NONE), &|| Ok(address));
        }
    }

    /// Opens the stream's lane, and keeps the stream alive for as long as that is open.
    #[cold]
    fn adopt(&self, stream: &Arc<CudaStream>) -> Result<Arc<Stream>, Status> {
        self.destroy_abandoned_streams();
        let (context, handle) = handles(stream);
        {
            let mut keep_alive = self.keep_alive.lock();
            keep_alive.contexts.entry(context).or_insert_with(|| Arc::clone(stream.context()));
            if !handle.is_implicit() {
                keep_alive.streams.entry(handle).or_insert_with(|| Arc::clone(stream));
            }
        }
        self.driver.make_current(context)?;
        let generation = generation::current();
        let capture_is_open = self.captures.any_open();
        let opened = self.open_stream(context, handle)?;
        // The hooks share this thread's cache of streams. So if there are hooks, cache only a stream that they
        // would serve.
        if !capture_is_open && (self.can_replace_default_pool(opened.home) || !Self::has_hooks()) {
            streams::remember(generation, context, &opened);
        }
        Ok(opened)
    }

    fn destroy_abandoned_streams(&self) {
        let abandoned: Vec<_> =
            self.keep_alive.lock().streams.extract_if(|_, stream| Arc::strong_count(stream) == 1).collect();
        for (handle, stream) in abandoned {
            let key = StreamKey::new(ContextHandle::NONE, handle);
            self.close_streams(|other, _| *other == key);
            // cudarc makes the stream's context current to destroy it.
            let current = self.driver.current_context();
            drop(stream);
            let _ = self.driver.make_current(current);
        }
    }

    /// Waits for pending frees, then releases cached memory until the pool holds at most `keep` bytes.
    /// Returns how many it released.
    pub fn trim(&self, device: usize, keep: u64) -> u64 {
        self.destroy_abandoned_streams();
        self.release_quarantine(device as Ordinal);
        self.pools.get(device as Ordinal).map_or(0, |home| home.pool.trim(keep, WaitPolicy::Wait))
    }

    pub fn usage(&self, device: usize) -> Usage {
        self.pools.get(device as Ordinal).map(|home| self.usage_of(home)).unwrap_or_default()
    }

    pub fn reset_peaks(&self, device: usize) {
        if let Some(home) = self.pools.get(device as Ordinal) {
            self.reset_guarded_peak(home);
            home.pool.reset_peak_used();
            home.pool.reset_peak_reserved();
        }
    }
}
