//! Tracks CUDA graph captures. Waiting for the GPU would invalidate an open capture, and any stream may have
//! joined one.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use parking_lot::Mutex;

use super::stream_key::StreamKey;
use super::{Engine, generation};
use crate::allocator::record;
use crate::cuda::types::{ContextHandle, Ordinal, StreamHandle};
use crate::cuda::{BlockingCalls, Context, Status, WholeContexts};
use vramtrace_capture::fact;

#[derive(Default)]
pub(super) struct Captures {
    /// For each open capture, the stream that began it and that stream's context.
    open: Mutex<Vec<(StreamKey, ContextHandle)>>,
    any_open: AtomicBool,
    any_begun: AtomicBool,
    blocking: BlockingCalls,
}

impl Captures {
    pub fn any_open(&self) -> bool {
        self.any_open.load(SeqCst)
    }

    /// Runs `wait` unless a capture is open. A new capture is delayed until `wait` returns or blocks in the
    /// driver. So after a blocking call, `wait` must make no other call that would invalidate a capture.
    pub fn unless_open<T>(&self, wait: impl FnOnce() -> T) -> Option<T> {
        let _waiting = self.blocking.begin();
        (!self.any_open()).then(wait)
    }
}

pub(super) const FOR_POOLS: WholeContexts =
    WholeContexts { synchronize: synchronize_for_pool, device_is_busy };

/// Without hooks we cannot see captures, and this query would invalidate one. The answer is then false.
fn device_is_busy(device: Ordinal) -> bool {
    Engine::running().filter(|_| Engine::has_hooks()).is_some_and(|engine| {
        let is_busy = || engine.contexts_of(device).iter().any(|context| context.is_busy());
        engine.captures.unless_open(is_busy).unwrap_or(true)
    })
}

/// Waits for a context on behalf of a pool that is out of memory. It fails if a capture has just begun.
fn synchronize_for_pool(context: &Context) -> Result<(), Status> {
    let waited = Engine::running().and_then(|engine| engine.captures.unless_open(|| context.synchronize()));
    waited.unwrap_or(Err(Status::OUT_OF_MEMORY))
}

impl Engine {
    /// `cuStreamBeginCapture` in all its forms.
    pub fn begin_capture(&self, handle: StreamHandle, forward: impl FnOnce() -> Status) -> Status {
        let key = StreamKey::new(self.driver.current_context(), handle);
        let context = self.driver.stream_context(handle).unwrap_or_default();
        // Register the context, so that we notice if it is destroyed with the capture still open.
        drop(self.context(context));
        self.change_captures(|open| open.push((key, context)));
        self.captures.blocking.wait_for_all();
        let status = forward();
        if !status.is_success() {
            self.forget_capture(key);
        } else if !self.captures.any_begun.swap(true, SeqCst) {
            record::set_fact(fact::CUDA_GRAPHS, "captured");
        }
        status
    }

    /// `cuStreamEndCapture`. Some of its errors end the capture and some do not.
    pub fn end_capture(&self, handle: StreamHandle, forward: impl FnOnce() -> Status) -> Status {
        let status = forward();
        if status.is_success() || self.driver.is_capturing(handle) == Ok(false) {
            self.forget_capture(StreamKey::new(self.driver.current_context(), handle));
        }
        status
    }

    pub(super) fn forget_capture(&self, key: StreamKey) {
        self.change_captures(|open| {
            if let Some(index) = open.iter().position(|(stream, _)| *stream == key) {
                open.swap_remove(index);
            }
        });
    }

    pub(super) fn forget_captures_of(&self, context: &Context) {
        self.change_captures(|open| open.retain(|(_, owner)| *owner != context.handle));
    }

    fn change_captures(&self, change: impl FnOnce(&mut Vec<(StreamKey, ContextHandle)>)) {
        let mut open = self.captures.open.lock();
        change(&mut open);
        let any_open = !open.is_empty();
        if self.captures.any_open.swap(any_open, SeqCst) != any_open {
            generation::invalidate();
            self.pools.set_frozen(any_open);
        }
    }
}
