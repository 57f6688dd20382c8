//! The key that tells one open stream from all others.

use crate::cuda::Queue;
use crate::cuda::types::{ContextHandle, StreamHandle};

/// A handle is not enough: stream 0 differs by context, and the per-thread stream by thread too.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct StreamKey {
    handle: StreamHandle,
    context: Option<ContextHandle>,
    pub thread: Option<usize>,
}

impl StreamKey {
    pub fn new(current: ContextHandle, handle: StreamHandle) -> Self {
        Self { handle, context: handle.is_implicit().then_some(current), thread: Queue::thread_of(handle) }
    }
}
