//! Orders the uses of one block across streams.
//!
//! While only its home stream has used a block, that stream's own order is enough, and the block has no event.
//! It becomes *shared* when another stream uses it or it is lent to cudarc. From then on each use records an
//! event, one for each stream and kind of access, and waits for the events that it conflicts with.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use cudarc::driver::{CudaContext, CudaEvent, CudaStream, DriverError, LaunchArgs, SyncOnDrop, result, sys};
use parking_lot::Mutex;

use super::home::{Home, is_per_thread};
use super::loan::{Events, Lend, Loan};

type Result<T = ()> = std::result::Result<T, DriverError>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
}

pub struct Block {
    pub home: Arc<Home>,
    pub address: u64,
    /// In elements of the type that `lend` was chosen for.
    pub len: usize,
    lend: Lend,
    /// Parts of it are borrowed separately, so one may be written while another is in use.
    is_split: AtomicBool,
    shared: OnceLock<Box<Shared>>,
}

struct Shared {
    uses: Mutex<Uses>,
    loan: OnceLock<Loan>,
}

#[derive(Default)]
struct Uses {
    /// Nothing leaves this list, because guards borrow its events.
    latest: Vec<Use>,
    /// A use on the home stream that began before the block was shared may not be in that stream yet.
    is_home_ahead: bool,
    /// The loan's read event may stand for a reader that `latest` does not cover.
    was_lent: bool,
    /// Other devices that have copied from the block. cudarc does not say on which of their streams.
    peers: Vec<Arc<CudaContext>>,
}

struct Use {
    user: User,
    access: Access,
    event: Box<CudaEvent>,
    /// The loan's write event comes after it.
    is_merged: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum User {
    Stream {
        context: usize,
        handle: usize,
        thread: libc::pthread_t,
    },
    /// All the loan's readers but the last, which is the only one that cudarc remembers.
    Borrowers,
}

impl User {
    fn of(stream: &CudaStream) -> Self {
        // SAFETY: pthread_self has no preconditions.
        let thread = if is_per_thread(stream) { unsafe { libc::pthread_self() } } else { 0 };
        Self::Stream {
            context: stream.context().cu_ctx() as usize,
            handle: stream.cu_stream() as usize,
            thread,
        }
    }
}

impl Use {
    fn conflicts_with(&self, access: Access) -> bool {
        self.access == Access::Write || access == Access::Write
    }
}

impl Block {
    /// # Safety
    /// `address` is a block of `len` elements that outlives the result, and only `home` has used it.
    #[inline]
    pub unsafe fn new<T>(home: Arc<Home>, address: u64, len: usize) -> Self {
        let (is_split, shared) = Default::default();
        Self { home, address, len, lend: Loan::new::<T>, is_split, shared }
    }

    /// Call once, on the thread that allocated. No other thread can name its per-thread stream later.
    #[inline]
    pub fn after_allocation(&self) -> Result {
        if is_per_thread(&self.home.stream) && self.is_ordered() {
            self.share()?;
        }
        Ok(())
    }

    #[inline]
    fn is_ordered(&self) -> bool {
        self.address != 0 && self.home.context().is_event_tracking()
    }

    /// Orders an access on `stream` after those that it conflicts with. The guard records it.
    #[inline]
    pub fn access<'a>(&'a self, stream: &'a CudaStream, access: Access) -> SyncOnDrop<'a> {
        if !self.is_ordered() {
            return SyncOnDrop::Sync(None);
        }
        let is_copy_source = access == Access::Read && stream.context() == self.home.context();
        let peer = if is_copy_source { peer_of(self.home.context()) } else { None };
        if self.shared.get().is_none() && peer.is_none() && self.home.is(stream) {
            return SyncOnDrop::Sync(None);
        }
        self.access_shared(stream, access, peer)
    }

    #[cold]
    fn access_shared<'a>(
        &'a self,
        stream: &'a CudaStream,
        access: Access,
        peer: Option<Arc<CudaContext>>,
    ) -> SyncOnDrop<'a> {
        let order = || {
            let shared = self.share()?;
            let mut uses = shared.uses.lock();
            let new_peer = peer.filter(|peer| !uses.peers.contains(peer));
            uses.peers.extend(new_peer);
            self.catch_up(&mut uses, access)?;
            uses.hold_back(stream, access, shared.loan.get().and_then(Loan::events))?;
            // A `CudaContext` that has created no stream records no event, so the host has to wait.
            if !stream.context().is_managing_stream_synchronization() {
                return Ok(SyncOnDrop::sync_stream(stream));
            }
            let event = std::ptr::from_ref(uses.event_for(User::of(stream), access, stream)?);
            // SAFETY: the event is boxed, and is dropped only through `&mut self`, which `'a` rules out.
            Ok(SyncOnDrop::Record(Some((unsafe { &*event }, stream))))
        };
        let guard = past_pending_error(self.home.context(), order).unwrap_or_else(|error| {
            let _ = self.home.context().synchronize();
            stream.context().record_err::<()>(Err(error));
            SyncOnDrop::sync_stream(stream)
        });
        // The caller has made the stream's context current, and we may have changed that.
        // SAFETY: the stream keeps its context alive.
        stream.context().record_err(unsafe { result::ctx::set_current(stream.context().cu_ctx()) });
        guard
    }

    /// The loan that a kernel must be given, or `None` if the bare address will do. After an error the launch
    /// fails with it.
    #[inline]
    pub fn for_launch(&self, launch: &LaunchArgs<'_>, access: Access) -> Option<&Loan> {
        if !self.is_ordered() || (self.shared.get().is_none() && self.home.runs(launch)) {
            return None;
        }
        self.lend(access).inspect_err(|&error| self.home.context().record_err::<()>(Err(error))).ok()
    }

    /// A slice whose two events stand for all that this access must wait for.
    pub fn lend(&self, access: Access) -> Result<&Loan> {
        past_pending_error(self.home.context(), || {
            let shared = self.share()?;
            let mut uses = shared.uses.lock();
            let loan = match shared.loan.get() {
                Some(loan) => loan,
                None => {
                    // SAFETY: `new` was promised the block, and `lend` has its element type.
                    let loan = unsafe { (self.lend)(&self.home.stream, self.address, self.len) }?;
                    shared.loan.get_or_init(|| loan)
                }
            };
            if let Some(events) = loan.events().filter(|_| self.is_ordered()) {
                self.catch_up(&mut uses, access)?;
                uses.merge_into(events, access, self.is_split.load(Relaxed), self.home.helper()?)?;
            }
            Ok(loan)
        })
    }

    pub fn loan_mut(&mut self) -> Option<&mut Loan> {
        self.shared.get_mut()?.loan.get_mut()
    }

    pub fn split(&self) {
        self.is_split.store(true, Relaxed);
    }

    /// Notes that no part is borrowed, so every use so far is in its stream.
    #[inline]
    pub fn reclaim(&mut self) {
        *self.is_split.get_mut() = false;
        if let Some(uses) = self.shared.get_mut().map(|shared| shared.uses.get_mut())
            && uses.is_home_ahead
        {
            uses.is_home_ahead =
                past_pending_error(self.home.context(), || uses.record(&self.home.stream)).is_err();
        }
    }

    /// Makes later work on the home stream wait for every use, and forgets them.
    #[inline]
    pub fn return_home(&mut self) -> Result {
        self.shared.take().map_or(Ok(()), |shared| self.wait_for(shared))
    }

    #[cold]
    fn wait_for(&self, mut shared: Box<Shared>) -> Result {
        let context = self.home.context();
        past_pending_error(context, move || {
            let events = shared.loan.get().and_then(Loan::events);
            let uses = shared.uses.get_mut();
            uses.wait_for_peers(false)?;
            uses.hold_back(&self.home.stream, Access::Write, events).or_else(|_| context.synchronize())
        })
    }

    fn share(&self) -> Result<&Shared> {
        if let Some(shared) = self.shared.get() {
            return Ok(shared);
        }
        let mut uses = Uses::default();
        if self.is_ordered() {
            self.home.helper()?;
            uses.record(&self.home.stream)?;
            uses.is_home_ahead = !is_per_thread(&self.home.stream);
        }
        Ok(self.shared.get_or_init(|| Box::new(Shared { uses: Mutex::new(uses), loan: OnceLock::new() })))
    }

    /// A use that was under way when the block became shared has no event. It was a read, unless the block is
    /// split, and it is in the home stream by the time that a conflicting access can be made.
    fn catch_up(&self, uses: &mut Uses, access: Access) -> Result {
        if uses.is_home_ahead && (access == Access::Write || self.is_split.load(Relaxed)) {
            uses.record(&self.home.stream)?;
        }
        if access == Access::Write {
            uses.wait_for_peers(self.is_split.load(Relaxed))?;
        }
        Ok(())
    }
}

impl Uses {
    /// Counts all the work that is in `stream` as a write.
    fn record(&mut self, stream: &CudaStream) -> Result {
        self.event_for(User::of(stream), Access::Write, stream)?.record(stream)
    }

    /// The user's event, which `stream` may now record again without losing what it stood for. The wait costs
    /// nothing on the same stream; it is for a new stream or thread that was given an old one's handle.
    fn event_for(&mut self, user: User, access: Access, stream: &CudaStream) -> Result<&CudaEvent> {
        let known = self.latest.iter().position(|known| (known.user, known.access) == (user, access));
        let index = known.unwrap_or(self.latest.len());
        match known {
            Some(_) => stream.wait(&self.latest[index].event)?,
            None => {
                let event = Box::new(stream.context().new_event(None)?);
                self.latest.push(Use { user, access, event, is_merged: false });
            }
        }
        self.latest[index].is_merged = false;
        Ok(&self.latest[index].event)
    }

    /// Makes later work on `stream` wait for the uses that conflict with `access`.
    fn hold_back(&self, stream: &CudaStream, access: Access, loan: Option<Events>) -> Result {
        let ours = self.latest.iter().filter(|known| known.conflicts_with(access)).map(|known| &*known.event);
        let read = loan.filter(|_| access == Access::Write).map(|loan| loan.read);
        ours.chain(read).chain(loan.map(|loan| loan.write)).try_for_each(|event| stream.wait(event))
    }

    /// cudarc waits only for a slice's write event, and the borrower will record over its read event.
    fn merge_into(&mut self, loan: Events, access: Access, is_split: bool, helper: &CudaStream) -> Result {
        // Another part's use may have been merged before its guard recorded it.
        let is_due = |known: &Use| known.conflicts_with(access) && (is_split || !known.is_merged);
        if self.latest.iter().any(is_due) {
            helper.wait(loan.write)?;
            for known in self.latest.iter_mut().filter(|known| is_due(known)) {
                helper.wait(&known.event)?;
                known.is_merged = !is_split;
            }
            loan.write.record(helper)?;
        }
        if std::mem::replace(&mut self.was_lent, true) {
            let borrowers = self.event_for(User::Borrowers, Access::Read, helper)?;
            helper.wait(loan.read)?;
            borrowers.record(helper)?;
        }
        Ok(())
    }

    fn wait_for_peers(&mut self, may_be_copying: bool) -> Result {
        self.peers.iter().try_for_each(|peer| peer.synchronize())?;
        if !may_be_copying {
            self.peers.clear();
        }
        Ok(())
    }
}

/// cudarc keeps an error from a drop for its next call, which then does nothing. That call must not be one of
/// `work`'s, so the error is put aside meanwhile.
fn past_pending_error<T>(context: &CudaContext, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let earlier = context.check_err();
    let result = work();
    context.record_err(earlier);
    result
}

/// The current device, if it is another. In a copy between devices, cudarc names the source's own stream to
/// the source and then copies on the destination's, whose context it has just made current.
fn peer_of(home: &CudaContext) -> Option<Arc<CudaContext>> {
    result::ctx::get_current().ok()?.filter(|&current| current != home.cu_ctx())?;
    let mut device = 0;
    // SAFETY: `device` is a place for the answer.
    unsafe { sys::cuCtxGetDevice(&mut device) }.result().ok()?;
    CudaContext::new(device as usize).ok()
}
