//! Events: a record of pending work, which streams, contexts and the host can wait for.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use super::clock::Clock;
use super::order;
use super::stream::{self, Stream};
use crate::abi::*;
use crate::context;
use crate::gpu::{self, Gpu};
use crate::handles::{Slot, Slots};

const DISABLE_TIMING: u32 = 2;
const INTERPROCESS: u32 = 4;
/// The flag that makes a record or a wait a node of its own in a capture.
const EXTERNAL: u32 = 1;

static EVENTS: Slots = Slots::new("event");

pub struct Recorded {
    pub context: u64,
    /// Set if the event was recorded during a capture. The clock then counts that capture's nodes.
    capture: Option<u64>,
    clock: Clock,
    polls: u32,
}

/// `CUipcEventHandle`.
#[repr(C)]
#[derive(Clone, Copy)]
struct IpcHandle([u64; 8]);

fn create(out: Out<usize>, flags: u32) -> Result {
    let context = context::current()?.healthy()?;
    out.check()?;
    require(flags < 8 && (flags & INTERPROCESS == 0 || flags & DISABLE_TIMING != 0), INVALID_VALUE)?;
    out.set(EVENTS.create(context, flags)?.handle())
}

fn destroy(handle: usize) -> Result {
    let event = EVENTS.get(handle)?;
    if gpu::tracking() {
        gpu::lock().events.remove(&event.id());
    }
    EVENTS.destroy(event);
    Ok(())
}

#[inline]
fn note_time(event: &Slot) {
    static START: OnceLock<Instant> = OnceLock::new();
    if event.flags.load(Relaxed) & DISABLE_TIMING == 0 {
        event
            .recorded_at_nanos
            .store(START.get_or_init(Instant::now).elapsed().as_nanos() as u64 + 1, Relaxed);
    }
}

#[inline]
fn record(handle: usize, stream: Stream, flags: u32) -> Result {
    let event = EVENTS.get(handle)?;
    // Contract 1.10.
    require(event.context().owner().id() == stream.context.owner().id(), INVALID_HANDLE)?;
    note_time(event);
    if gpu::tracking() { gpu::lock().record(event, stream, flags) } else { Ok(()) }
}

impl Gpu {
    fn record(&mut self, event: &Slot, stream: Stream, flags: u32) -> Result {
        let (capture, clock) = match self.capture_of(stream)? {
            Some(_) if flags == EXTERNAL => return self.submit(stream, super::Work::Foreign),
            Some(capture) => (Some(capture), self.captured_so_far(capture, stream)?),
            None => (None, self.order_after(stream.id, &Clock::default())),
        };
        self.events.insert(event.id(), Recorded { context: stream.context.id(), capture, clock, polls: 0 });
        Ok(())
    }

    /// The work that waiting for an event covers. An event that was never recorded covers
    /// none.
    fn behind(&mut self, event: &Slot) -> Result<Clock> {
        let recorded = self.events.get(&event.id());
        let (capture, clock) =
            recorded.map(|recorded| (recorded.capture, recorded.clock.clone())).unwrap_or_default();
        match capture {
            Some(capture) => Err(self.invalidate(capture, CAPTURED_EVENT)),
            None => Ok(clock),
        }
    }

    fn query(&mut self, event: &Slot) -> Result {
        let clock = self.behind(event)?;
        let polls = self.events.get(&event.id()).map_or(0, |recorded| recorded.polls);
        self.events.entry(event.id()).and_modify(|recorded| recorded.polls = polls.saturating_add(1));
        self.poll(&clock, polls)
    }

    /// Contract 6.8.
    fn wait(&mut self, stream: Stream, event: &Slot, flags: u32) -> Result {
        let own = self.capture_of(stream)?;
        let Some(recorded) = self.events.get(&event.id()) else { return Ok(()) };
        let clock = recorded.clock.clone();
        match (own, recorded.capture) {
            (Some(_), _) if flags == EXTERNAL => Ok(()),
            (Some(own), None) => Err(self.invalidate(own, STREAM_CAPTURE_ISOLATION)),
            (Some(own), Some(other)) if own != other => {
                self.invalidate(other, STREAM_CAPTURE_MERGE);
                Err(self.invalidate(own, STREAM_CAPTURE_MERGE))
            }
            (_, Some(capture)) => self.join_capture(capture, stream, &clock),
            (None, None) => {
                self.order_after(stream.id, &clock);
                Ok(())
            }
        }
    }
}

fn elapsed(out: Out<f32>, start: usize, end: usize) -> Result {
    let (start, end) = (EVENTS.get(start)?, EVENTS.get(end)?);
    let [from, to] = [start, end].map(|event| event.recorded_at_nanos.load(Relaxed));
    require(from != 0 && to != 0, INVALID_HANDLE)?;
    let mut gpu = gpu::lock();
    gpu.query(start).and(gpu.query(end))?;
    out.set(((to as f64 - from as f64) / 1e6) as f32)
}

entry_points! {
    #[Hot]
    fn cuEventCreate @2000 (out: Out<usize>, flags: u32) { create(out, flags) }
    #[Hot]
    fn cuEventDestroy_v2 @4000 (event: usize) { destroy(event) }
    fn cuEventDestroy @2000 (event: usize) { destroy(event) }
    #[Hot]
    fn cuEventRecord / cuEventRecord_ptsz @2000 (event: usize, stream: usize) {
        record(event, stream::usable(stream)?, 0)
    }
    #[Hot]
    fn cuEventRecordWithFlags / cuEventRecordWithFlags_ptsz @11010 (event: usize, stream: usize, flags: u32) {
        record(event, stream::usable(stream)?, flags)
    }
    #[Hot]
    fn cuEventQuery @2000 (event: usize) {
        let event = EVENTS.get(event)?;
        event.context().healthy()?;
        if !gpu::tracking() {
            return Ok(());
        }
        let mut gpu = gpu::lock();
        gpu.behind(event)?;
        gpu.forbid_unsafe_call()?;
        gpu.query(event)
    }
    fn cuEventSynchronize @2000 (event: usize) {
        let event = EVENTS.get(event)?;
        event.context().healthy()?;
        let mut gpu = gpu::lock();
        let clock = gpu.behind(event)?;
        gpu.forbid_unsafe_call()?;
        order::finish(&mut gpu, &clock);
        gpu.memory.shrink_pools();
        Ok(())
    }
    fn cuEventElapsedTime @2000 (out: Out<f32>, start: usize, end: usize) { elapsed(out, start, end) }
    fn cuEventElapsedTime_v2 @12080 (out: Out<f32>, start: usize, end: usize) { elapsed(out, start, end) }
    #[Hot]
    fn cuStreamWaitEvent / cuStreamWaitEvent_ptsz @3020 (stream: usize, event: usize, flags: u32) {
        let (stream, event) = (stream::usable(stream)?, EVENTS.get(event)?);
        if gpu::tracking() { gpu::lock().wait(stream, event, flags) } else { Ok(()) }
    }

    // Contract 1.5 to 1.7.
    #[Hot]
    fn cuCtxRecordEvent @12050 (context: usize, event: usize) {
        let (context, event) = (context::named_or_current(context)?.healthy()?.id(), EVENTS.get(event)?);
        require(event.context().id() == context, INVALID_HANDLE)?;
        note_time(event);
        if gpu::tracking() {
            let mut gpu = gpu::lock();
            gpu.forbid_while_context_captures(context)?;
            let clock = gpu.context_clock(context);
            gpu.events.insert(event.id(), Recorded { context, capture: None, clock, polls: 0 });
        }
        Ok(())
    }
    #[Hot]
    fn cuCtxWaitEvent @12050 (context: usize, event: usize) {
        let (context, event) = (context::named_or_current(context)?.healthy()?.id(), EVENTS.get(event)?);
        if gpu::tracking() {
            let mut gpu = gpu::lock();
            gpu.forbid_while_context_captures(context)?;
            let mut barrier = gpu.behind(event).map_err(|_| STREAM_CAPTURE_UNSUPPORTED)?;
            barrier.join(&gpu.contexts.get(&context).ok_or(CONTEXT_IS_DESTROYED)?.barrier);
            barrier.0.retain(|stamp| !gpu.is_finished(*stamp));
            gpu.contexts.entry(context).and_modify(|state| state.barrier = barrier);
        }
        Ok(())
    }

    // Work has taken effect before another process can learn of it, so an imported event is always complete.
    fn cuIpcGetEventHandle @4010 (out: Out<IpcHandle>, event: usize) {
        let event = EVENTS.get(event)?;
        require(event.flags.load(Relaxed) & INTERPROCESS != 0, INVALID_HANDLE)?;
        out.set(IpcHandle([std::process::id().into(), event.id(), 0, 0, 0, 0, 0, 0]))
    }
    fn cuIpcOpenEventHandle @4010 (out: Out<usize>, _handle: IpcHandle) {
        create(out, INTERPROCESS | DISABLE_TIMING)
    }
}
