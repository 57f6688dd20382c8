//! Exports that a real driver lacks, for tests and for telling the two apart.

use std::ffi::c_char;
use std::sync::atomic::Ordering::Relaxed;

use crate::abi::{Error, INVALID_VALUE, In};
use crate::config::Fault;
use crate::memory::{backing, budget};
use crate::{device, entry, lookup, work};

#[unsafe(no_mangle)]
extern "C" fn vramtraceSimVersion() -> i32 {
    1
}

/// Returns how often an entry point has been called, over all its ABI versions.
#[unsafe(no_mangle)]
extern "C" fn vramtraceSimCalls(name: In<c_char>) -> u64 {
    let name = entry::bare_name(name.text().unwrap_or_default());
    lookup::versions_of(name).map(|entry| entry.calls.load(Relaxed)).sum()
}

/// Host RAM that device memory occupies. Takes no lock and allocates nothing.
#[unsafe(no_mangle)]
extern "C" fn vramtraceSimResidentBytes() -> u64 {
    backing::RESIDENT.load(Relaxed)
}

/// What `cuMemGetInfo` would call used, with no context needed.
#[unsafe(no_mangle)]
extern "C" fn vramtraceSimUsedBytes(device: i32) -> u64 {
    device::index(device).map_or(0, budget::used)
}

/// After `skip` more calls of an entry point, the next `count` return `error`.
#[unsafe(no_mangle)]
extern "C" fn vramtraceSimFail(name: In<c_char>, skip: u64, count: u64, error: i32) -> i32 {
    let fault = name.text().ok().and_then(|name| Fault::new(name, skip, count, Error(error)));
    fault.map(entry::inject).map_or(INVALID_VALUE.0, |()| 0)
}

/// How many queries pending work answers with `NOT_READY` before it completes.
#[unsafe(no_mangle)]
extern "C" fn vramtraceSimSetPolls(polls: u32) {
    work::order::POLLS_BEFORE_DONE.store(polls, Relaxed);
}

/// Sets a callback for each `cuGetProcAddress` request. Only the first callback is kept.
#[unsafe(no_mangle)]
extern "C" fn vramtraceSimObserveLookups(observer: Option<lookup::Observer>) {
    observer.map(|observer| lookup::OBSERVER.set(observer));
}
