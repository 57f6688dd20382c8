//! Contexts and their lifetime.

mod calls;

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, AtomicU64, AtomicUsize};

pub use self::calls::ENTRIES;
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
    /// Zero unless active. A primary context keeps its handle across a reset, but not its id.
    id: AtomicU64,
    legacy_stream: AtomicU64,
    device: AtomicUsize,
    flags: AtomicU32,
    retains: AtomicU32,
    sticky_error: AtomicI32,
    is_green: AtomicBool,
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
        is_green: AtomicBool::new(false),
    }
}; 256];

pub struct ContextState {
    /// The id of [`Context::owner`].
    pub owner: u64,
    pub legacy_stream: u64,
    /// Streams that synchronise with the legacy stream.
    pub blocking_streams: Vec<u64>,
    /// By thread id.
    pub per_thread_streams: BTreeMap<u64, u64>,
    /// The work that `cuCtxWaitEvent` has ordered before all of the context's later work.
    pub barrier: Clock,
    /// Contexts whose allocations this one may touch.
    pub peers: Vec<u64>,
    own_memory: Charge,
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

    pub fn is_green(&self) -> bool {
        self.is_green.load(Relaxed)
    }

    /// The context that its memory, events and faults belong to: for a green context, the primary one.
    #[inline]
    pub fn owner(&self) -> &Self {
        if self.is_green() { &CONTEXTS[self.device()] } else { self }
    }

    pub fn legacy_stream(&self) -> u64 {
        self.legacy_stream.load(Relaxed)
    }

    pub fn poison(&self, error: Error) {
        self.owner().sticky_error.store(error.0, Relaxed);
    }

    /// Returns an error from the first kernel fault onwards.
    #[inline]
    pub fn healthy(&'static self) -> Result<&'static Self> {
        match self.owner().sticky_error.load(Relaxed) {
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
        owner: id,
        legacy_stream,
        blocking_streams: Vec::new(),
        per_thread_streams: BTreeMap::new(),
        barrier: Clock::default(),
        peers: Vec::new(),
        own_memory,
    };
    gpu.contexts.insert(id, state);
    gpu.open_timeline(legacy_stream, id, Blocking::Legacy);
    context.device.store(device, Relaxed);
    context.legacy_stream.store(legacy_stream, Relaxed);
    context.sticky_error.store(0, Relaxed);
    context.is_green.store(false, Relaxed);
    context.id.store(id, Release);
    Ok(())
}

/// A new context, which is a green one if it is given a primary context to be part of.
pub fn activate_spare(gpu: &mut Gpu, device: usize, primary: Option<&Context>) -> Result<&'static Context> {
    let context = CONTEXTS[MAX_DEVICES..].iter().find(|context| context.id() == 0).ok_or(OUT_OF_MEMORY)?;
    activate(gpu, context, device)?;
    if let (Some(primary), Some(state)) = (primary, gpu.contexts.get_mut(&context.id())) {
        (state.owner, state.own_memory) = (primary.id(), Charge::none(device));
        context.is_green.store(true, Relaxed);
    }
    Ok(context)
}

/// Contract 3.1 and 3.2.
fn end(gpu: &mut Locked, context: &Context) {
    let id = context.id();
    order::finish_context(gpu, id);
    let is_part = |other: &&Context| other.is_green() && other.id() != 0 && other.owner().id() == id;
    CONTEXTS.iter().filter(is_part).for_each(|green| gpu.dissolve_green(green));
    deactivate(gpu, context);
}

pub fn deactivate(gpu: &mut Gpu, context: &Context) {
    let id = context.id();
    context.id.store(0, Release);
    gpu.memory.forget_context(id);
    gpu.captures.retain(|_, capture| capture.context != id);
    gpu.timelines.retain(|_, timeline| timeline.context != id);
    gpu.events.retain(|_, event| event.context != id);
    gpu.contexts.remove(&id);
}

pub fn retain_primary(gpu: &mut Gpu, device: i32) -> Result<&'static Context> {
    let context = primary(device)?;
    if context.id() == 0 {
        activate(gpu, context, context.index())?;
    }
    context.retains.fetch_add(1, Relaxed);
    Ok(context)
}

/// Contract 3.3.
pub fn release_primary(device: i32) -> Result {
    let context = primary(device)?;
    let mut gpu = gpu::lock();
    let retains = context.retains.load(Relaxed).checked_sub(1).ok_or(INVALID_CONTEXT)?;
    context.retains.store(retains, Relaxed);
    if retains == 0 {
        end(&mut gpu, context);
    }
    Ok(())
}
