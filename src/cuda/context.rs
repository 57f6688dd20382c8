//! Contexts and streams that the program may destroy while we still remember them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock};

use super::types::{ContextHandle, EventHandle, Ordinal, StreamHandle};
use super::{BlockingCalls, Driver, Status};

/// One lifetime of a context. A primary context that is reset becomes a new `Context`, perhaps with the same
/// handle.
pub struct Context {
    pub handle: ContextHandle,
    pub id: u64,
    pub device: Ordinal,
    /// The device's bytes, or 0 if the driver would not say.
    pub total_memory: u64,
    /// For a green context, the primary context that it is part of.
    primary: Option<Arc<Context>>,
    driver: &'static Driver,
    /// This is read-locked for each use of the context or its events, so that no use overlaps its
    /// destruction.
    alive: RwLock<bool>,
    /// Counts the uses that may block on the GPU, which cannot hold `alive` for that long.
    blocking: BlockingCalls,
    spare_events: Mutex<Vec<EventHandle>>,
}

impl Context {
    pub fn new(driver: &'static Driver, handle: ContextHandle, id: u64) -> Result<Self, Status> {
        let device = driver.in_context(handle, || driver.current_device())?;
        Ok(Self::on_device(driver, handle, id, device))
    }

    pub fn green(primary: Arc<Self>, handle: ContextHandle, id: u64) -> Self {
        let context = Self::on_device(primary.driver, handle, id, primary.device);
        Self { primary: Some(primary), ..context }
    }

    fn on_device(driver: &'static Driver, handle: ContextHandle, id: u64, device: Ordinal) -> Self {
        Self {
            handle,
            id,
            device,
            total_memory: driver.total_memory(device).unwrap_or(0),
            primary: None,
            driver,
            alive: RwLock::new(true),
            blocking: BlockingCalls::new(),
            spare_events: Mutex::default(),
        }
    }

    pub fn is_green(&self) -> bool {
        self.primary.is_some()
    }

    /// The context that owns this one's allocations. Waiting for it covers all work that may use them.
    pub fn owner(self: &Arc<Self>) -> &Arc<Self> {
        self.primary.as_ref().unwrap_or(self)
    }

    /// Runs `work` with this context current. `None` if it has been destroyed, and its work has ended with
    /// it.
    pub fn enter<T>(&self, work: impl FnOnce() -> Result<T, Status>) -> Option<Result<T, Status>> {
        let alive = self.alive.read_recursive();
        alive.then(|| self.driver.in_context(self.handle, work))
    }

    /// Like [`enter`](Self::enter), for work that may block on the GPU. It succeeds if the context is gone.
    /// It holds no lock while it waits, since a kernel may depend on a thread that is about to release the
    /// context.
    pub fn enter_to_wait(&self, work: impl FnOnce() -> Result<(), Status>) -> Result<(), Status> {
        let alive = self.alive.read_recursive();
        let Some(waiting) = alive.then(|| self.blocking.begin()) else { return Ok(()) };
        drop(alive);
        let result = self.driver.in_context(self.handle, work);
        drop(waiting);
        if result.is_err() && !*self.alive.read_recursive() { Ok(()) } else { result }
    }

    /// Runs `destroy` while no thread of ours is using the context. `destroy` returns whether the context is
    /// gone.
    pub fn end(&self, destroy: impl FnOnce() -> bool) -> bool {
        let mut alive = self.alive.write();
        self.blocking.wait_for_all();
        let gone = destroy();
        *alive &= !gone;
        gone
    }

    /// Whether all its work is known to be done. No capture may be open.
    pub fn is_idle(self: &Arc<Self>) -> bool {
        self.finishes_within(Duration::ZERO) == Ok(true)
    }

    /// Whether it is known to have work under way. No capture may be open.
    pub fn is_busy(self: &Arc<Self>) -> bool {
        /// Even an idle GPU takes some microseconds to reach an event.
        const ROUND_TRIP: Duration = Duration::from_micros(200);
        self.finishes_within(ROUND_TRIP) == Ok(false)
    }

    fn finishes_within(self: &Arc<Self>, time: Duration) -> Result<bool, Status> {
        let query = || {
            let event = self.event()?;
            self.driver.record_context(event.handle, self.handle)?;
            let start = Instant::now();
            loop {
                // The clock is read before the query, so that a thread that was descheduled queries once
                // more.
                let is_late = start.elapsed() >= time;
                let is_complete = self.driver.event_is_complete(event.handle)?;
                if is_complete || is_late {
                    return Ok(is_complete);
                }
            }
        };
        // Don't wait for the lock: a thread that is destroying the context may hold it until the context's
        // work ends.
        let Some(_alive) = self.alive.try_read_recursive() else { return Ok(false) };
        self.enter(query).unwrap_or(Ok(true))
    }

    /// Takes a spare event, or creates one. The caller must have entered the context.
    fn event(self: &Arc<Self>) -> Result<Event, Status> {
        let spare = self.spare_events.lock().pop();
        let handle = spare.map_or_else(|| self.driver.create_event(), Ok)?;
        Ok(Event { context: Arc::clone(self), handle })
    }

    /// Waits for all the context's work.
    pub fn synchronize(&self) -> Result<(), Status> {
        self.enter_to_wait(|| self.driver.synchronize_current())
    }
}

/// A stream, with its context and thread, so that it can be used in later driver calls.
#[derive(Clone)]
pub struct Queue {
    pub context: Arc<Context>,
    pub handle: StreamHandle,
    /// The driver's id, which unlike the handle is never repeated.
    pub id: u64,
    /// The thread whose per-thread stream it is.
    thread: Option<usize>,
}

impl Queue {
    pub fn new(context: Arc<Context>, handle: StreamHandle, id: u64) -> Self {
        Self { context, handle, id, thread: Self::thread_of(handle) }
    }

    /// Identifies the calling thread, if `handle` means a different stream on each thread.
    pub fn thread_of(handle: StreamHandle) -> Option<usize> {
        // SAFETY: no preconditions. Unlike Rust's thread id, it also works in a thread's last destructors.
        (handle == StreamHandle::PER_THREAD).then(|| unsafe { libc::pthread_self() } as usize)
    }

    /// Whether the handle means this very stream to this thread, and the stream is not capturing.
    pub fn is_reachable(&self) -> bool {
        self.reach(|| Ok(())).is_some()
    }

    /// Runs `work` if the stream is reachable.
    pub(super) fn reach<T>(&self, work: impl FnOnce() -> Result<T, Status>) -> Option<T> {
        if self.thread != Self::thread_of(self.handle) {
            return None;
        }
        let driver = self.context.driver;
        let reached = self.context.enter(|| {
            if driver.is_capturing(self.handle)? || driver.stream_id(self.handle)? != self.id {
                return Err(Status::INVALID_HANDLE);
            }
            work()
        });
        reached?.ok()
    }

    /// Records an event. The caller has entered the context.
    pub(super) fn record(&self) -> Result<Event, Status> {
        let event = self.context.event()?;
        self.context.driver.record_event(event.handle, self.handle)?;
        Ok(event)
    }
}

/// An event that we created. Dropping it returns it to its context's spares, and it is destroyed with the
/// context.
pub struct Event {
    pub(super) context: Arc<Context>,
    pub(super) handle: EventHandle,
}

impl Drop for Event {
    fn drop(&mut self) {
        self.context.spare_events.lock().push(self.handle);
    }
}
