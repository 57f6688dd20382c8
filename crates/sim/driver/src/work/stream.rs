//! Streams, and the functions that the host can put on them.

use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::Work;
use super::clock::Clock;
use super::order::{self, Blocking};
use crate::abi::*;
use crate::context::{self, Context};
use crate::gpu::{self, Gpu, Locked};
use crate::handles::{Slot, Slots, next_id};
use crate::thread;

pub const GREATEST_PRIORITY: i32 = -5;
const LEGACY: usize = 1;
const PER_THREAD: usize = 2;
pub const NON_BLOCKING: u32 = 1;

static STREAMS: Slots = Slots::new("stream");

#[derive(Clone, Copy)]
pub struct Stream {
    pub id: u64,
    pub context: &'static Context,
}

/// Contract 4.4 and 4.5. Not to be called with the lock held.
#[inline]
pub fn resolve(handle: usize) -> Result<Stream> {
    if handle > PER_THREAD {
        return STREAMS.get(handle).map(|slot| Stream { id: slot.id(), context: slot.context() });
    }
    let context = context::current()?;
    let id = thread::with(|thread| {
        if handle == LEGACY || handle == 0 && !thread.per_thread_default.get() {
            return Ok(context.legacy_stream());
        }
        if thread.own_stream.get().0 != context.id() {
            thread.own_stream.set((context.id(), own_stream(context.id())?));
        }
        Ok(thread.own_stream.get().1)
    })?;
    Ok(Stream { id, context })
}

/// A stream whose context can still take work.
#[inline]
pub fn usable(handle: usize) -> Result<Stream> {
    resolve(handle).and_then(|stream| stream.context.healthy().map(|_| stream))
}

#[cold]
fn own_stream(context: u64) -> Result<u64> {
    let mut gpu = gpu::lock();
    let streams = &mut gpu.contexts.get_mut(&context).ok_or(CONTEXT_IS_DESTROYED)?.per_thread_streams;
    let id = *streams.entry(thread::id()).or_insert_with(next_id);
    if !gpu.timelines.contains_key(&id) {
        gpu.open_timeline(id, context, Blocking::Yes);
    }
    Ok(id)
}

fn create(out: Out<usize>, flags: u32, priority: i32) -> Result {
    create_in(context::current()?, out, flags, priority)
}

pub fn create_in(context: &'static Context, out: Out<usize>, flags: u32, priority: i32) -> Result {
    context.healthy()?;
    out.check().and(require(flags <= NON_BLOCKING, INVALID_VALUE))?;
    let slot = STREAMS.create(context, flags)?;
    slot.priority.store(priority.clamp(GREATEST_PRIORITY, 0), Relaxed);
    gpu::lock().open_timeline(
        slot.id(),
        context.id(),
        if flags == NON_BLOCKING { Blocking::No } else { Blocking::Yes },
    );
    out.set(slot.handle())
}

fn destroy(handle: usize) -> Result {
    if let Some(slot) = STREAMS.detached(handle) {
        STREAMS.destroy(slot);
        return Ok(());
    }
    let slot = STREAMS.get(handle)?;
    let mut gpu = gpu::lock();
    gpu.captures.retain(|_, capture| capture.origin != slot.id());
    gpu.close_timeline(slot.id());
    STREAMS.destroy(slot);
    Ok(())
}

/// `None` for the default streams.
fn slot_of(handle: usize) -> Result<Option<&'static Slot>> {
    resolve(handle).map(|_| (handle > PER_THREAD).then(|| STREAMS.get(handle).ok()).flatten())
}

impl Gpu {
    /// The work that waiting for the stream covers. For the legacy stream, that includes the blocking
    /// streams' work.
    fn submitted_to(&self, stream: Stream) -> Clock {
        match self.timelines.get(&stream.id) {
            Some(timeline) if timeline.blocking != Blocking::Legacy => timeline.clock.clone(),
            _ => self.frontier(stream.id),
        }
    }
}

pub fn finish(gpu: &mut Locked, stream: Stream) {
    let clock = gpu.submitted_to(stream);
    order::finish(gpu, &clock);
}

fn launch_on_host(handle: usize, call: impl Fn() + Send + Sync + 'static) -> Result {
    let stream = usable(handle)?;
    gpu::start_tracking();
    gpu::lock().submit(stream, Work::Host(Arc::new(call)))
}

entry_points! {
    fn cuStreamCreate @2000 (out: Out<usize>, flags: u32) { create(out, flags, 0) }
    fn cuStreamCreateWithPriority @5050 (out: Out<usize>, flags: u32, priority: i32) {
        create(out, flags, priority)
    }
    fn cuStreamDestroy @2000 (handle: usize) { destroy(handle) }
    fn cuStreamDestroy_v2 @4000 (handle: usize) { destroy(handle) }

    #[Hot]
    fn cuStreamGetId / cuStreamGetId_ptsz @12000 (handle: usize, out: Out<u64>) {
        out.set(resolve(handle)?.id)
    }
    #[Hot]
    fn cuStreamGetCtx / cuStreamGetCtx_ptsz @9020 (handle: usize, out: Out<usize>) {
        out.set(resolve(handle)?.context.handle())
    }
    #[Hot]
    fn cuStreamGetCtx_v2 / cuStreamGetCtx_v2_ptsz @12050 (handle: usize, out: Out<usize>, green: Out<usize>) {
        let context = resolve(handle)?.context;
        out.set_if_wanted(context.owner().handle());
        green.set_if_wanted(crate::green::handle_of(context));
        Ok(())
    }
    #[Hot]
    fn cuStreamGetDevice / cuStreamGetDevice_ptsz @12080 (handle: usize, out: Out<i32>) {
        out.set(resolve(handle)?.context.device() as i32)
    }
    fn cuStreamGetFlags / cuStreamGetFlags_ptsz @5050 (handle: usize, out: Out<u32>) {
        out.set(slot_of(handle)?.map_or(0, |slot| slot.flags.load(Relaxed)))
    }
    fn cuStreamGetPriority / cuStreamGetPriority_ptsz @5050 (handle: usize, out: Out<i32>) {
        out.set(slot_of(handle)?.map_or(0, |slot| slot.priority.load(Relaxed)))
    }

    fn cuStreamSynchronize / cuStreamSynchronize_ptsz @2000 (handle: usize) {
        let stream = usable(handle)?;
        let mut gpu = gpu::lock();
        gpu.forbid_waiting_for(stream)?;
        finish(&mut gpu, stream);
        gpu.memory.shrink_pools();
        Ok(())
    }
    #[Hot]
    fn cuStreamQuery / cuStreamQuery_ptsz @2000 (handle: usize) {
        let stream = usable(handle)?;
        if !gpu::tracking() {
            return Ok(());
        }
        let mut gpu = gpu::lock();
        gpu.forbid_waiting_for(stream)?;
        let clock = gpu.submitted_to(stream);
        let polls = gpu.timelines.get(&stream.id).map_or(0, |timeline| timeline.polls);
        let answer = gpu.poll(&clock, polls);
        let polls = if answer.is_ok() { 0 } else { polls.saturating_add(1) };
        gpu.timelines.entry(stream.id).and_modify(|timeline| timeline.polls = polls);
        answer
    }

    fn cuLaunchHostFunc / cuLaunchHostFunc_ptsz @10000 (
        handle: usize, function: Option<extern "C" fn(*mut c_void)>, data: usize,
    ) {
        let function = function.ok_or(INVALID_VALUE)?;
        launch_on_host(handle, move || function(data as *mut c_void))
    }
    fn cuStreamAddCallback / cuStreamAddCallback_ptsz @5000 (
        handle: usize, function: Option<extern "C" fn(usize, i32, *mut c_void)>, data: usize, _flags: u32,
    ) {
        let function = function.ok_or(INVALID_VALUE)?;
        launch_on_host(handle, move || function(handle, 0, data as *mut c_void))
    }
}
