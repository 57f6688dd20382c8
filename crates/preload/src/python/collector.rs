//! Hides a walk from the cycle collector, so that the program's collections come when they would have.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use super::api;
use super::object::{Owned, Python};

/// The collector's state is within this many `int`s of the start of the interpreter's, which is far longer.
const SEARCHED: usize = 4096;
const UNKNOWN: usize = 0;
const NOT_FOUND: usize = 1;

/// The address of the youngest generation's count, which has no setter.
static COUNT: AtomicUsize = AtomicUsize::new(UNKNOWN);
static TURNED_OFF: AtomicBool = AtomicBool::new(false);

/// While this lives the collector is off. Afterwards its count is as it was.
pub struct Paused {
    python: Python,
    count: Option<(*mut i32, i32)>,
}

pub fn pause(python: Python) -> Paused {
    // SAFETY: the GIL is held, and the count lives as long as the interpreter.
    unsafe {
        TURNED_OFF.store((python.0.PyGC_Disable)() != 0, Relaxed);
        if COUNT.load(Relaxed) == UNKNOWN {
            COUNT.store(find_count(python).map_or(NOT_FOUND, |count| count as usize), Relaxed);
        }
        let count = Some(COUNT.load(Relaxed)).filter(|&count| count != NOT_FOUND);
        Paused { python, count: count.map(|count| (count as *mut i32, (count as *mut i32).read_volatile())) }
    }
}

impl Drop for Paused {
    fn drop(&mut self) {
        // SAFETY: the GIL is held, unless Python is ending this thread, and then nothing is touched.
        unsafe {
            if (self.python.0.Py_IsInitialized)() == 0 {
                return;
            }
            if let Some((count, before)) = self.count {
                count.write_volatile(before);
            }
            if TURNED_OFF.swap(false, Relaxed) {
                (self.python.0.PyGC_Enable)();
            }
        }
    }
}

/// A thread that forks in the middle of a walk must not leave its child with the collector off.
pub fn forked() {
    if TURNED_OFF.swap(false, Relaxed)
        && let Some(api) = api::found()
    {
        // SAFETY: the first call needs no GIL, and says whether the second has it.
        unsafe {
            if (api.PyGILState_Check)() != 0 {
                (api.PyGC_Enable)();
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
