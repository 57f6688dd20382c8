//! Remembers every stream that has read a buffer, so that a write or the free can wait for them all.
//!
//! cudarc gives a slice one event for its last write and one for its last read. Writes wait for each other,
//! so one event covers them. Reads do not: a second stream's read makes cudarc forget the first's.

use std::mem::take;
use std::sync::Arc;

use cudarc::driver::{
    CudaContext, CudaEvent, CudaStream, DevicePtr, DevicePtrMut, DriverError, SyncOnDrop, result, sys,
};
use parking_lot::Mutex;

const PER_THREAD_STREAM: usize = 2;

#[derive(Default)]
pub struct Readers(Mutex<State>);

#[derive(Default)]
struct State {
    /// Nothing leaves this list while the buffer is shared, because guards borrow its events.
    events: Vec<(Reader, Box<CudaEvent>)>,
    /// cudarc's read event may stand for a kernel that `events` does not cover.
    launched: bool,
    /// Other devices that have copied from the buffer. cudarc does not say on which of their streams.
    peers: Vec<Arc<CudaContext>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Reader {
    Stream {
        handle: usize,
        thread: libc::pthread_t,
    },
    /// All kernels but the latest. cudarc does not show a launch's stream.
    Kernels,
}

impl Reader {
    fn of(stream: &CudaStream) -> Self {
        let handle = stream.cu_stream() as usize;
        // SAFETY: pthread_self has no preconditions.
        let thread = if handle == PER_THREAD_STREAM { unsafe { libc::pthread_self() } } else { 0 };
        Self::Stream { handle, thread }
    }
}

impl Readers {
    /// Orders a read on `stream` after the last write. The guard notes the read.
    pub fn read<'a, T>(
        &'a self,
        memory: &'a impl DevicePtr<T>,
        stream: &'a CudaStream,
    ) -> (sys::CUdeviceptr, SyncOnDrop<'a>) {
        let home = memory.stream().context();
        let peer = peer_of(home);
        let (address, mut guard) = memory.device_ptr(stream);
        if disarm(&mut guard).is_none() || !home.is_event_tracking() {
            return (address, guard);
        }
        if !can_record(stream, home) {
            return (address, SyncOnDrop::sync_stream(stream));
        }
        let mut state = self.0.lock();
        if let Some(peer) = peer.filter(|peer| !state.peers.contains(peer)) {
            state.peers.push(peer);
        }
        let Ok(event) = state.event_for(Reader::of(stream), stream) else {
            return (address, SyncOnDrop::sync_stream(stream));
        };
        // SAFETY: the event is boxed, and is dropped only through `&mut self`, which `'a` rules out.
        let event = unsafe { &*std::ptr::from_ref(event) };
        (address, SyncOnDrop::Record(Some((event, stream))))
    }

    /// Orders a write on `stream` after every read and write so far. The guard notes the write.
    pub fn write<'a, T>(
        &mut self,
        memory: &'a mut impl DevicePtrMut<T>,
        stream: &'a CudaStream,
    ) -> (sys::CUdeviceptr, SyncOnDrop<'a>) {
        let home = memory.stream().context();
        if !home.is_event_tracking() {
            return memory.device_ptr_mut(stream);
        }
        let recordable = can_record(stream, home);
        let waited = self.hold_back(stream);
        let (address, mut guard) = memory.device_ptr_mut(stream);
        stream.context().record_err(waited);
        if !recordable {
            disarm(&mut guard);
            guard = SyncOnDrop::sync_stream(stream);
        }
        (address, guard)
    }

    /// A kernel is about to take over cudarc's read event: keeps what that stood for.
    pub fn before_kernel_read<T>(&self, memory: &impl DevicePtr<T>) {
        let home = memory.stream();
        if !home.context().is_event_tracking() {
            return;
        }
        let mut state = self.0.lock();
        if std::mem::replace(&mut state.launched, true)
            && let Some(latest) = disarm(&mut memory.device_ptr(home).1)
        {
            let kept = state.event_for(Reader::Kernels, home).and_then(|kernels| {
                home.wait(latest)?;
                kernels.record(home)
            });
            home.context().record_err(kept);
        }
    }

    /// A kernel waits only for cudarc's two events: makes the write event cover our readers too.
    pub fn before_kernel_write<T>(&mut self, memory: &mut impl DevicePtrMut<T>) {
        let state = self.0.get_mut();
        if !state.events.is_empty() || !state.peers.is_empty() {
            let home = memory.stream().clone();
            drop(self.write(memory, &home));
            self.0.get_mut().events.clear();
        }
    }

    /// Makes later work on `stream` wait for every read but the latest kernel's, which cudarc knows of.
    pub fn hold_back(&mut self, stream: &CudaStream) -> Result<(), DriverError> {
        let state = self.0.get_mut();
        let current = if state.peers.is_empty() { None } else { result::ctx::get_current()? };
        take(&mut state.peers).iter().try_for_each(|peer| peer.synchronize())?;
        if let Some(current) = current {
            // SAFETY: it was this thread's context a moment ago.
            unsafe { result::ctx::set_current(current) }?;
        }
        state.events.iter().try_for_each(|(_, event)| stream.wait(event))
    }
}

impl State {
    /// The reader's event, which `stream` may now record again without losing what it stood for. The wait
    /// costs nothing on the same stream; it is for a new stream or thread that was given an old one's handle.
    fn event_for(&mut self, reader: Reader, stream: &CudaStream) -> Result<&CudaEvent, DriverError> {
        if let Some(index) = self.events.iter().position(|(known, _)| *known == reader) {
            stream.wait(&self.events[index].1)?;
            return Ok(&self.events[index].1);
        }
        self.events.push((reader, Box::new(stream.context().new_event(None)?)));
        Ok(&self.events[self.events.len() - 1].1)
    }
}

/// Whether cudarc will record one of `home`'s events on this stream. If not, the host has to wait instead.
fn can_record(stream: &CudaStream, home: &Arc<CudaContext>) -> bool {
    stream.context() == home && stream.context().is_managing_stream_synchronization()
}

/// Stops a guard from recording its event, and gives the event.
fn disarm<'a>(guard: &mut SyncOnDrop<'a>) -> Option<&'a CudaEvent> {
    match guard {
        SyncOnDrop::Record(target) => target.take().map(|(event, _)| event),
        SyncOnDrop::Sync(_) => None,
    }
}

/// The current device, if it is another. In a copy between devices, cudarc names the source's own stream to
/// the source and then copies on the destination's, whose context it has just made current.
fn peer_of(home: &CudaContext) -> Option<Arc<CudaContext>> {
    let current = result::ctx::get_current().ok()?.filter(|&current| current != home.cu_ctx())?;
    let mut device = 0;
    // SAFETY: `device` is a place for the answer.
    unsafe { sys::cuCtxGetDevice(&mut device) }.result().ok()?;
    let peer = CudaContext::new(device as usize).ok();
    // SAFETY: it was this thread's context a moment ago.
    unsafe { result::ctx::set_current(current) }.ok()?;
    peer
}
