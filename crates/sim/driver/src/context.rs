//! Contexts: their lifetime, each thread's stack of them, and peer access between them.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicI32, AtomicU32, AtomicU64, AtomicUsize};

use crate::abi::*;
use crate::config::{MAX_DEVICES, config};
use crate::gpu::{self, Gpu, Locked};
use crate::handles::next_id;
use crate::memory::budget::Charge;
use crate::work::clock::Clock;
use crate::work::order::{self, Blocking};
use crate::{device, thread};

/// The part of a context that is read without the lock. Its address is the handle.
pub struct Context {
    /// Zero unless active. A primary context keeps its handle across a reset, but not its id (contract 3.5).
    id: AtomicU64,
    legacy_stream: AtomicU64,
    device: AtomicUsize,
    flags: AtomicU32,
    retains: AtomicU32,
    sticky_error: AtomicI32,
}

/// The primary contexts, by device, and then room for created ones.
pub static CONTEXTS: [Context; 256] = [const {
    Context {
        id: AtomicU64::new(0),
        legacy_stream: AtomicU64::new(0),
        device: AtomicUsize::new(0),
        flags: AtomicU32::new(0),
        retains: AtomicU32::new(0),
        sticky_error: AtomicI32::new(0),
    }
}; 256];

pub struct ContextState {
    pub legacy_stream: u64,
    /// Streams that synchronise with the legacy stream.
    pub blocking_streams: Vec<u64>,
    /// By thread id.
    pub per_thread_streams: BTreeMap<u64, u64>,
    /// What `cuCtxWaitEvent` has put before all later work.
    pub barrier: Clock,
    /// Contexts whose allocations this one may touch.
    pub peers: Vec<u64>,
    _own_memory: Charge,
}

impl Context {
    #[inline]
    pub fn id(&self) -> u64 {
        self.id.load(Acquire)
    }

    pub fn handle(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    pub fn index(&self) -> usize {
        (self.handle() - CONTEXTS.as_ptr().addr()) / size_of::<Self>()
    }

    pub fn device(&self) -> usize {
        self.device.load(Relaxed)
    }

    pub fn legacy_stream(&self) -> u64 {
        self.legacy_stream.load(Relaxed)
    }

    pub fn poison(&self, error: Error) {
        self.sticky_error.store(error.0, Relaxed);
    }

    /// Fails for good once a kernel has faulted (contract 2.11).
    #[inline]
    pub fn healthy(&'static self) -> Result<&'static Self> {
        match self.sticky_error.load(Relaxed) {
            0 => Ok(self),
            code => Err(Error(code)),
        }
    }

    #[inline]
    fn active(&'static self) -> Result<&'static Self> {
        require(self.id() != 0, CONTEXT_IS_DESTROYED).map(|()| self)
    }
}

fn from_handle(handle: usize) -> Result<&'static Context> {
    let index = handle.wrapping_sub(CONTEXTS.as_ptr().addr()) / size_of::<Context>();
    CONTEXTS.get(index).filter(|context| context.handle() == handle).ok_or(INVALID_CONTEXT)
}

#[inline]
pub fn current() -> Result<&'static Context> {
    thread::with(|thread| thread.current.get()).ok_or(INVALID_CONTEXT)?.active()
}

#[inline]
pub fn named_or_current(handle: usize) -> Result<&'static Context> {
    if handle == 0 { current() } else { from_handle(handle)?.active() }
}

fn primary(device: i32) -> Result<&'static Context> {
    Ok(&CONTEXTS[device::index(device)?])
}

fn activate(gpu: &mut Gpu, context: &Context, device: usize) -> Result {
    let own_memory = gpu.memory.charge(device, config().context_bytes)?;
    let (id, legacy_stream) = (next_id(), next_id());
    let state = ContextState {
        legacy_stream,
        blocking_streams: Vec::new(),
        per_thread_streams: BTreeMap::new(),
        barrier: Clock::default(),
        peers: Vec::new(),
        _own_memory: own_memory,
    };
    gpu.contexts.insert(id, state);
    gpu.open_timeline(legacy_stream, id, Blocking::Legacy);
    context.device.store(device, Relaxed);
    context.legacy_stream.store(legacy_stream, Relaxed);
    context.sticky_error.store(0, Relaxed);
    context.id.store(id, Release);
    Ok(())
}

/// Contract 3.1 and 3.2.
fn deactivate(gpu: &mut Locked, context: &Context) {
    let id = context.id();
    order::finish_context(gpu, id);
    context.id.store(0, Release);
    gpu.memory.forget_context(id);
    gpu.captures.retain(|_, capture| capture.context != id);
    gpu.timelines.retain(|_, timeline| timeline.context != id);
    gpu.events.retain(|_, event| event.context != id);
    gpu.contexts.remove(&id);
}

fn push(context: &'static Context) -> Result {
    thread::with(|thread| {
        thread
            .beneath
            .get(thread.depth.get())
            .ok_or(OUT_OF_MEMORY)?
            .set(thread.current.replace(Some(context)));
        thread.depth.set(thread.depth.get() + 1);
        Ok(())
    })
}

fn pop() -> Option<&'static Context> {
    thread::with(|thread| {
        thread.depth.set(thread.depth.get().saturating_sub(1));
        thread.current.replace(thread.beneath[thread.depth.get()].take())
    })
}

fn create(out: Out<usize>, flags: u32, device: i32) -> Result {
    out.check()?;
    let device = device::index(device)?;
    let mut gpu = gpu::lock();
    let context = CONTEXTS[MAX_DEVICES..].iter().find(|context| context.id() == 0).ok_or(OUT_OF_MEMORY)?;
    activate(&mut gpu, context, device)?;
    context.flags.store(flags, Relaxed);
    push(context)?;
    out.set(context.handle())
}

fn destroy(handle: usize) -> Result {
    let context = from_handle(handle)?;
    require(context.index() >= MAX_DEVICES && context.id() != 0, INVALID_CONTEXT)?;
    if current().is_ok_and(|current| current.handle() == handle) {
        pop();
    }
    deactivate(&mut gpu::lock(), context);
    Ok(())
}

/// Contract 3.3.
fn release_primary(device: i32) -> Result {
    let context = primary(device)?;
    let mut gpu = gpu::lock();
    let retains = context.retains.load(Relaxed).checked_sub(1).ok_or(INVALID_CONTEXT)?;
    context.retains.store(retains, Relaxed);
    if retains == 0 {
        deactivate(&mut gpu, context);
    }
    Ok(())
}

fn reset_primary(device: i32) -> Result {
    primary(device).map(|context| deactivate(&mut gpu::lock(), context))
}

fn set_primary_flags(device: i32, flags: u32) -> Result {
    primary(device).map(|context| context.flags.store(flags, Relaxed))
}

fn synchronize(context: &'static Context) -> Result {
    let id = context.healthy()?.id();
    let mut gpu = gpu::lock();
    gpu.forbid_while_context_captures(id)?;
    order::finish_context(&mut gpu, id);
    gpu.memory.shrink_pools();
    Ok(())
}

fn set_peer_access(peer: usize, enable: bool) -> Result {
    let (context, peer) = (current()?, from_handle(peer)?.active()?);
    require(context.device() != peer.device(), INVALID_DEVICE)?;
    require(config().peers, PEER_ACCESS_UNSUPPORTED)?;
    let mut gpu = gpu::lock();
    let peers = &mut gpu.contexts.get_mut(&context.id()).ok_or(CONTEXT_IS_DESTROYED)?.peers;
    match (enable, peers.contains(&peer.id())) {
        (true, true) => return Err(PEER_ACCESS_ALREADY_ENABLED),
        (false, false) => return Err(PEER_ACCESS_NOT_ENABLED),
        (true, false) => peers.push(peer.id()),
        (false, true) => peers.retain(|id| *id != peer.id()),
    }
    Ok(())
}

entry_points! {
    fn cuDevicePrimaryCtxRetain @7000 (out: Out<usize>, device: i32) {
        out.check()?;
        let context = primary(device)?;
        let mut gpu = gpu::lock();
        if context.id() == 0 {
            activate(&mut gpu, context, context.index())?;
        }
        context.retains.fetch_add(1, Relaxed);
        out.set(context.handle())
    }
    fn cuDevicePrimaryCtxRelease @7000 (device: i32) { release_primary(device) }
    fn cuDevicePrimaryCtxRelease_v2 @11000 (device: i32) { release_primary(device) }
    fn cuDevicePrimaryCtxReset @7000 (device: i32) { reset_primary(device) }
    fn cuDevicePrimaryCtxReset_v2 @11000 (device: i32) { reset_primary(device) }
    fn cuDevicePrimaryCtxSetFlags @7000 (device: i32, flags: u32) { set_primary_flags(device, flags) }
    fn cuDevicePrimaryCtxSetFlags_v2 @11000 (device: i32, flags: u32) { set_primary_flags(device, flags) }
    #[Hot]
    fn cuDevicePrimaryCtxGetState @7000 (device: i32, flags: Out<u32>, active: Out<i32>) {
        let context = primary(device)?;
        flags.set(context.flags.load(Relaxed))?;
        active.set((context.id() != 0).into())
    }

    fn cuCtxCreate_v2 @3020 (out: Out<usize>, flags: u32, device: i32) { create(out, flags, device) }
    fn cuCtxCreate_v3 @11040 (out: Out<usize>, _affinity: usize, _count: i32, flags: u32, device: i32) {
        create(out, flags, device)
    }
    fn cuCtxCreate_v4 @12050 (out: Out<usize>, _options: usize, flags: u32, device: i32) {
        create(out, flags, device)
    }
    fn cuCtxDestroy @2000 (context: usize) { destroy(context) }
    fn cuCtxDestroy_v2 @4000 (context: usize) { destroy(context) }

    #[Hot]
    fn cuCtxGetCurrent @4000 (out: Out<usize>) {
        out.set(thread::with(|thread| thread.current.get()).map_or(0, Context::handle))
    }
    #[Hot]
    fn cuCtxSetCurrent @4000 (handle: usize) {
        if handle == 0 {
            pop();
            return Ok(());
        }
        from_handle(handle).map(|context| thread::with(|thread| thread.current.set(Some(context))))
    }
    #[Hot]
    fn cuCtxPushCurrent_v2 @4000 (handle: usize) { push(from_handle(handle)?) }
    #[Hot]
    fn cuCtxPopCurrent_v2 @4000 (out: Out<usize>) {
        pop().map(|context| out.set_if_wanted(context.handle())).ok_or(INVALID_CONTEXT)
    }
    #[Hot]
    fn cuCtxGetId @12000 (handle: usize, out: Out<u64>) { out.set(named_or_current(handle)?.id()) }
    #[Hot]
    fn cuCtxGetDevice @2000 (out: Out<i32>) { out.set(current()?.device() as i32) }
    #[Hot]
    fn cuCtxGetDevice_v2 @13000 (out: Out<i32>, handle: usize) {
        out.set(named_or_current(handle)?.device() as i32)
    }
    fn cuCtxGetFlags @7000 (out: Out<u32>) { out.set(current()?.flags.load(Relaxed)) }
    fn cuCtxSetFlags @12010 (flags: u32) { current().map(|context| context.flags.store(flags, Relaxed)) }
    fn cuCtxGetApiVersion @3020 (handle: usize, out: Out<u32>) { named_or_current(handle).and(out.set(3020)) }
    fn cuCtxGetLimit @3010 (out: Out<usize>, limit: u32) {
        // Stack, printf buffer and malloc heap.
        out.set([1024, 1 << 20, 8 << 20].get(limit as usize).copied().unwrap_or(0))
    }
    fn cuCtxSetLimit @3010 (_limit: u32, _value: usize) { current().map(drop) }
    fn cuCtxGetCacheConfig @3020 (out: Out<u32>) { out.set(0) }
    fn cuCtxSetCacheConfig @3020 (_preference: u32) { current().map(drop) }
    fn cuCtxGetStreamPriorityRange @5050 (least: Out<i32>, greatest: Out<i32>) {
        least.set_if_wanted(0);
        greatest.set_if_wanted(crate::work::stream::GREATEST_PRIORITY);
        Ok(())
    }

    fn cuCtxSynchronize @2000 () { synchronize(current()?) }
    fn cuCtxSynchronize_v2 @13000 (handle: usize) { synchronize(named_or_current(handle)?) }
    fn cuCtxEnablePeerAccess @4000 (peer: usize, flags: u32) {
        require(flags == 0, INVALID_VALUE)?;
        set_peer_access(peer, true)
    }
    fn cuCtxDisablePeerAccess @4000 (peer: usize) { set_peer_access(peer, false) }
}
