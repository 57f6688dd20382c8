//! What the driver keeps for each thread. It has no destructor, so other destructors may still call CUDA.

use std::cell::Cell;

use crate::context::Context;
use crate::handles::next_id;
use crate::work::capture::Mode;

pub const CONTEXT_STACK_DEPTH: usize = 64;

pub struct Thread {
    pub current: Cell<Option<&'static Context>>,
    pub beneath: [Cell<Option<&'static Context>>; CONTEXT_STACK_DEPTH],
    pub depth: Cell<usize>,
    pub capture_mode: Cell<Mode>,
    pub in_host_function: Cell<bool>,
    /// Inside a `_ptsz` or `_ptds` entry point, where stream 0 is this thread's own.
    pub per_thread_default: Cell<bool>,
    /// The ids of a context and of this thread's stream in it, as last used.
    pub own_stream: Cell<(u64, u64)>,
    id: Cell<u64>,
}

thread_local! {
    static THREAD: Thread = const {
        Thread {
            current: Cell::new(None),
            beneath: [const { Cell::new(None) }; CONTEXT_STACK_DEPTH],
            depth: Cell::new(0),
            capture_mode: Cell::new(Mode::Global),
            in_host_function: Cell::new(false),
            per_thread_default: Cell::new(false),
            own_stream: Cell::new((0, 0)),
            id: Cell::new(0),
        }
    };
}

#[inline(always)]
pub fn with<T>(action: impl FnOnce(&Thread) -> T) -> T {
    THREAD.with(action)
}

pub fn id() -> u64 {
    with(|thread| {
        if thread.id.get() == 0 {
            thread.id.set(next_id());
        }
        thread.id.get()
    })
}

#[inline(always)]
pub fn with_per_thread_default(call: impl FnOnce() -> i32) -> i32 {
    with(|thread| {
        thread.per_thread_default.set(true);
        let status = call();
        thread.per_thread_default.set(false);
        status
    })
}
