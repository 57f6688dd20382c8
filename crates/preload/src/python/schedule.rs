//! Decides when a walk runs, and keeps the main thread still while it does.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use vramtrace::allocator::record;
use vramtrace::ledger::capture::WalkReason;
use vramtrace::ledger::process;
use vramtrace::stack::thread;

use super::api::{self, Api, Method, Raw};
use super::budget::{self, Budget};
use super::object::Python;
use super::{collector, walk};
use crate::torch::{self, gate};

/// After this the main thread is taken to be blocked, and the walk begins without it.
const LATE: Duration = Duration::from_millis(200);
/// No thread of the program's waits longer for a walk, whatever has happened to it.
const PATIENCE: Duration = Duration::from_secs(100);

struct State {
    due: Option<(WalkReason, Instant)>,
    walking: bool,
    /// Walks begun and walks finished.
    begun: u64,
    finished: u64,
    has_thread: bool,
    /// Counted only once queued, so it is below zero if the call has run first.
    pending_calls: i32,
    /// The interpreter is shutting down, or the walk has failed.
    closed: bool,
    began: Instant,
    budget: Budget,
}

/// The standard library's lock and condition hold no global state, so a forked child can make new ones.
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

static SHARED: AtomicPtr<Shared> = AtomicPtr::new(null_mut());

fn shared() -> &'static Shared {
    if SHARED.load(Ordering::Acquire).is_null() {
        let state = State {
            due: None,
            walking: false,
            begun: 0,
            finished: 0,
            has_thread: false,
            pending_calls: 0,
            closed: false,
            began: Instant::now(),
            budget: Budget::default(),
        };
        let new = Box::into_raw(Box::new(Shared { state: Mutex::new(state), changed: Condvar::new() }));
        let _ = SHARED.compare_exchange(null_mut(), new, Ordering::AcqRel, Ordering::Acquire);
    }
    // SAFETY: it has been set, and is never freed.
    unsafe { &*SHARED.load(Ordering::Acquire) }
}

fn lock() -> MutexGuard<'static, State> {
    shared().state.lock().unwrap_or_else(PoisonError::into_inner)
}

fn wait(state: MutexGuard<'static, State>, limit: Duration) -> MutexGuard<'static, State> {
    shared().changed.wait_timeout(state, limit).unwrap_or_else(PoisonError::into_inner).0
}

pub fn forked() {
    SHARED.store(null_mut(), Ordering::Release);
    collector::forked();
}

/// Schedules a walk, and says whether one will come. Hooks call it: it neither waits nor takes the GIL.
pub fn request(reason: WalkReason) -> bool {
    let Some(api) = api::running() else { return false };
    // SAFETY: this may be called on any thread, without the GIL.
    let is_worker = !thread::is_main() && !unsafe { (api.PyGILState_GetThisThreadState)() }.is_null();
    // When a worker does the allocating, the main thread is most likely waiting for it.
    if !make_due(reason, if is_worker { Duration::ZERO } else { LATE }) {
        return false;
    }
    summon_main_thread(api);
    true
}

/// Makes sure that a pending call is queued. Python's queue is short, so we keep to about one.
fn summon_main_thread(api: &Api) {
    // SAFETY: this may be called on any thread, without the GIL, while the interpreter runs.
    if lock().pending_calls <= 0 && unsafe { (api.Py_AddPendingCall)(pending_call, null_mut()) } == 0 {
        lock().pending_calls += 1;
    }
}

/// Walks, and waits for the answer. Call without the GIL.
pub fn walk_now() {
    if request(WalkReason::Asked) {
        finish_walks();
    }
}

fn make_due(reason: WalkReason, delay: Duration) -> bool {
    let mut state = lock();
    if state.closed || !state.budget.allows(reason, state.began.elapsed()) {
        return false;
    }
    // A step's walk gives way to one that has more to say.
    let reason = state.due.map(|(due, _)| due).filter(|&due| due != WalkReason::Step).unwrap_or(reason);
    let start = Instant::now() + delay;
    state.due = Some((reason, state.due.map_or(start, |(_, earlier)| earlier.min(start))));
    shared().changed.notify_all();
    if !std::mem::replace(&mut state.has_thread, true) {
        drop(state);
        if !spawn() {
            close();
            record::warn("holders will not be named: a thread could not be started");
            return false;
        }
    }
    true
}

fn close() {
    let mut state = lock();
    (state.closed, state.due) = (true, None);
    shared().changed.notify_all();
}

/// Starts the walk that is due, if there is one, and waits for it. Call without the GIL.
fn finish_walks() {
    let _resting = gate::rest();
    let mut state = lock();
    let (began, awaited) = (Instant::now(), state.begun + u64::from(state.due.is_some()));
    if let Some((_, start)) = &mut state.due {
        *start = began;
        shared().changed.notify_all();
    }
    while state.finished < awaited && (state.walking || !state.closed) && began.elapsed() < PATIENCE {
        state = wait(state, PATIENCE.saturating_sub(began.elapsed()));
    }
}

/// Runs on the main thread, between two instructions.
extern "C-unwind" fn pending_call(_: *mut c_void) -> c_int {
    lock().pending_calls -= 1;
    // SAFETY: Python makes pending calls with the GIL held.
    if let Some(python) = unsafe { Python::held() } {
        python.without_gil(finish_walks);
        static NOTED: AtomicBool = AtomicBool::new(false);
        if walk::has_seen_torch() && !NOTED.swap(true, Ordering::Relaxed) {
            torch::note_thread_counts();
        }
    }
    0
}

pub static AT_EXIT: Method = Method::new(c"vramtrace_last_walk", at_exit);

unsafe extern "C-unwind" fn at_exit(_: Raw, _: Raw) -> Raw {
    // SAFETY: `atexit` calls this with the GIL held.
    let Some(python) = (unsafe { Python::held() }) else { return null_mut() };
    python.without_gil(|| {
        if record::is_recording() && make_due(WalkReason::Exit, Duration::ZERO) {
            finish_walks();
        }
        close();
        finish_walks();
    });
    vramtrace::stack::python_is_ending();
    python.none().map_or(null_mut(), |none| none.into_raw())
}

/// A bare thread, since Python may end it by unwinding, and `std::thread` would abort at that.
fn spawn() -> bool {
    type Start = extern "C" fn(*mut c_void) -> *mut c_void;
    // SAFETY: the two ABIs differ only in whether they may unwind, which the C library allows for.
    unsafe {
        let start = std::mem::transmute::<extern "C-unwind" fn(*mut c_void) -> *mut c_void, Start>(serve);
        let mut walker = 0;
        let create = || libc::pthread_create(&mut walker, std::ptr::null(), start, null_mut());
        thread::with_signals_blocked(create) == 0 && libc::pthread_detach(walker) == 0
    }
}

extern "C-unwind" fn serve(_: *mut c_void) -> *mut c_void {
    // SAFETY: the name is short, and ends in NUL.
    unsafe { libc::pthread_setname_np(libc::pthread_self(), process::WALK_THREAD.as_ptr()) };
    record::adopt_thread();
    let _ours = crate::host::unobserved();
    while let Some(reason) = next_walk() {
        let mut worked = false;
        let cost = budget::timed(|| worked = api::running().is_some_and(|api| walk_once(api, reason)));
        let mut state = lock();
        let age = state.began.elapsed();
        state.budget.charge(reason, cost, age);
        state.walking = false;
        state.finished += 1;
        state.closed |= !worked;
        shared().changed.notify_all();
    }
    null_mut()
}

fn next_walk() -> Option<WalkReason> {
    let mut state = lock();
    while !state.closed {
        let delay = state.due.map(|(_, start)| start.saturating_duration_since(Instant::now()));
        if delay == Some(Duration::ZERO) {
            state.walking = true;
            state.begun += 1;
            return state.due.take().map(|(reason, _)| reason);
        }
        state = wait(state, delay.unwrap_or(Duration::from_secs(1)));
        if state.due.is_none() {
            drop(state);
            if process::only_our_threads_remain() {
                close();
            }
            state = lock();
        }
    }
    None
}

fn walk_once(api: &Api, reason: WalkReason) -> bool {
    let gate = gate::close();
    // A child that a thread forked has no Python thread once that one returns, and 3.11 aborts if another comes.
    // SAFETY: both only read a pointer, and need no GIL.
    if unsafe {
        (api.PyInterpreterState_Main)()
            .as_mut()
            .is_none_or(|main| (api.PyInterpreterState_ThreadHead)(main).is_null())
    } {
        return true;
    }
    // SAFETY: the GIL is held between the two calls. Tracing is off there, so debuggers and coverage tools
    // that watch all threads do not see the walk.
    unsafe {
        let gil = (api.PyGILState_Ensure)();
        summon_main_thread(api);
        let thread = (api.PyGILState_GetThisThreadState)();
        api.PyThreadState_EnterTracing.inspect(|suspend| suspend(thread));
        let worked = Python::held().is_some_and(|python| {
            walk::run(python, reason, gate.as_ref().is_some_and(gate::Closed::begin_walk))
        });
        api.PyThreadState_LeaveTracing.inspect(|resume| resume(thread));
        (api.PyGILState_Release)(gil);
        worked
    }
}
