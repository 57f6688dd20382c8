//! The process's one allocator: a pool for each device, a cache of whole allocations, and pass-through.
//!
//! A method that replaces a driver call takes `forward`, a closure that makes the program's original call to
//! the real driver. The engine forwards whatever it cannot serve, so the program gets the driver's own errors.

mod cache;
mod captures;
mod contexts;
mod generation;
mod green;
mod guard;
mod guard_switch;
mod handles;
mod library;
mod ordered;
mod out_of_memory;
mod pass_through;
mod pointers;
mod pools;
mod recorder;
mod stream_key;
mod streams;
mod synchronous;
mod unmapped;

use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering};

use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};

pub use self::ordered::Allocation;
pub use self::pools::Setting;
pub use self::recorder::record_out_of_memory;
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
    pass_through: Mutex<pass_through::PassThrough>,
    handles: Mutex<handles::Handles>,
    /// The pool blocks that the program has set `SYNC_MEMOPS` on.
    sync_memops: Mutex<FxHashSet<u64>>,
    /// Each device's peak of reserved bytes when the driver was last asked about it.
    described_peaks: Mutex<FxHashMap<Ordinal, u64>>,
    keep_alive: Mutex<library::KeepAlive>,
    guard: Mutex<guard::Guard>,
    /// A kernel has faulted. Allocations then go to the driver, so that the program gets its error.
    faulted: AtomicBool,
}

static ENGINE: AtomicPtr<Engine> = AtomicPtr::new(ptr::null_mut());
static HOOKED: AtomicBool = AtomicBool::new(false);

impl Engine {
    /// Notes that hooks are installed, so the program's driver calls reach this engine.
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
            pass_through: Mutex::default(),
            handles: Mutex::default(),
            sync_memops: Mutex::default(),
            described_peaks: Mutex::default(),
            keep_alive: Mutex::default(),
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

/// A forked child cannot use its parent's GPU memory, and may inherit locked mutexes. So it starts with no
/// engine. If it makes one, the driver decides whether CUDA can be used.
extern "C" fn abandon_in_child() {
    ENGINE.store(ptr::null_mut(), Ordering::Release);
    generation::invalidate();
}
