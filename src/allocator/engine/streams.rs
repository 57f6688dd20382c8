//! From a stream's handle to its lane of the pool, in one thread-local look-up.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use rustc_hash::FxHashMap;

use super::Engine;
use super::pools::DevicePool;
use crate::allocator::record::ThisThread;
use crate::cuda::types::{ContextHandle, StreamHandle};
use crate::cuda::{Context, Gpu, Queue, Status};
use crate::pool::Lane;

pub(super) struct Stream {
    pub home: &'static DevicePool,
    pub lane: Lane<Gpu>,
    /// The pool's name for it. The driver's ids are not known to differ between contexts' implicit streams.
    pub serial: u64,
    pub queue: Queue,
}

/// What tells one open stream from all others.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct StreamKey {
    handle: StreamHandle,
    context: Option<ContextHandle>,
    thread: Option<usize>,
}

impl StreamKey {
    pub fn new(current: ContextHandle, handle: StreamHandle) -> Self {
        Self { handle, context: handle.is_implicit().then_some(current), thread: Queue::thread_of(handle) }
    }
}

#[derive(Default)]
pub(super) struct Streams {
    open: FxHashMap<StreamKey, Arc<Stream>>,
    last_serial: u64,
}

/// On a cache line of its own, which the hit path only reads.
#[repr(align(128))]
struct Generation(AtomicU64);

static GENERATION: Generation = Generation(AtomicU64::new(1));

/// Makes every thread ask the driver again about the streams it remembers. Call it after the change.
pub(super) fn invalidate() {
    GENERATION.0.fetch_add(1, Ordering::SeqCst);
}

/// Read before asking whether a stream can be served, and given to [`remember`].
pub(super) fn generation() -> u64 {
    GENERATION.0.load(Ordering::SeqCst)
}

struct Remembered {
    generation: u64,
    current: ContextHandle,
    handle: StreamHandle,
    stream: Arc<Stream>,
    thread: ThisThread,
}

/// Streams that this thread may serve with no question to the driver but which context is current.
struct Recent {
    streams: [Option<Remembered>; Self::SIZE],
    next: usize,
}

/// Closes this thread's per-thread streams as it ends.
struct Farewell;

thread_local! {
    static RECENT: RefCell<Recent> = const { RefCell::new(Recent { streams: [const { None }; Recent::SIZE], next: 0 }) };
    static FAREWELL: Farewell = const { Farewell };
}

impl Recent {
    const SIZE: usize = 8;

    #[inline(always)]
    #[expect(clippy::manual_find, reason = "the iterator's search is not inlined into the hooks")]
    fn find(&self, current: ContextHandle, handle: StreamHandle) -> Option<&Remembered> {
        let generation = GENERATION.0.load(Ordering::Acquire);
        for known in self.streams.iter().flatten() {
            if known.handle == handle && known.current == current && known.generation == generation {
                return Some(known);
            }
        }
        None
    }
}

/// The hit path: runs `work` on the stream if this thread remembers it.
#[inline(always)]
pub(super) fn with_recent<T>(
    current: ContextHandle,
    handle: StreamHandle,
    work: impl FnOnce(&Stream, ThisThread) -> T,
) -> Option<T> {
    with_learnt(current, handle, || (), work)
}

/// As [`with_recent`], but `learn` may first make this thread remember the stream. A program's first allocation
/// from a line then has the same stack as its later ones, our own frames included.
#[inline(always)]
pub(super) fn with_learnt<T>(
    current: ContextHandle,
    handle: StreamHandle,
    learn: impl FnOnce(),
    work: impl FnOnce(&Stream, ThisThread) -> T,
) -> Option<T> {
    // Only the address is taken inside the closure, which keeps it small enough to be inlined.
    let recent = RECENT.try_with(std::ptr::from_ref).ok()?;
    // SAFETY: a thread-local that was alive at the start of a call lasts until its end.
    let recent = unsafe { &*recent };
    let mut learn = Some(learn);
    loop {
        if let Some(known) = recent.try_borrow().ok()?.find(current, handle) {
            return Some(work(&known.stream, known.thread));
        }
        learn.take()?();
    }
}

pub(super) fn remember(generation: u64, current: ContextHandle, stream: &Arc<Stream>) {
    if super::guard::is_on() {
        return;
    }
    let new = Remembered {
        generation,
        current,
        handle: stream.queue.handle,
        stream: Arc::clone(stream),
        thread: ThisThread::get(),
    };
    // What it displaces is dropped once the borrow has ended.
    let _displaced = RECENT.try_with(|recent| {
        let mut recent = recent.try_borrow_mut().ok()?;
        let stale = recent
            .streams
            .iter()
            .position(|slot| slot.as_ref().is_none_or(|known| known.generation != generation));
        let index = stale.unwrap_or_else(|| {
            recent.next = (recent.next + 1) % Recent::SIZE;
            recent.next
        });
        recent.streams[index].replace(new)
    });
}

impl Drop for Farewell {
    fn drop(&mut self) {
        // The main thread ends with the process, when CUDA may no longer be called.
        let is_main = crate::stack::thread::is_main();
        if let Some(engine) = Engine::running().filter(|_| !is_main) {
            let thread = Queue::thread_of(StreamHandle::PER_THREAD);
            engine.close_streams(|key, _| key.thread == thread);
        }
    }
}

impl Engine {
    /// Asks the driver which stream `handle` is, and opens a lane if it is new. It must not be capturing.
    pub(super) fn open_stream(
        &self,
        current: ContextHandle,
        handle: StreamHandle,
    ) -> Result<Arc<Stream>, Status> {
        let key = StreamKey::new(current, handle);
        let id = self.driver.stream_id(handle)?;
        let context =
            self.context(if handle.is_implicit() { current } else { self.driver.stream_context(handle)? })?;
        let is_same = |stream: &Stream| stream.queue.id == id && stream.queue.context.id == context.id;
        if let Some(known) = self.streams.lock().open.get(&key).filter(|known| is_same(known)) {
            return Ok(Arc::clone(known));
        }
        // A stream that had this handle has ended without our seeing it.
        self.close_streams(|other, stream| *other == key && !is_same(stream));
        if key.thread.is_some() {
            let _ = FAREWELL.try_with(|_| ());
        }
        let home = self.device_pool(context.device)?;
        let queue = Queue::new(Arc::clone(&context), handle, id);
        let streams = &mut *self.streams.lock();
        let stream = streams.open.entry(key).or_insert_with(|| {
            streams.last_serial += 1;
            let serial = streams.last_serial;
            Arc::new(Stream { home, lane: home.pool.lane(serial, queue.clone()), serial, queue })
        });
        Ok(Arc::clone(stream))
    }

    fn take_streams(&self, chosen: impl Fn(&StreamKey, &Stream) -> bool) -> Vec<Arc<Stream>> {
        let taken: Vec<_> = self
            .streams
            .lock()
            .open
            .extract_if(|key, stream| chosen(key, stream))
            .map(|(_, stream)| stream)
            .collect();
        if !taken.is_empty() {
            invalidate();
        }
        taken
    }

    /// Puts each stream's cached blocks behind an event, for other streams to take.
    pub(super) fn close_streams(&self, chosen: impl Fn(&StreamKey, &Stream) -> bool) {
        for stream in self.take_streams(chosen) {
            if stream.queue.is_reachable() {
                stream.home.pool.close_stream(stream.serial);
            } else {
                stream.home.pool.abandon_stream(stream.serial);
            }
        }
    }

    /// `cuStreamDestroy`, which returns while the stream's work is still pending.
    pub fn destroy_stream(&self, handle: StreamHandle, forward: impl FnOnce() -> Status) -> Status {
        if handle.or(StreamHandle::LEGACY).is_implicit() {
            return forward();
        }
        let key = StreamKey::new(ContextHandle::NONE, handle);
        self.close_streams(|other, _| *other == key);
        let status = forward();
        if status.is_success() {
            self.forget_capture(key);
        }
        status
    }

    pub(super) fn forget_streams_of(&self, context: &Context) {
        self.take_streams(|_, stream| stream.queue.context.id == context.id);
        for home in self.pools.iter() {
            home.pool.forget_streams(|queue| queue.context.id == context.id);
        }
    }
}
