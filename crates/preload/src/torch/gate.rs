//! Keeps backward and the holder walk apart.
//!
//! Backward frees saved tensors and replaces gradients without the GIL, so a walk may read them only while
//! no node is running.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

const PAUSE: Duration = Duration::from_millis(1);
/// How many pauses a walk waits for running nodes, which may be waiting for other ranks.
const WALK_PATIENCE: u32 = 2_000;

static CLOSED: AtomicBool = AtomicBool::new(false);
static BUSY_THREADS: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static BUSY: Cell<bool> = const { Cell::new(false) };
}

/// Puts back whether this thread was running a node.
pub struct Was(bool);

impl Drop for Was {
    fn drop(&mut self) {
        set_busy(self.0);
    }
}

/// Waits for any walk to end. Call without the GIL, and drop the result without it.
pub fn enter_node() -> Was {
    Was(set_busy(true))
}

/// For a thread that is about to wait, perhaps from within a node. Call and drop without the GIL.
pub fn rest() -> Was {
    Was(set_busy(false))
}

fn set_busy(busy: bool) -> bool {
    let was = BUSY.replace(busy);
    if was && !busy {
        BUSY_THREADS.fetch_sub(1, SeqCst);
    } else if busy && !was {
        BUSY_THREADS.fetch_add(1, SeqCst);
        while CLOSED.load(SeqCst) {
            BUSY_THREADS.fetch_sub(1, SeqCst);
            std::thread::sleep(PAUSE);
            BUSY_THREADS.fetch_add(1, SeqCst);
        }
    }
    was
}

/// No node runs while this lives.
pub struct Closed(());

/// `None` if a node goes on running. Call without the GIL, which that node may need.
pub fn close() -> Option<Closed> {
    CLOSED.store(true, SeqCst);
    let closed = Closed(());
    for _ in 0..WALK_PATIENCE {
        if BUSY_THREADS.load(SeqCst) == 0 {
            return Some(closed);
        }
        std::thread::sleep(PAUSE);
    }
    None
}

impl Drop for Closed {
    fn drop(&mut self) {
        CLOSED.store(false, SeqCst);
    }
}

pub fn reset() {
    CLOSED.store(false, SeqCst);
    BUSY_THREADS.store(usize::from(BUSY.get()), SeqCst);
}
