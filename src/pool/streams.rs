//! Streams opening and closing. A closed stream's arena, with its cache, goes to the next new stream.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::arena::{Arena, Sharing, Status};
use super::device::Device;
use super::state::{Lane, Pool};

/// Once this many closed streams still have work running, a new stream waits for the oldest and takes its
/// cache.
const MAX_DRAINING: usize = 4;

impl<D: Device> Pool<D> {
    /// Returns a stream's lane. The caller must be using the stream, the stream must not be capturing, and
    /// its id must be unique.
    pub fn lane(&self, stream_id: u64, stream: D::Stream) -> Lane<D> {
        let mut streams = self.streams.lock();
        if let Some(lane) = streams.open.get(&stream_id) {
            return lane.clone();
        }
        let adopted = self.adoptable(&streams.closed, &stream).and_then(|index| streams.closed.remove(index));
        let arena = adopted.unwrap_or_else(|| {
            let arena = Arc::new(Arena::new(stream_id, stream.clone()));
            self.meter.lock().arenas.push(arena.clone());
            arena
        });
        let mut state = arena.state.lock();
        state.set_status(&self.device, Status::Open);
        (state.stream_id, state.stream, state.sharing) = (stream_id, stream, Sharing::Allowed);
        let lane = Lane { arena: arena.clone(), generation: state.generation };
        streams.open.insert(stream_id, lane.clone());
        lane
    }

    /// A closed arena whose free memory `stream` may use from now on.
    fn adoptable(&self, closed: &VecDeque<Arc<Arena<D>>>, stream: &D::Stream) -> Option<usize> {
        let _housekeeping = self.gate.enter()?;
        closed.iter().position(|arena| arena.state.lock().is_quiet(&self.device)).or_else(|| {
            if closed.len() < MAX_DRAINING || !self.allows_dependencies.load(Relaxed) {
                return None;
            }
            closed.iter().position(|arena| match &arena.state.lock().status {
                Status::Draining(event) => self.device.order_after(stream, event).is_ok(),
                _ => false,
            })
        })
    }

    /// Call just before a stream is destroyed, on a thread that can name it. Its blocks stay live.
    pub(crate) fn close_stream(&self, stream_id: u64) {
        self.close(stream_id, true);
    }

    /// As [`close_stream`](Self::close_stream), for a stream that can take no event: one that is capturing,
    /// or whose thread has gone. Its cache is not reused until the pool has waited for its context.
    pub(crate) fn abandon_stream(&self, stream_id: u64) {
        self.close(stream_id, false);
    }

    fn close(&self, stream_id: u64, can_record: bool) {
        let mut streams = self.streams.lock();
        let Some(Lane { arena, .. }) = streams.open.remove(&stream_id) else { return };
        let mut state = arena.state.lock();
        let event = can_record.then(|| self.device.record(&state.stream).ok()).flatten();
        state.status = event.map_or(Status::Unfenced, |event| Status::Draining(Arc::new(event)));
        state.generation += 1;
        drop(state);
        streams.closed.push_back(arena);
    }

    /// Call when a context has been destroyed, which ends its work. `is_destroyed` selects its streams, which
    /// are closed and their events recycled. Their blocks stay live.
    pub(crate) fn forget_streams(&self, mut is_destroyed: impl FnMut(&D::Stream) -> bool) {
        let mut streams = self.streams.lock();
        for arena in self.arenas() {
            let mut state = arena.state.lock();
            let Ok(()) = state.reclaim::<Infallible>(&self.device, |queue| {
                Ok(if is_destroyed(&queue.stream) { queue.frees.len() } else { 0 })
            });
            if is_destroyed(&state.stream) {
                if matches!(state.status, Status::Open) {
                    streams.open.remove(&state.stream_id);
                    streams.closed.push_back(arena.clone());
                    state.generation += 1;
                }
                state.set_status(&self.device, Status::Settled);
            }
        }
    }

    /// Whether one stream may be made to wait for another so as to reuse its memory. The default is yes.
    pub(crate) fn allow_dependencies(&self, allow: bool) {
        self.allows_dependencies.store(allow, Relaxed);
    }
}
