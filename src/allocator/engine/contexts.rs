//! The contexts that have allocated, and what becomes of their memory when they end.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use rustc_hash::FxHashMap;

use super::{Engine, generation, recorder};
use crate::allocator::record::{self, Ticket};
use crate::cuda::types::{ContextHandle, Ordinal};
use crate::cuda::{Context, Status};

#[derive(Default)]
pub(super) struct Contexts {
    by_id: FxHashMap<u64, Arc<Context>>,
    /// Green contexts are keyed by handle, since one may have the same id as its primary context.
    green: FxHashMap<ContextHandle, Arc<Context>>,
    green_count: u64,
    orphans: Vec<Orphan>,
}

impl Contexts {
    pub fn add_green(&mut self, handle: ContextHandle, primary: Arc<Context>) {
        self.green_count += 1;
        // The driver's ids count up from zero, so ours count down from the top.
        self.green.insert(handle, Arc::new(Context::green(primary, handle, u64::MAX - self.green_count)));
    }

    pub fn green(&self, handle: ContextHandle) -> Option<Arc<Context>> {
        self.green.get(&handle).cloned()
    }
}

/// A block that was still live when its context was destroyed. It stays in the ledger, to be reported as never
/// freed. If the program allocates on that device again it is removed, or its bytes would count twice.
pub(super) struct Orphan {
    pub device: Ordinal,
    pub ticket: Ticket,
    /// The cache's pages under it, if any.
    pub pages: Ticket,
}

impl Engine {
    pub(super) fn context(&self, handle: ContextHandle) -> Result<Arc<Context>, Status> {
        if handle == ContextHandle::NONE {
            return Err(Status::INVALID_CONTEXT);
        }
        if let Some(green) = self.contexts.lock().green(handle) {
            return Ok(green);
        }
        let id = self.driver.context_id(handle)?;
        if let Some(known) = self.contexts.lock().by_id.get(&id) {
            return Ok(Arc::clone(known));
        }
        let context = Arc::new(Context::new(self.driver, handle, id)?);
        self.forget_orphans(context.device);
        Ok(Arc::clone(self.contexts.lock().by_id.entry(id).or_insert(context)))
    }

    /// The context that owns what this thread allocates.
    pub(super) fn current_context(&self) -> Result<Arc<Context>, Status> {
        self.context(self.driver.current_context()).map(|context| Arc::clone(context.owner()))
    }

    /// A device's known contexts, without the green ones.
    pub(super) fn contexts_of(&self, device: Ordinal) -> Vec<Arc<Context>> {
        self.contexts.lock().by_id.values().filter(|context| context.device == device).cloned().collect()
    }

    /// `cuCtxDestroy`
    pub fn destroy_context(&self, handle: ContextHandle, forward: impl FnOnce() -> Status) -> Status {
        self.end_context(Some(handle), forward, || true)
    }

    /// `cuCtxDetach`. The context is current before the call, and is destroyed only if it is not current after
    /// it.
    pub fn detach_context(&self, handle: ContextHandle, forward: impl FnOnce() -> Status) -> Status {
        self.end_context(Some(handle), forward, || self.driver.current_context() != handle)
    }

    /// `cuDevicePrimaryCtxReset`
    pub fn reset_primary(&self, device: Ordinal, forward: impl FnOnce() -> Status) -> Status {
        self.end_context(self.known_primary(device), forward, || true)
    }

    /// `cuDevicePrimaryCtxRelease`. Only the last release ends the context, and only the driver has the count.
    pub fn release_primary(&self, device: Ordinal, forward: impl FnOnce() -> Status) -> Status {
        self.end_context(self.known_primary(device), forward, || !self.driver.primary_is_active(device))
    }

    fn known_primary(&self, device: Ordinal) -> Option<ContextHandle> {
        (!self.contexts_of(device).is_empty()).then(|| self.driver.active_primary(device))?
    }

    fn end_context(
        &self,
        handle: Option<ContextHandle>,
        forward: impl FnOnce() -> Status,
        is_gone: impl FnOnce() -> bool,
    ) -> Status {
        let known =
            self.contexts.lock().by_id.values().find(|context| Some(context.handle) == handle).cloned();
        let Some(context) = known else { return forward() };
        self.check_guards_of(&context);
        let mut status = Status::SUCCESS;
        let ended = context.end(|| {
            status = forward();
            status.is_success() && is_gone()
        });
        if ended {
            self.forget_context(&context);
        }
        status
    }

    /// The driver has freed the context's plain allocations, streams and events. Pool memory lives on.
    pub(super) fn forget_context(&self, context: &Context) {
        let is_its_child = |green: &&Arc<Context>| green.id != context.id && green.owner().id == context.id;
        let children: Vec<_> = self.contexts.lock().green.values().filter(is_its_child).cloned().collect();
        for child in children {
            child.end(|| true);
            self.forget_context(&child);
        }
        let mut contexts = self.contexts.lock();
        contexts.by_id.remove(&context.id);
        contexts.green.retain(|_, green| green.id != context.id);
        drop(contexts);
        self.forget_guards_of(context);
        self.forget_streams_of(context);
        self.forget_captures_of(context);
        let mut orphans = self.cache.lock().forget_context(context);
        orphans.extend(self.pass_through.lock().forget_context(context));
        self.contexts.lock().orphans.extend(orphans);
        if !context.is_green() {
            self.faulted.store(false, Relaxed);
        }
    }

    pub(super) fn forget_orphans(&self, device: Ordinal) {
        let orphans: Vec<_> =
            self.contexts.lock().orphans.extract_if(.., |orphan| orphan.device == device).collect();
        for orphan in &orphans {
            recorder::freed(orphan.ticket);
            recorder::freed(orphan.pages);
        }
        if orphans.iter().any(|orphan| orphan.ticket != 0) {
            record::warn(&format!(
                "a context on cuda:{device} was destroyed with blocks still allocated; the driver freed them"
            ));
        }
    }

    /// `cuCtxEnablePeerAccess` has succeeded. This registers the current context, whose work can now touch
    /// other contexts' blocks.
    pub fn peer_was_enabled(&self) {
        let _ = self.current_context();
    }

    /// Whether all contexts but `own` are known to be idle. A primary context's state covers its green
    /// contexts.
    pub(super) fn others_are_idle(&self, own: &Context) -> bool {
        let others: Vec<_> =
            self.contexts.lock().by_id.values().filter(|other| other.id != own.id).cloned().collect();
        others.iter().all(|other| other.is_idle())
    }

    /// A call that waits for the GPU has returned `status`.
    #[inline]
    pub fn synchronized(&self, status: Status) -> Status {
        if status.is_success() {
            self.collect_guards();
            self.trim_to_thresholds();
        } else if status.is_sticky() {
            self.faulted.store(true, Relaxed);
            generation::invalidate();
        }
        status
    }
}
