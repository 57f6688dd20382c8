//! Stream captures. While one is open, a wait for the GPU would spoil it, and any stream may have joined it.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use parking_lot::Mutex;

use super::Engine;
use super::streams::{self, StreamKey};
use crate::allocator::record;
use crate::cuda::types::{ContextHandle, Ordinal, StreamHandle};
use crate::cuda::{Context, Status, Waits, WholeContexts};
use vramtrace_capture::fact;

#[derive(Default)]
pub(super) struct Captures {
    /// The stream that each began on, and its context.
    open: Mutex<Vec<(StreamKey, ContextHandle)>>,
    any_open: AtomicBool,
    any_begun: AtomicBool,
    waits: Waits,
}

impl Captures {
    pub fn any_open(&self) -> bool {
        self.any_open.load(SeqCst)
    }

    /// Runs `wait` unless a capture is open, and holds new captures back until it has ended or is blocked.
    /// So after a call that can block, it must make no other that would spoil a capture.
    pub fn unless_open<T>(&self, wait: impl FnOnce() -> T) -> Option<T> {
        let _waiting = self.waits.begin();
        (!self.any_open()).then(wait)
    }
}

pub(super) const FOR_POOLS: WholeContexts =
    WholeContexts { synchronize: synchronize_for_pool, device_is_busy };

/// Without hooks we would not know of a capture, which the question would spoil.
fn device_is_busy(device: Ordinal) -> bool {
    Engine::running().filter(|_| Engine::has_hooks()).is_some_and(|engine| {
        let is_busy = || engine.contexts_of(device).iter().any(|context| context.is_busy());
        engine.captures.unless_open(is_busy).unwrap_or(true)
    })
}

/// How a pool that is short of memory waits for a context. It stays short if a capture has just begun.
fn synchronize_for_pool(context: &Context) -> Result<(), Status> {
    let waited = Engine::running().and_then(|engine| engine.captures.unless_open(|| context.synchronize()));
    waited.unwrap_or(Err(Status::OUT_OF_MEMORY))
}

impl Engine {
    /// `cuStreamBeginCapture` in all its forms.
    pub fn begin_capture(&self, handle: StreamHandle, forward: impl FnOnce() -> Status) -> Status {
        let key = StreamKey::new(self.driver.current_context(), handle);
        let context = self.driver.stream_context(handle).unwrap_or_default();
        // Only a known context's end is noticed, and the capture would end with it.
        drop(self.context(context));
        self.change_captures(|open| open.push((key, context)));
        self.captures.waits.let_end();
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
            streams::invalidate();
            self.pools.set_frozen(any_open);
        }
    }
}
