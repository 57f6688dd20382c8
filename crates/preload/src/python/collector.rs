//! Hides a walk from the cycle collector, so that the program's collections come when they would have.

use std::sync::atomic::{AtomicI32, AtomicUsize, Ordering::Relaxed};

use super::api::{self, Api};
use super::object::{Owned, Python};

/// The collector's state is within this many `int`s of the start of the interpreter's, which is far longer.
const SEARCHED: usize = 4096;
const UNKNOWN: usize = 0;
const NOT_FOUND: usize = 1;
const NOT_PAUSED: i32 = i32::MIN;
const VERY_LOW: i32 = i32::MIN / 2;

/// The address of the youngest generation's count, which has no setter.
static COUNT: AtomicUsize = AtomicUsize::new(UNKNOWN);
/// What to put back: the count, or whether the collector was on if the count was not found.
static BEFORE: AtomicI32 = AtomicI32::new(NOT_PAUSED);

/// While this lives no collection starts. Afterwards the collector's count is as it was.
///
/// It works by making the count very low. Turning the collector off and on would undo a `gc.disable()` that
/// another thread made meanwhile, so that is only the fallback.
pub struct Paused(Python);

fn count() -> Option<*mut i32> {
    Some(COUNT.load(Relaxed)).filter(|&count| count > NOT_FOUND).map(|count| count as *mut i32)
}

pub fn pause(python: Python) -> Paused {
    // SAFETY: the GIL is held, and the count lives as long as the interpreter.
    unsafe {
        let was_on = (python.0.PyGC_Disable)();
        if COUNT.load(Relaxed) == UNKNOWN {
            COUNT.store(find_count(python).map_or(NOT_FOUND, |count| count as usize), Relaxed);
        }
        BEFORE.store(count().map_or(was_on, |count| count.replace(VERY_LOW)), Relaxed);
        if was_on != 0 && count().is_some() {
            (python.0.PyGC_Enable)();
        }
    }
    Paused(python)
}

/// # Safety
/// The GIL is held.
unsafe fn resume(api: &Api) {
    // SAFETY: as the caller promises.
    unsafe {
        match (BEFORE.swap(NOT_PAUSED, Relaxed), count()) {
            (NOT_PAUSED, _) | (0, None) => {}
            // Unless another thread has collected, which starts the count afresh.
            (before, Some(count)) => count.write(if count.read() < 0 { before } else { 0 }),
            (_, None) => _ = (api.PyGC_Enable)(),
        }
    }
}

impl Drop for Paused {
    fn drop(&mut self) {
        // SAFETY: the GIL is held, unless Python is ending this thread, and then nothing is touched.
        unsafe {
            if (self.0.0.Py_IsInitialized)() != 0 {
                resume(self.0.0);
            }
        }
    }
}

/// A thread that forks in the middle of a walk must not leave its child with no collections.
pub fn forked() {
    if let Some(api) = api::found().filter(|_| BEFORE.load(Relaxed) != NOT_PAUSED) {
        // SAFETY: the first call needs no GIL, and says whether the second has it.
        unsafe {
            if (api.PyGILState_Check)() != 0 {
                resume(api);
            }
        }
    }
}

/// The count is the one `int` that rises by one with each new set, and falls back when they go.
fn find_count(python: Python) -> Option<*mut i32> {
    const SETS: i32 = 37;
    // SAFETY: the reads stay inside the interpreter's state. Sets have no free list, so each one counts.
    unsafe {
        let state = (python.0.PyInterpreterState_Get)().cast::<i32>();
        let read = || (0..SEARCHED).map(|index| state.add(index).read_volatile()).collect::<Vec<_>>();
        let before = read();
        let sets: Option<Vec<Owned>> =
            (0..SETS).map(|_| python.own((python.0.PySet_New)(std::ptr::null_mut()))).collect();
        let during = read();
        drop(sets.or_else(|| python.cleared())?);
        let after = read();
        // It shares a word with its threshold, which comes first and does not change.
        let mut found = (1..SEARCHED).step_by(2).filter(|&at| {
            during[at].wrapping_sub(before[at]) == SETS
                && after[at] == before[at]
                && during[at - 1] == before[at - 1]
        });
        found.next().filter(|_| found.next().is_none()).map(|index| state.add(index))
    }
}
