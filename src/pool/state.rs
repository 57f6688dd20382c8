//! The pool's state. The other files each add one job's methods to [`Pool`].

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64};

use super::arena::{Arena, ArenaState};
use super::device::{Device, Usage};
use super::gate::{ActiveThreads, Gate};
use super::lock::{SpinGuard, SpinLock};

/// Stream-ordered memory of one device. Dropping it waits for the device and releases everything.
pub struct Pool<D: Device> {
    pub(super) device: D,
    pub(super) streams: SpinLock<Streams<D>>,
    /// Every reservation and segment, by its first address.
    pub(super) directory: SpinLock<BTreeMap<u64, DirectoryEntry<D>>>,
    pub(super) meter: SpinLock<Meter<D>>,
    pub(super) gate: Gate,
    /// Threads that are giving memory back to the driver.
    pub(super) releasers: ActiveThreads,
    pub(super) release_threshold: AtomicU64,
    /// The bytes to keep, for a trim that was postponed because the device was busy.
    pub(super) postponed_trim: AtomicU64,
    pub(super) allows_dependencies: AtomicBool,
    /// The device has run out of memory before, so growth is by the smallest steps.
    pub(super) is_tight: AtomicBool,
}

pub(super) struct DirectoryEntry<D: Device> {
    pub end: u64,
    pub arena: Arc<Arena<D>>,
}

/// A stream's handle on its arena. Callers should keep it, since looking it up is the slow part of a call.
pub struct Lane<D: Device> {
    pub(super) arena: Arc<Arena<D>>,
    pub(super) generation: u64,
}

impl<D: Device> Lane<D> {
    /// `None` if the stream has closed.
    #[inline(always)]
    pub(super) fn lock(&self) -> Option<SpinGuard<'_, ArenaState<D>>> {
        Some(self.arena.state.lock()).filter(|state| state.generation == self.generation)
    }
}

impl<D: Device> Clone for Lane<D> {
    fn clone(&self) -> Self {
        Self { arena: self.arena.clone(), generation: self.generation }
    }
}

pub struct Streams<D: Device> {
    pub open: BTreeMap<u64, Lane<D>>,
    /// Oldest first.
    pub closed: VecDeque<Arc<Arena<D>>>,
}

impl<D: Device> Streams<D> {
    fn new() -> Self {
        Self { open: BTreeMap::new(), closed: VecDeque::new() }
    }
}

pub struct Meter<D: Device> {
    /// Every arena, open or closed. One that closes is reused, never removed.
    pub arenas: Vec<Arc<Arena<D>>>,
    /// `used` is not kept up to date.
    pub usage: Usage,
}

impl<D: Device> Meter<D> {
    fn new() -> Self {
        Self { arenas: Vec::new(), usage: Usage::default() }
    }

    pub fn used(&self) -> u64 {
        self.arenas.iter().map(|arena| arena.used()).sum()
    }
}

impl<D: Device> Pool<D> {
    pub fn new(device: D) -> Self {
        Self {
            device,
            streams: SpinLock::new(Streams::new()),
            directory: SpinLock::new(BTreeMap::new()),
            meter: SpinLock::new(Meter::new()),
            gate: Gate::default(),
            releasers: ActiveThreads::default(),
            release_threshold: AtomicU64::new(u64::MAX),
            postponed_trim: AtomicU64::new(u64::MAX),
            allows_dependencies: AtomicBool::new(true),
            is_tight: AtomicBool::new(false),
        }
    }
}
