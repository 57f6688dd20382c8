//! Walks of a Rust or C++ program. The thread that is allocating waits while one of ours takes the picture.
//!
//! On the program's own thread a walk would need its stack, and would leave copies of every block's address there
//! and in its heap, for the next scan to find.

use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rustc_hash::{FxHashMap, FxHashSet};
use vramtrace_capture::{Block, Kind, OriginId, Walk, WalkReason};
use vramtrace_native::budget::{self, Budget};
use vramtrace_native::{Registers, Room, Walker};

use super::recording::{self, Recording};
use super::{framework, observers, thread};
use crate::ledger::{lock, process};
use crate::stack::thread::with_signals_blocked;
use crate::stack::{PythonActivity, python_activity};

/// The program stops waiting for a walk that has used this much processor time, or none for `STALL`. So a busy machine
/// gives the same answers as an idle one, and a walk that is stuck on a lock is left behind.
const PATIENCE: Duration = Duration::from_secs(2);
const STALL: Duration = Duration::from_millis(500);
/// How long a reader's question waits for the program to allocate.
const ASKED_PATIENCE: Duration = Duration::from_millis(100);
const TICK: Duration = Duration::from_secs(1);
const STACK_SIZE: usize = 8 << 20;

/// Why the next allocation of device memory should bring a walk, as bits.
static DUE: AtomicU8 = AtomicU8::new(0);
const STEP: u8 = 1;
const ASKED: u8 = 2;

pub(super) struct NativeWalks {
    state: Mutex<State>,
    changed: Condvar,
    began: Instant,
}

#[derive(Default)]
struct State {
    stage: Stage,
    /// The processor time that our thread had used when the latest walk began.
    began_at: Duration,
    is_abandoned: bool,
    request: Option<Request>,
    /// Our thread's processor clock, once it has been started.
    clock: Option<libc::clockid_t>,
    budget: Budget,
    /// The event of the last picture.
    pictured_at: u64,
    /// Our thread has ended, so no more walks are begun.
    has_failed: bool,
}

struct Request {
    reason: WalkReason,
    registers: Registers,
    piling: Vec<OriginId>,
    room: Room,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Stage {
    #[default]
    Idle,
    Picture,
    Search,
}

type Locked<'a> = MutexGuard<'a, State>;

impl State {
    fn processor_time(&self) -> Duration {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        if let Some(clock) = self.clock {
            // SAFETY: `time` is a valid place for the answer, and the clock of a thread that has ended gives an error.
            unsafe { libc::clock_gettime(clock, &mut time) };
        }
        Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
    }
}

impl NativeWalks {
    pub fn new() -> Self {
        Self { state: Mutex::default(), changed: Condvar::new(), began: Instant::now() }
    }

    fn wait_while<'a>(&self, mut state: Locked<'a>, holds: fn(Stage) -> bool) -> Locked<'a> {
        while holds(state.stage) && !state.is_abandoned {
            let before = state.processor_time();
            let waited = self.changed.wait_timeout_while(state, STALL, |state| holds(state.stage));
            let wait;
            (state, wait) = waited.unwrap_or_else(PoisonError::into_inner);
            let now = state.processor_time();
            state.is_abandoned |= wait.timed_out() && (now == before || now > state.began_at + PATIENCE);
        }
        state
    }

    /// Waits until the latest walk is in the ledger.
    pub fn settle(&self) {
        drop(self.wait_while(lock(&self.state), |stage| stage != Stage::Idle));
    }

    fn enter_stage(&self, stage: Stage) -> Locked<'_> {
        let mut state = lock(&self.state);
        state.stage = stage;
        self.changed.notify_all();
        state
    }
}

fn is_native() -> bool {
    python_activity() == PythonActivity::Absent
}

/// The cue may come inside malloc, where no thread may be started, so the walk waits for a device's allocation.
pub(super) fn make_due() {
    if is_native() {
        DUE.fetch_or(STEP, Relaxed);
    }
}

/// Has a walk made for a reader, if the program allocates soon.
pub(super) fn ask(recording: &Recording) {
    if is_native() {
        DUE.fetch_or(ASKED, Relaxed);
        std::thread::sleep(ASKED_PATIENCE);
        DUE.fetch_and(!ASKED, Relaxed);
        recording.native_walks.settle();
    }
}

/// Call on a thread that is about to allocate memory of this kind, holding no lock.
#[inline(always)]
pub(super) fn walk_if_due(kind: Kind) {
    if DUE.load(Relaxed) != 0 && is_sought(kind) {
        match DUE.swap(0, Relaxed) {
            0 => {}
            STEP => walk(WalkReason::Step),
            _ => walk(WalkReason::Asked),
        }
    }
}

fn is_sought(kind: Kind) -> bool {
    // A Rust framework's tensors are known by handles, and no variable has their addresses.
    let has_address = kind != Kind::Tensor || !framework::is_set();
    has_address && kind.is_live_on_device() || matches!(kind, Kind::Managed | Kind::Pinned)
}

fn is_sought_origin(recording: &Recording, origin: OriginId) -> bool {
    is_sought(recording.ledger.catalog().lock().origin_of(origin).space.kind)
}

/// Call on a thread of the program's.
#[cold]
#[inline(never)]
pub(super) fn walk(reason: WalkReason) {
    let Some(recording) = recording::current().filter(|_| is_native()) else { return };
    let (walks, Some(registers)) = (&recording.native_walks, Registers::here()) else { return };
    let since = lock(&walks.state).pictured_at;
    let mut piling = recording.ledger.piling_since(since);
    piling.retain(|&origin| is_sought_origin(recording, origin));
    // A program in which nothing piles up is left alone.
    if reason == WalkReason::Step && piling.is_empty() {
        return;
    }
    let Some(room) = Room::now() else {
        return recording::warn(
            "the process is near its limit of host memory, so holders were not looked for",
        );
    };
    let state = lock(&walks.state);
    // Another thread's picture shows the same moment.
    if state.has_failed
        || state.stage == Stage::Picture
        || !state.budget.allows(reason, walks.began.elapsed())
    {
        return;
    }
    let mut state = walks.wait_while(state, |stage| stage == Stage::Search);
    state.clock = state.clock.or_else(|| spawn(recording));
    if state.stage == Stage::Idle && state.clock.is_some() && !state.has_failed {
        (state.stage, state.request) = (Stage::Picture, Some(Request { reason, registers, piling, room }));
        (state.began_at, state.is_abandoned) = (state.processor_time(), false);
        walks.changed.notify_all();
        drop(walks.wait_while(state, |stage| stage == Stage::Picture));
    }
}

/// A bare thread, since one of `std`'s takes the loader's lock, which the waiting thread may hold.
/// Returns its processor clock. Call it holding the state's lock, so that the thread cannot end meanwhile.
fn spawn(recording: &'static Recording) -> Option<libc::clockid_t> {
    extern "C" fn start(recording: *mut c_void) -> *mut c_void {
        // SAFETY: the name is short and ends in NUL, and the argument is a recording, which is never freed.
        let recording = unsafe {
            libc::pthread_setname_np(libc::pthread_self(), process::WALK_THREAD.as_ptr());
            &*recording.cast::<Recording>()
        };
        thread::adopt_thread();
        // A fault here costs only the holders.
        let _ = catch_unwind(AssertUnwindSafe(|| serve(recording)));
        recording.native_walks.enter_stage(Stage::Idle).has_failed = true;
        std::ptr::null_mut()
    }
    let argument = std::ptr::from_ref(recording).cast_mut().cast();
    // SAFETY: the attributes are initialised before they are used, and `start` expects this argument.
    unsafe {
        let (mut attributes, mut walker) = (std::mem::zeroed(), 0);
        libc::pthread_attr_init(&mut attributes);
        libc::pthread_attr_setdetachstate(&mut attributes, libc::PTHREAD_CREATE_DETACHED);
        libc::pthread_attr_setstacksize(&mut attributes, STACK_SIZE);
        let status = with_signals_blocked(|| libc::pthread_create(&mut walker, &attributes, start, argument));
        libc::pthread_attr_destroy(&mut attributes);
        let mut clock = 0;
        (status == 0 && libc::pthread_getcpuclockid(walker, &mut clock) == 0).then_some(clock)
    }
}

/// The thread stays between walks, so that malloc keeps its arena apart from the program's.
fn serve(recording: &Recording) {
    let (walks, mut walker) = (&recording.native_walks, Walker::default());
    while recording::is_recording() && !process::only_our_threads_remain() {
        let waited = walks.changed.wait_timeout_while(lock(&walks.state), TICK, |it| it.request.is_none());
        let Some(request) = waited.unwrap_or_else(PoisonError::into_inner).0.request.take() else { continue };
        let cost = budget::timed(|| picture_and_search(recording, &mut walker, &request));
        walks.enter_stage(Stage::Idle).budget.charge(request.reason, cost, walks.began.elapsed());
    }
}

fn picture_and_search(recording: &Recording, walker: &mut Walker, request: &Request) {
    let (ledger, reason) = (&recording.ledger, request.reason);
    let (event, blocks) = (ledger.now(), blocks_to_find(recording));
    let mut taken = (!blocks.is_empty())
        .then(|| walker.take_picture(&request.registers, blocks, &request.piling, request.room))
        .flatten();
    if let Some(taken) = &mut taken {
        // Other threads may have freed some meanwhile.
        let live: FxHashSet<_> = ledger.live_blocks().iter().map(|it| (it.address, it.birth)).collect();
        taken.retain(|block| live.contains(&(block.address, block.birth)));
    }
    let mut state = recording.native_walks.enter_stage(Stage::Search);
    // If the thread gave up waiting, the picture is of a stack that was changing.
    let Some(taken) = taken.filter(|_| !state.is_abandoned) else { return };
    state.pictured_at = event;
    drop(state);
    let (partial, holdings) = (taken.partial.map(str::to_owned), walker.search(taken));
    ledger.add_walk(Walk { event, reason, partial, holdings, is_native: true, ..Walk::default() });
    observers::count_walk();
}

/// Oldest first.
fn blocks_to_find(recording: &Recording) -> Vec<Block> {
    let (mut blocks, mut known) = (recording.ledger.live_blocks(), FxHashMap::default());
    blocks.retain(|it| *known.entry(it.origin).or_insert_with(|| is_sought_origin(recording, it.origin)));
    blocks.sort_unstable_by_key(|block| (block.birth, block.address));
    blocks
}
