//! Green contexts. Each has streams of its own, but its memory is its primary context's.

use super::Engine;
use crate::cuda::Status;
use crate::cuda::types::{ContextHandle, Ordinal};

impl Engine {
    /// `cuGreenCtxCreate` has succeeded. The handle is noted now, because no later query shows that it is
    /// green.
    pub fn green_context_was_created(&self, green: usize, device: Ordinal) {
        let handle = self.driver.context_of_green(green);
        let primary = self.driver.active_primary(device).and_then(|primary| self.context(primary).ok());
        if let (Ok(handle), Some(primary)) = (handle, primary) {
            self.contexts.lock().add_green(handle, primary);
        }
    }

    /// `cuGreenCtxDestroy`, which also releases the primary context.
    pub fn destroy_green_context(&self, green: usize, forward: impl FnOnce() -> Status) -> Status {
        let handle = self.driver.context_of_green(green).unwrap_or(ContextHandle::NONE);
        let Some(context) = self.contexts.lock().green(handle) else { return forward() };
        // The context's work may outlive it, and no event can be recorded on it afterwards. So wait now, in
        // case that work uses the pool's blocks.
        if self.pools.iter().next().is_some() {
            let _ = self.driver.in_relaxed_capture_mode(|| context.synchronize());
        }
        let primary = context.owner();
        self.check_guards_of(&context);
        self.check_guards_of(primary);
        let mut status = Status::SUCCESS;
        let was_last = primary.end(|| {
            let destroy = || {
                status = forward();
                status.is_success()
            };
            context.end(destroy) && !self.driver.primary_is_active(primary.device)
        });
        if status.is_success() {
            self.forget_context(if was_last { primary } else { &context });
        }
        status
    }
}
