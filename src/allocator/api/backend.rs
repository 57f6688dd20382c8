//! All that the library asks of the engine and the recorder.
//!
//! Under the shim a process holds two copies of vramtrace. There must be one pool and one ledger, so the
//! program's copy then passes each call to the shim's, as [`link`] describes.

use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use cudarc::driver::{CudaStream, DriverError, result, sys};
use serde::{Deserialize, Serialize};

use super::error::{Error, Result};
use super::link::{self, AsFile, linked};
use super::statistics::Statistics;
use crate::allocator::engine::Engine;
use crate::allocator::record::{self, Entry};
use crate::cuda::Status;
use vramtrace_capture::{Block, Kind, Moment, OwnerId};

static HAS_ALLOCATOR: AtomicBool = AtomicBool::new(false);

/// A stretch of one thread's time, in the ledger's events.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Period {
    thread: u32,
    after: u64,
    until: u64,
}

impl Period {
    /// This thread's, from an earlier [`now`]. `None` if nothing has happened since.
    pub fn since(after: u64) -> Option<Self> {
        let until = now();
        (until > after).then(|| Self { thread: crate::stack::thread::id() as u32, after, until })
    }

    /// Whether the block was allocated in one of `periods`, which are in order of time.
    pub fn any_made(periods: &[Self], block: &Block) -> bool {
        let period = periods.get(periods.partition_point(|period| period.until < block.birth));
        period.is_some_and(|period| period.thread == block.thread && period.after < block.birth)
    }
}

linked! {
    fn introduce(crate_folder: String) -> () {
        record::set_crate_folder(&crate_folder);
    }

    fn owner(path: String) -> OwnerId {
        recorded(|entry| entry.owner(&path)).unwrap_or_default()
    }

    fn set_scope(owner: OwnerId) -> OwnerId {
        recorded(|entry| entry.set_scope(owner)).unwrap_or_default()
    }

    fn hand_over(address: u64, owner: OwnerId) -> () {
        if let Some(ticket) = Engine::running().and_then(|engine| engine.ticket_of(address)) {
            recorded(|entry| entry.hand_over(ticket, owner));
        }
    }

    fn now() -> u64 {
        caught_up(Entry::now).unwrap_or_default()
    }

    fn any_live_from(periods: Vec<Period>) -> Option<bool> {
        caught_up(|entry| {
            let mut blocks = entry.live_blocks();
            blocks.retain(|block| Period::any_made(&periods, block));
            blocks.iter().any(|block| is_in_use_on_device(entry.origin_of(block.origin).space.kind))
        })
    }

    fn step() -> () {
        caught_up(Entry::step);
    }

    fn mark(name: String) -> Option<Moment> {
        caught_up(|entry| entry.mark(&name))
    }

    fn capture() -> Option<AsFile> {
        if let Some(engine) = Engine::running() {
            engine.check_guards();
        }
        caught_up(Entry::capture).map(AsFile)
    }

    fn statistics(device: usize) -> Statistics {
        let usage = Engine::running().map(|engine| engine.usage(device)).unwrap_or_default();
        Statistics {
            live_bytes: usage.used,
            peak_live_bytes: usage.peak_used,
            reserved_bytes: usage.reserved,
            peak_reserved_bytes: usage.peak_reserved,
            driver_allocations: usage.driver_allocations,
            driver_releases: usage.driver_releases,
        }
    }

    fn reset_peaks(device: usize) -> () {
        if let Some(engine) = Engine::running() {
            engine.reset_peaks(device);
        }
    }

    fn trim(device: usize) -> u64 {
        Engine::running().map_or(0, |engine| engine.trim(device, 0))
    }

    fn enable_guard() -> () {
        Engine::enable_guard();
    }
}

/// The shim's end of the link.
///
/// # Safety
/// As for [`link::serve`].
pub unsafe extern "C" fn serve_link(
    request: *const u8,
    length: usize,
    reply: link::Reply,
    receiver: *mut c_void,
) {
    // SAFETY: the caller's promise.
    unsafe { link::serve(request, length, reply, receiver, answer) }
}

fn recorded<T>(work: impl FnOnce(&mut Entry) -> T) -> Option<T> {
    record::enter().as_mut().map(work)
}

fn caught_up<T>(work: impl FnOnce(&mut Entry) -> T) -> Option<T> {
    record::catch_up();
    recorded(work)
}

/// Not pages of a cache, and not the host's.
pub fn is_in_use_on_device(kind: Kind) -> bool {
    kind.is_live_on_device() || kind == Kind::Managed
}

pub fn find_driver() -> Result<&'static Engine> {
    Engine::get().map_err(|problem| Error::NoDriver { reason: problem.to_string() })
}

pub fn start_allocator() -> Result<()> {
    find_driver().map(|_| HAS_ALLOCATOR.store(true, Relaxed))
}

/// Whether cudarc's own calls to the driver come to vramtrace.
pub fn has_hooks() -> bool {
    Engine::has_hooks() || link::shim().is_some()
}

/// With neither hooks nor an allocator the ledger is empty, whatever the program does.
pub fn require_watching() -> Result<()> {
    if has_hooks() || HAS_ALLOCATOR.load(Relaxed) { Ok(()) } else { Err(Error::NotWatching) }
}

#[inline]
pub fn allocate(stream: &Arc<CudaStream>, bytes: u64, owner: OwnerId) -> Result<u64> {
    let allocated = if link::shim().is_some() {
        allocate_through_hooks(stream, bytes, owner)
    } else {
        find_driver()?.allocate(stream, bytes, owner).map(|block| block.address).map_err(DriverError::from)
    };
    allocated.map_err(|error| match error.0 {
        sys::CUresult::CUDA_ERROR_OUT_OF_MEMORY => {
            Error::OutOfMemory { ordinal: stream.context().ordinal(), bytes }
        }
        _ => Error::Driver(error),
    })
}

#[inline]
pub fn free(stream: &Arc<CudaStream>, address: u64) -> Result<(), DriverError> {
    if link::shim().is_some() {
        return free_as_cudarc(stream, address);
    }
    // A forked child has no engine, and the block is its parent's.
    Engine::running().map_or(Ok(()), |engine| engine.free(stream, address).map_err(DriverError::from))
}

/// Records a block that cudarc allocated, unless the hooks have.
pub fn adopt(stream: &CudaStream, address: u64, bytes: u64) {
    if !has_hooks()
        && let Ok(engine) = find_driver()
    {
        engine.track_foreign(stream, address, bytes);
    }
}

pub fn free_adopted(stream: &CudaStream, address: u64) -> Result<(), DriverError> {
    let free = || free_as_cudarc(stream, address);
    match Engine::running().filter(|_| !has_hooks()) {
        Some(engine) => {
            Ok(engine.pass_free(address, &|| free().map_err(|error| Status(error.0 as u32)).into())?)
        }
        None => free(),
    }
}

fn allocate_through_hooks(stream: &CudaStream, bytes: u64, owner: OwnerId) -> Result<u64, DriverError> {
    if bytes == 0 {
        return Ok(0);
    }
    stream.context().bind_to_thread()?;
    let outer = (owner != OwnerId::NONE).then(|| set_scope(owner));
    // SAFETY: the stream is alive and its context is current.
    let allocated = unsafe {
        if stream.context().has_async_alloc() {
            result::malloc_async(stream.cu_stream(), bytes as usize)
        } else {
            result::malloc_sync(bytes as usize)
        }
    };
    if let Some(outer) = outer {
        set_scope(outer);
    }
    allocated
}

fn free_as_cudarc(stream: &CudaStream, address: u64) -> Result<(), DriverError> {
    if address == 0 {
        return Ok(());
    }
    let context = stream.context();
    // SAFETY: the stream keeps its context alive. The block was allocated in the matching way, and its buffer
    // is gone. cudarc's safe calls would do nothing while it keeps an earlier error.
    unsafe {
        result::ctx::set_current(context.cu_ctx())?;
        if context.has_async_alloc() {
            result::free_async(address, stream.cu_stream())
        } else {
            result::stream::synchronize(stream.cu_stream()).and_then(|()| result::free_sync(address))
        }
    }
}
