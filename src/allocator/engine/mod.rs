//! The process's one allocator: a pool for each device, a cache of whole allocations, and pass-through.
//!
//! A method that stands in for a driver call takes `forward`, which makes the program's own call to the real
//! driver. Whatever the engine does not serve, or is unsure of, goes there, so the errors are the driver's.

mod cache;
mod captures;
mod contexts;
mod green;
mod guard;
mod handles;
mod library;
mod notes;
mod ordered;
mod passed;
mod pointers;
mod pools;
mod shortage;
mod streams;
mod synchronous;
mod vacated;

use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering};

use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};

pub use self::notes::record_out_of_memory;
pub use self::ordered::Allocation;
pub use self::pools::Setting;
use super::record;
use crate::cuda::types::Ordinal;
use crate::cuda::{Driver, NoDriver};
pub use crate::pool::Usage;

/// Lock order: `guard`, then `streams` or `captures`, then `pools` or `sync_memops`, then a pool's own locks. The
/// rest are leaves, and none is held while the host waits for the GPU.
pub struct Engine {
    driver: &'static Driver,
    contexts: Mutex<contexts::Contexts>,
    streams: Mutex<streams::Streams>,
    captures: captures::Captures,
    pools: pools::Pools,
    cache: Mutex<cache::Cache>,
    passed: Mutex<passed::Passed>,
    handles: Mutex<handles::Handles>,
    /// The pool blocks that the program has set `SYNC_MEMOPS` on.
    sync_memops: Mutex<FxHashSet<u64>>,
    /// Each device's peak of reserved bytes when the driver was last asked about it.
    described_peaks: Mutex<FxHashMap<Ordinal, u64>>,
    kept: Mutex<library::Kept>,
    guard: Mutex<guard::Guard>,
    /// A kernel has faulted, so allocations go to the driver, which says so.
    faulted: AtomicBool,
}

static ENGINE: AtomicPtr<Engine> = AtomicPtr::new(ptr::null_mut());
static HOOKED: AtomicBool = AtomicBool::new(false);

impl Engine {
    /// Says that the program's driver calls come to this engine.
    pub fn expect_hooks() {
        HOOKED.store(true, Ordering::Relaxed);
    }

    pub fn has_hooks() -> bool {
        HOOKED.load(Ordering::Relaxed)
    }

    /// Loads the driver if need be, and makes no call to it.
    #[inline]
    pub fn get() -> Result<&'static Self, NoDriver> {
        Self::running().map_or_else(Self::start, Ok)
    }

    #[inline]
    pub fn running() -> Option<&'static Self> {
        // SAFETY: an engine that has been published is never freed.
        unsafe { ENGINE.load(Ordering::Acquire).as_ref() }
    }

    #[cold]
    fn start() -> Result<&'static Self, NoDriver> {
        let driver = Driver::get()?;
        if driver.is_simulated() {
            record::set_simulated();
        }
        // SAFETY: the handler only stores to atomics. Threads that race here register it twice, harmlessly.
        unsafe { libc::pthread_atfork(None, None, Some(abandon_in_child)) };
        let engine = Box::into_raw(Box::new(Self {
            driver,
            contexts: Mutex::default(),
            streams: Mutex::default(),
            captures: captures::Captures::default(),
            pools: pools::Pools::default(),
            cache: Mutex::default(),
            passed: Mutex::default(),
            handles: Mutex::default(),
            sync_memops: Mutex::default(),
            described_peaks: Mutex::default(),
            kept: Mutex::default(),
            guard: Mutex::default(),
            faulted: AtomicBool::new(false),
        }));
        let lost =
            ENGINE.compare_exchange(ptr::null_mut(), engine, Ordering::AcqRel, Ordering::Acquire).err();
        // SAFETY: ours is freed only if it was never published, and the one that was is never freed.
        unsafe {
            if lost.is_some() {
                drop(Box::from_raw(engine));
            }
            Ok(&*lost.unwrap_or(engine))
        }
    }

    #[inline]
    pub fn driver(&self) -> &'static Driver {
        self.driver
    }
}

/// The parent's memory is not the child's, and its locks may be held by threads that the child lacks. So the
/// child starts with no engine, and the driver tells its new one whether CUDA can be used at all.
extern "C" fn abandon_in_child() {
    ENGINE.store(ptr::null_mut(), Ordering::Release);
    streams::invalidate();
}
