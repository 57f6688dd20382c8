//! The state that all devices share, behind one lock, and how a violation of CUDA's rules ends the process.

use std::collections::{BTreeMap, VecDeque};
use std::fmt::Arguments;
use std::io::Write;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::abi::Error;
use crate::config::config;
use crate::context::ContextState;
use crate::memory::Memory;
use crate::work::capture::Capture;
use crate::work::event::Recorded;
use crate::work::graph::Graph;
use crate::work::order::{Blocked, Timeline};

const BREACH_STATUS: i32 = 86;

/// Every map is keyed by id.
pub struct Gpu {
    pub contexts: BTreeMap<u64, ContextState>,
    pub timelines: BTreeMap<u64, Timeline>,
    /// Work that a host function holds up, oldest first.
    pub blocked: VecDeque<Blocked>,
    pub events: BTreeMap<u64, Recorded>,
    pub captures: BTreeMap<u64, Capture>,
    pub graphs: BTreeMap<u64, Graph>,
    pub memory: Memory,
}

pub type Locked = MutexGuard<'static, Gpu>;

static GPU: Mutex<Gpu> = Mutex::new(Gpu {
    contexts: BTreeMap::new(),
    timelines: BTreeMap::new(),
    blocked: VecDeque::new(),
    events: BTreeMap::new(),
    captures: BTreeMap::new(),
    graphs: BTreeMap::new(),
    memory: Memory::new(),
});

/// Signalled when blocked work has run.
pub static PROGRESS: Condvar = Condvar::new();

pub fn lock() -> Locked {
    GPU.lock()
}

static TRACKING: AtomicBool = AtomicBool::new(false);

/// Whether stream order is followed. With checks off it is not, until a capture or host function needs it.
#[inline]
pub fn tracking() -> bool {
    TRACKING.load(Acquire)
}

pub fn start_tracking() {
    TRACKING.store(true, Release);
}

/// Reports that the program did something that CUDA leaves undefined. With checks off, the call returns
/// `otherwise` instead.
#[cold]
pub fn breach(what: Arguments, otherwise: Error) -> Error {
    if config().checks {
        exit(format_args!("breach: {what}"), BREACH_STATUS);
    }
    otherwise
}

pub fn exit(message: Arguments, status: i32) -> ! {
    let _ = std::io::stderr().write_all(format!("vramtrace sim: {message}\n").as_bytes());
    // SAFETY: no precondition. Exit handlers must not run: they would call CUDA while we hold its lock.
    unsafe { libc::_exit(status) }
}
