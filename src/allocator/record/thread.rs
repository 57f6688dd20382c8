//! Each thread's part of the recorder, and the re-entry guard.
//!
//! The thread-local has no destructor, so it still works when other destructors free memory. A pthread key
//! hands the part back when the thread ends, for the next thread to use.

use std::cell::Cell;
use std::ffi::c_void;
use std::ptr::NonNull;
use std::sync::OnceLock;

use super::Entry;
use super::origins::KnownOrigins;
use super::recording::{self, Recording};
use crate::ledger::{Writer, lock};
use crate::stack::Tracer;
use vramtrace_capture::{Backward, OwnerId};

pub struct Local {
    pub writer: Writer,
    pub tracer: Tracer,
    pub origins: KnownOrigins,
    pub scope: OwnerId,
    /// The Python package's scope when this thread last allocated from Python.
    pub python_scope: OwnerId,
    pub backward: Option<Backward>,
}

pub struct Presence {
    local: Cell<Option<NonNull<Local>>>,
    pub is_inside: Cell<bool>,
    is_ours: Cell<bool>,
}

thread_local! {
    static PRESENCE: Presence =
        const { Presence { local: Cell::new(None), is_inside: Cell::new(false), is_ours: Cell::new(false) } };
}

/// `None` when recording is off or has stopped, or this thread is already inside the recorder.
/// The first call starts recording, which makes the capture file.
#[inline]
pub fn enter() -> Option<Entry> {
    if recording::is_off() {
        return None;
    }
    ThisThread::get().enter()
}

/// As [`enter`], for what is not worth starting a recording for.
#[inline]
pub fn enter_if_recording() -> Option<Entry> {
    recording::is_recording().then(enter)?
}

/// This thread's way in, for a hook that already has a thread-local to keep it in. In a shared library each
/// look-up of a thread-local is a call.
#[derive(Clone, Copy)]
pub struct ThisThread(NonNull<Presence>);

impl ThisThread {
    #[inline]
    pub fn get() -> Self {
        Self(PRESENCE.with(|presence| presence.into()))
    }

    /// The same as [`enter`].
    #[inline(always)]
    pub fn enter(self) -> Option<Entry> {
        // SAFETY: `self` cannot leave its thread, and a thread-local with no destructor lasts as long as that.
        let presence = unsafe { self.0.as_ref() };
        if recording::is_off() || presence.is_inside.replace(true) {
            return None;
        }
        let Some(local) = presence.local.get().or_else(|| join(presence)) else {
            presence.is_inside.set(false);
            return None;
        };
        // SAFETY: both are this thread's, and it has just gone inside.
        Some(unsafe { Entry::new(presence, local) })
    }
}

/// Whether this thread is inside the recorder or is one of ours, so that what it mallocs is not the program's.
#[inline]
pub fn is_inside() -> bool {
    PRESENCE.with(|presence| presence.is_inside.get() || presence.is_ours.get())
}

/// Makes `is_inside` true of this thread for good. `enter` still works on it.
pub fn adopt_thread() {
    PRESENCE.with(|presence| presence.is_ours.set(true));
}

/// Runs the recorder's own work. `None` if this thread is in the middle of some, and so may hold its locks.
pub(super) fn inside<T: Default>(work: impl FnOnce() -> T) -> Option<T> {
    go_inside().then(|| {
        let result = recording::contained(work);
        come_out();
        result
    })
}

/// False if this thread is inside already.
pub(super) fn go_inside() -> bool {
    !PRESENCE.with(|presence| presence.is_inside.replace(true))
}

pub(super) fn come_out() {
    PRESENCE.with(|presence| presence.is_inside.set(false));
}

/// In a forked child, whose one thread still has its part of the parent's ledger.
pub(super) fn forget_local() {
    PRESENCE.with(|presence| presence.local.set(None));
}

#[cold]
fn join(presence: &Presence) -> Option<NonNull<Local>> {
    let local = recording::contained(|| {
        let recording = recording::start()?;
        let thread = crate::stack::thread::id();
        let mut lent = lock(&recording.locals).lend(thread, || new_local(recording))?;
        // SAFETY: it is this thread's alone until it is given back or the thread is gone.
        let local = unsafe { lent.as_mut() };
        (local.scope, local.backward) = (OwnerId::NONE, None);
        local.tracer.change_thread();
        local.writer.set_thread(thread as u32);
        Some(lent)
    })?;
    presence.local.set(Some(local));
    if let Some(key) = thread_end_key() {
        // SAFETY: the key was made, and its destructor only needs the value not to be null.
        unsafe { libc::pthread_setspecific(key, local.as_ptr().cast()) };
    }
    Some(local)
}

fn new_local(recording: &Recording) -> Option<Local> {
    let writer = Writer::new(recording.ledger.clone()).inspect_err(|error| recording::stop(error)).ok()?;
    let (tracer, origins) = Default::default();
    Some(Local { writer, tracer, origins, scope: OwnerId::NONE, python_scope: OwnerId::NONE, backward: None })
}

fn thread_end_key() -> Option<libc::pthread_key_t> {
    static KEY: OnceLock<Option<libc::pthread_key_t>> = OnceLock::new();
    *KEY.get_or_init(|| {
        let mut key = 0;
        // SAFETY: the pointer is valid, and the destructor's code is never unloaded.
        (unsafe { libc::pthread_key_create(&mut key, Some(thread_ended)) } == 0).then_some(key)
    })
}

extern "C" fn thread_ended(_: *mut c_void) {
    inside(|| {
        let local = PRESENCE.with(|presence| presence.local.take());
        if let (Some(local), Some(recording)) = (local, recording::current()) {
            lock(&recording.locals).give_back(local);
        }
    });
}
