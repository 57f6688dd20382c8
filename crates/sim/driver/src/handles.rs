//! Stream and event handles, which can be checked and read without a lock.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicI32, AtomicU32, AtomicU64, AtomicUsize};

use parking_lot::Mutex;

use crate::abi::{INVALID_HANDLE, OUT_OF_MEMORY, Result, STREAM_DETACHED, require};
use crate::context::{self, Context};
use crate::gpu;

/// A number that no other object of this process has had.
pub fn next_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(16);
    NEXT.fetch_add(1, Relaxed)
}

pub struct Slot {
    /// Zero while the slot is free.
    id: AtomicU64,
    context_id: AtomicU64,
    context_index: AtomicU32,
    pub flags: AtomicU32,
    pub priority: AtomicI32,
    pub recorded_at_nanos: AtomicU64,
}

impl Slot {
    pub fn id(&self) -> u64 {
        self.id.load(Acquire)
    }

    pub fn handle(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    pub fn context(&self) -> &'static Context {
        &context::CONTEXTS[self.context_index.load(Relaxed) as usize]
    }
}

/// The ids of green contexts that have ended. Their streams answer with an error until they are destroyed.
static DETACHED: Mutex<Vec<u64>> = Mutex::new(Vec::new());

pub fn detach(context: u64) {
    DETACHED.lock().push(context);
}

const CAPACITY: usize = 1 << 22;

/// Slots whose addresses are handles. The last one freed is the next one given out.
pub struct Slots {
    what: &'static str,
    base: AtomicUsize,
    made: AtomicUsize,
    free: Mutex<Vec<&'static Slot>>,
}

impl Slots {
    pub const fn new(what: &'static str) -> Self {
        Self { what, base: AtomicUsize::new(0), made: AtomicUsize::new(0), free: Mutex::new(Vec::new()) }
    }

    pub fn create(&self, context: &'static Context, flags: u32) -> Result<&'static Slot> {
        let mut free = self.free.lock();
        let slot = match free.pop() {
            Some(slot) => slot,
            None => self.grow()?,
        };
        slot.context_index.store(context.index() as u32, Relaxed);
        slot.context_id.store(context.id(), Relaxed);
        slot.flags.store(flags, Relaxed);
        slot.recorded_at_nanos.store(0, Relaxed);
        slot.id.store(next_id(), Release);
        Ok(slot)
    }

    /// Called with `free` locked.
    fn grow(&self) -> Result<&'static Slot> {
        let made = self.made.load(Relaxed);
        require(made < CAPACITY, OUT_OF_MEMORY)?;
        if made == 0 {
            let bytes = (CAPACITY * size_of::<Slot>()) as u64;
            self.base.store(crate::memory::os::map_private(bytes)? as usize, Relaxed);
        }
        self.made.store(made + 1, Release);
        self.at(self.base.load(Relaxed) + made * size_of::<Slot>()).ok_or(OUT_OF_MEMORY)
    }

    #[inline]
    fn at(&self, handle: usize) -> Option<&'static Slot> {
        let made = self.made.load(Acquire);
        let offset = handle.wrapping_sub(self.base.load(Relaxed));
        let is_slot = offset < made * size_of::<Slot>() && offset.is_multiple_of(size_of::<Slot>());
        // SAFETY: inside a mapping that is never removed, and zeros are a valid `Slot`.
        is_slot.then(|| unsafe { &*(handle as *const Slot) })
    }

    #[inline]
    pub fn get(&self, handle: usize) -> Result<&'static Slot> {
        let slot = self.at(handle).ok_or(INVALID_HANDLE)?;
        if slot.id() != 0 && slot.context().id() == slot.context_id.load(Relaxed) {
            return Ok(slot);
        }
        require(self.detached(handle).is_none(), STREAM_DETACHED)?;
        // Contract 3.1 and 4.3.
        let why = if slot.id() == 0 { "it" } else { "its context" };
        let what = self.what;
        Err(gpu::breach(
            format_args!("{what} {handle:#x} was used after {why} was destroyed"),
            INVALID_HANDLE,
        ))
    }

    pub fn detached(&self, handle: usize) -> Option<&'static Slot> {
        self.at(handle)
            .filter(|slot| slot.id() != 0 && DETACHED.lock().contains(&slot.context_id.load(Relaxed)))
    }

    pub fn destroy(&self, slot: &'static Slot) {
        if slot.id.swap(0, Release) != 0 {
            self.free.lock().push(slot);
        }
    }
}
