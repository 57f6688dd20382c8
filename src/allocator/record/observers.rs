//! What other parts of the process add to the recording: holder walks and gauges.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use super::{native_walks, recording};
use crate::cuda::loader;
use crate::ledger::{Observers, process};
use vramtrace_capture::{Gauge, WalkReason};

type ReadGauges = fn(&mut Vec<(Gauge, u64)>);

static SCHEDULE_WALK: OnceLock<fn(WalkReason) -> bool> = OnceLock::new();
static WATCH_OPERATORS: OnceLock<fn(bool) -> bool> = OnceLock::new();
static READ_GAUGES: OnceLock<ReadGauges> = OnceLock::new();
static SIMULATED_RESIDENT: AtomicUsize = AtomicUsize::new(0);
static WALKS: AtomicU64 = AtomicU64::new(0);
static PYTHON_HAS_ALLOCATED: AtomicBool = AtomicBool::new(false);

/// Sets what is called when holders should be found: at Python's first allocation, at geometrically spaced
/// steps, at most ten minutes apart while something grows, on out of memory, and when a reader asks. It is
/// called inside hooks and from our own thread, so it must not take the GIL. It returns whether a walk will come.
pub fn on_walk_due(schedule: fn(WalkReason) -> bool) {
    let _ = SCHEDULE_WALK.set(schedule);
}

/// Sets what starts and stops the calls of [`Entry::operator_began`](super::Entry::operator_began). It is called
/// inside hooks, and returns whether it can.
pub fn on_watch(switch: fn(bool) -> bool) {
    let _ = WATCH_OPERATORS.set(switch);
}

/// Sets what adds gauges to a sample, beyond the resident sizes that the recorder reads.
pub fn on_gauges(read: ReadGauges) {
    let _ = READ_GAUGES.set(read);
}

pub(super) fn schedule_walk(reason: WalkReason) -> bool {
    SCHEDULE_WALK.get().is_some_and(|schedule| schedule(reason))
}

/// After running out of memory, call it on the thread that did, holding none of the ledger's locks.
pub(super) fn walk_due(reason: WalkReason) {
    match reason {
        _ if schedule_walk(reason) => {}
        WalkReason::OutOfMemory => native_walks::walk(reason),
        _ => native_walks::make_due(),
    }
}

/// A program with no loop gives the walker no other cue to arrange its walk at exit.
pub(super) fn python_allocated() {
    // Under `--host` the first allocations come before the interpreter is ready.
    if !PYTHON_HAS_ALLOCATED.load(Relaxed) && schedule_walk(WalkReason::Step) {
        PYTHON_HAS_ALLOCATED.store(true, Relaxed);
    }
}

pub(super) fn count_walk() {
    WALKS.fetch_add(1, Release);
}

pub(super) fn walks_done() -> u64 {
    WALKS.load(Acquire)
}

/// Call holding no lock: the look-up takes the loader's.
pub(super) fn for_ledger() -> Observers {
    // SAFETY: the handle is one of the `RTLD_` ones.
    let resident = unsafe { loader::symbol(libc::RTLD_DEFAULT, c"vramtraceSimResidentBytes") };
    SIMULATED_RESIDENT.store(resident.unwrap_or(0), Relaxed);
    Observers {
        read_gauges,
        watch_operators: |is_on| WATCH_OPERATORS.get().is_some_and(|switch| switch(is_on)),
        walk_due,
    }
}

fn read_gauges(gauges: &mut Vec<(Gauge, u64)>) {
    process::read_resident(gauges);
    gauges
        .extend(recording::current().map(|recording| (Gauge::ResidentOurs, recording.ledger.mapped_bytes())));
    let simulated = SIMULATED_RESIDENT.load(Relaxed);
    if simulated != 0 {
        // SAFETY: the simulated driver, which is preloaded and stays, defines it with this type.
        let read = unsafe { std::mem::transmute::<usize, extern "C" fn() -> u64>(simulated) };
        gauges.push((Gauge::ResidentSimulated, read()));
    }
    if let Some(read) = READ_GAUGES.get() {
        read(gauges);
    }
}
