//! A forked child must not write to its parent's ledger, nor wait for a lock that the fork left held.
//!
//! It keeps the catalog, since hooks remember ids, and starts a ledger of its own if it allocates. The two
//! locks that it needs are held across the fork. If they cannot be had soon, the child does not record:
//! waiting longer could deadlock with the fork handlers of the allocator or of malloc.

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::sync::MutexGuard;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::recording::{self, SETUP, Setup};
use super::thread;
use crate::ledger::{Catalog, SharedCatalog};

type Held = (MutexGuard<'static, Setup>, Option<MutexGuard<'static, Catalog>>);

thread_local! {
    static HELD: Cell<Option<ManuallyDrop<Held>>> = const { Cell::new(None) };
}

static IS_WATCHING: AtomicBool = AtomicBool::new(false);
static LEFT_LOCKS_HELD: AtomicBool = AtomicBool::new(false);

pub(super) fn watch() {
    if !IS_WATCHING.swap(true, Relaxed) {
        // SAFETY: the handlers take no arguments and do not unwind.
        unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
    }
}

pub(super) fn left_locks_held() -> bool {
    LEFT_LOCKS_HELD.load(Relaxed)
}

fn soon<T>(attempt: impl Fn() -> Option<T>) -> Option<T> {
    (0..2000).find_map(|_| {
        attempt().or_else(|| {
            std::thread::sleep(Duration::from_micros(500));
            None
        })
    })
}

fn take_locks() -> Option<Held> {
    let setup = soon(|| SETUP.try_lock().ok())?;
    let Some(catalog) = setup.catalog.as_deref() else { return Some((setup, None)) };
    // SAFETY: the setup keeps its catalog for as long as the process lives.
    let catalog: &'static SharedCatalog = unsafe { &*std::ptr::from_ref(catalog) };
    Some((setup, Some(soon(|| catalog.try_lock())?)))
}

extern "C" fn before() {
    // What later fork handlers allocate must not come back for the locks, so the thread stays inside.
    if !left_locks_held() && thread::go_inside() {
        match take_locks() {
            Some(held) => HELD.set(Some(ManuallyDrop::new(held))),
            None => thread::come_out(),
        }
    }
}

fn release() -> bool {
    HELD.take().map(ManuallyDrop::into_inner).map(drop).inspect(|()| thread::come_out()).is_some()
}

extern "C" fn in_parent() {
    release();
}

extern "C" fn in_child() {
    let had_locks = release();
    LEFT_LOCKS_HELD.store(!had_locks, Relaxed);
    thread::forget_local();
    recording::leave_to_parent(!had_locks);
}
