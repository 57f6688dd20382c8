//! Keeps backward and the holder walk apart.
//!
//! Backward frees saved tensors and replaces gradients without the GIL, so a walk may read them only while
//! no node is running.

use std::cell::Cell;
use std::sync::atomic::{AtomicU8, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

const PAUSE: Duration = Duration::from_millis(1);
/// How many pauses a walk waits for running nodes, which may be waiting for other ranks.
const WALK_PATIENCE: u32 = 2_000;

/// How long a node waits for a walk that has not got the GIL, and for one that has begun. The thread that has
/// the GIL may be waiting for this very node.
const BEFORE_WALK: Duration = Duration::from_secs(2);
const DURING_WALK: Duration = Duration::from_secs(30);

const OPEN: u8 = 0;
const CLOSED: u8 = 1;
const WALKING: u8 = 2;

static STATE: AtomicU8 = AtomicU8::new(OPEN);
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
        while STATE.load(SeqCst) != OPEN {
            BUSY_THREADS.fetch_sub(1, SeqCst);
            wait_until_open();
            BUSY_THREADS.fetch_add(1, SeqCst);
        }
    }
    was
}

#[cold]
fn wait_until_open() {
    let began = Instant::now();
    while let state @ (CLOSED | WALKING) = STATE.load(SeqCst) {
        if began.elapsed() > if state == CLOSED { BEFORE_WALK } else { DURING_WALK } {
            let _ = STATE.compare_exchange(state, OPEN, SeqCst, SeqCst);
        }
        std::thread::sleep(PAUSE);
    }
}

/// No node runs while this lives, unless one has lost patience.
pub struct Closed(());

/// `None` if a node goes on running. Call without the GIL, which that node may need.
pub fn close() -> Option<Closed> {
    STATE.store(CLOSED, SeqCst);
    let closed = Closed(());
    for _ in 0..WALK_PATIENCE {
        if BUSY_THREADS.load(SeqCst) == 0 {
            return Some(closed);
        }
        std::thread::sleep(PAUSE);
    }
    None
}

impl Closed {
    /// Call with the GIL. False if backward has gone on without the walk.
    pub fn begin_walk(&self) -> bool {
        STATE.compare_exchange(CLOSED, WALKING, SeqCst, SeqCst).is_ok()
    }
}

pub fn is_open() -> bool {
    STATE.load(SeqCst) == OPEN
}

impl Drop for Closed {
    fn drop(&mut self) {
        STATE.store(OPEN, SeqCst);
    }
}

pub fn reset() {
    STATE.store(OPEN, SeqCst);
    BUSY_THREADS.store(usize::from(BUSY.get()), SeqCst);
}
