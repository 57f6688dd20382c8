//! Finds a stream's lane, which is its handle on the pool. Each thread caches the streams that it used
//! recently.

use std::cell::RefCell;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::pools::DevicePool;
use super::stream_key::StreamKey;
use super::{Engine, generation, guard_switch};
use crate::allocator::record::ThisThread;
use crate::cuda::types::{ContextHandle, StreamHandle};
use crate::cuda::{Context, Gpu, Queue, Status};
use crate::pool::Lane;

pub(super) struct Stream {
    /// The pool of the stream's device. Throughout the engine, `home` is the pool that a stream or a block belongs to.
    pub home: &'static DevicePool,
    pub lane: Lane<Gpu>,
    /// The stream's id in the pool. The driver's id may be the same for two contexts' default streams.
    pub serial: u64,
    pub queue: Queue,
}

#[derive(Default)]
pub(super) struct Streams {
    open: FxHashMap<StreamKey, Arc<Stream>>,
    last_serial: u64,
}

struct RecentStream {
    generation: u64,
    current: ContextHandle,
    handle: StreamHandle,
    stream: Arc<Stream>,
    thread: ThisThread,
}

/// The streams that this thread may serve at once. It needs to ask the driver only for the current context.
struct Recent {
    streams: [Option<RecentStream>; Self::SIZE],
    next: usize,
}

/// Closes this thread's per-thread streams as it ends.
struct ThreadExit;

thread_local! {
    static RECENT: RefCell<Recent> = const { RefCell::new(Recent { streams: [const { None }; Recent::SIZE], next: 0 }) };
    static THREAD_EXIT: ThreadExit = const { ThreadExit };
}

impl Recent {
    const SIZE: usize = 8;

    #[inline(always)]
    #[expect(clippy::manual_find, reason = "the iterator's search is not inlined into the hooks")]
    fn find(&self, current: ContextHandle, handle: StreamHandle) -> Option<&RecentStream> {
        let generation = generation::current();
        for known in self.streams.iter().flatten() {
            if known.handle == handle && known.current == current && known.generation == generation {
                return Some(known);
            }
        }
        None
    }
}

/// The hit path: runs `work` on the stream if this thread has it cached.
#[inline(always)]
pub(super) fn with_recent<T>(
    current: ContextHandle,
    handle: StreamHandle,
    work: impl FnOnce(&Stream, ThisThread) -> T,
) -> Option<T> {
    with_recent_or_look_up(current, handle, || (), work)
}

/// Like [`with_recent`], but on a miss it calls `look_up` and tries again. A line's first allocation then has
/// the same stack as its later ones.
#[inline(always)]
pub(super) fn with_recent_or_look_up<T>(
    current: ContextHandle,
    handle: StreamHandle,
    look_up: impl FnOnce(),
    work: impl FnOnce(&Stream, ThisThread) -> T,
) -> Option<T> {
    // Only the address is taken inside the closure, which keeps it small enough to be inlined.
    let recent = RECENT.try_with(std::ptr::from_ref).ok()?;
    // SAFETY: a thread-local that was alive at the start of a call lasts until its end.
    let recent = unsafe { &*recent };
    let mut look_up = Some(look_up);
    loop {
        if let Some(known) = recent.try_borrow().ok()?.find(current, handle) {
            return Some(work(&known.stream, known.thread));
        }
        look_up.take()?();
    }
}

pub(super) fn remember(generation: u64, current: ContextHandle, stream: &Arc<Stream>) {
    if guard_switch::is_on() {
        return;
    }
    let new = RecentStream {
        generation,
        current,
        handle: stream.queue.handle,
        stream: Arc::clone(stream),
        thread: ThisThread::get(),
    };
    // The evicted entry is dropped after the borrow has ended.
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

impl Drop for ThreadExit {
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
        // An earlier stream with this handle was destroyed by a call that we did not see.
        self.close_streams(|other, stream| *other == key && !is_same(stream));
        if key.thread.is_some() {
            let _ = THREAD_EXIT.try_with(|_| ());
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
            generation::invalidate();
        }
        taken
    }

    /// Closes the chosen streams. Other streams may reuse their cached blocks once their work is done.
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
