//! All that the library asks of the engine and the recorder.
//!
//! Under the shim a process holds two copies of vramtrace. There must be one pool and one ledger, so the
//! program's copy then passes each call to the shim's, as [`link`] describes.

use std::sync::Arc;

use cudarc::driver::{CudaStream, DriverError, result, sys};

use super::link::{self, linked};
use super::{Error, Result, Statistics};
use crate::allocator::engine::Engine;
use crate::allocator::record::{self, Entry};
use vramtrace_capture::{Capture, Kind, Moment, OwnerId};

linked! {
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
        recorded(Entry::now).unwrap_or_default()
    }

    fn any_live_since(thread: u32, event: u64) -> Option<bool> {
        recorded(|entry| {
            let mut blocks = entry.live_blocks();
            blocks.retain(|block| block.thread == thread && block.birth > event);
            blocks.iter().any(|block| is_in_use_on_device(entry.origin_of(block.origin).space.kind))
        })
    }

    fn step() -> () {
        recorded(Entry::step);
    }

    fn mark(name: String) -> Option<Moment> {
        recorded(|entry| entry.mark(&name))
    }

    fn capture() -> Option<Capture> {
        if let Some(engine) = Engine::running() {
            engine.check_guards();
        }
        recorded(Entry::capture)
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

fn recorded<T>(work: impl FnOnce(&mut Entry) -> T) -> Option<T> {
    record::enter().as_mut().map(work)
}

/// Not pages of a cache, and not the host's.
pub fn is_in_use_on_device(kind: Kind) -> bool {
    kind.is_live_on_device() || kind == Kind::Managed
}

pub fn find_driver() -> Result<&'static Engine> {
    Engine::get().map_err(|problem| Error::NoDriver { reason: problem.to_string() })
}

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

pub fn free(stream: &Arc<CudaStream>, address: u64) -> Result<(), DriverError> {
    if link::shim().is_some() {
        return free_through_hooks(stream, address);
    }
    // A forked child has no engine, and the block is its parent's.
    Engine::running().map_or(Ok(()), |engine| engine.free(stream, address).map_err(DriverError::from))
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

fn free_through_hooks(stream: &CudaStream, address: u64) -> Result<(), DriverError> {
    if address == 0 {
        return Ok(());
    }
    stream.context().bind_to_thread()?;
    // SAFETY: `allocate_through_hooks` made the block in the matching way, and its buffer is gone.
    unsafe {
        if stream.context().has_async_alloc() {
            result::free_async(address, stream.cu_stream())
        } else {
            stream.synchronize().and_then(|()| result::free_sync(address))
        }
    }
}
