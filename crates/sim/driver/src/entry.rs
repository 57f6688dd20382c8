//! What every entry point does before its own work: count the call, check for `cuInit`, fail on request.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::Mutex;

use crate::abi::{Error, ILLEGAL_ADDRESS, NOT_INITIALIZED, NOT_PERMITTED, Result, require};
use crate::config::{Fault, config};
use crate::{context, gpu, thread};

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Ordinary,
    /// These calls are not counted when checks are off, so that threads share no cache line.
    Hot,
    BeforeInit,
}

pub struct Entry {
    pub symbol: &'static str,
    /// The first CUDA version with this ABI.
    pub since: i32,
    pub address: *const (),
    pub per_thread_address: *const (),
    pub calls: &'static AtomicU64,
}

// SAFETY: the pointers are addresses of functions.
unsafe impl Sync for Entry {}

/// `cuMemAlloc` for `cuMemAlloc_v2`: the name that `cuGetProcAddress` takes.
pub fn bare_name(symbol: &str) -> &str {
    symbol.split('_').next().unwrap_or(symbol)
}

static INITIALISED: AtomicBool = AtomicBool::new(false);
static FORKED: AtomicBool = AtomicBool::new(false);
/// Set while the driver is initialised, checks are off and no fault has been injected.
static QUIET: AtomicBool = AtomicBool::new(false);
static ANY_FAULT: AtomicBool = AtomicBool::new(false);
static FAULTS: Mutex<Vec<Fault>> = Mutex::new(Vec::new());

pub fn initialise() -> Result {
    // Contract 8.6.
    extern "C" fn in_forked_child() {
        FORKED.store(true, Relaxed);
        INITIALISED.store(false, Relaxed);
        QUIET.store(false, Relaxed);
    }
    static ONCE: std::sync::Once = std::sync::Once::new();
    require(!FORKED.load(Relaxed), NOT_INITIALIZED)?;
    ONCE.call_once(|| {
        // SAFETY: the handler only stores to atomics.
        unsafe { libc::pthread_atfork(None, None, Some(in_forked_child)) };
        if config().checks {
            gpu::start_tracking();
        }
        config().faults.iter().cloned().for_each(inject);
        INITIALISED.store(true, Release);
        QUIET.store(!config().checks && !ANY_FAULT.load(Relaxed), Release);
    });
    Ok(())
}

/// Replaces any earlier fault on the same entry point.
pub fn inject(fault: Fault) {
    let mut faults = FAULTS.lock();
    faults.retain(|earlier| earlier.name != fault.name);
    faults.push(fault);
    ANY_FAULT.store(true, Relaxed);
    QUIET.store(false, Relaxed);
}

#[inline(always)]
pub fn run(symbol: &str, kind: Kind, calls: &AtomicU64, body: impl FnOnce() -> Result) -> i32 {
    let quiet = kind == Kind::Hot && QUIET.load(Acquire);
    let admitted = if quiet { Ok(()) } else { admit(symbol, kind, calls) };
    match admitted.and_then(|()| body()) {
        Ok(()) => 0,
        Err(Error(code)) => code,
    }
}

fn admit(symbol: &str, kind: Kind, calls: &AtomicU64) -> Result {
    calls.fetch_add(1, Relaxed);
    if kind != Kind::BeforeInit {
        require(INITIALISED.load(Acquire), NOT_INITIALIZED)?;
        // Contract 1.13.
        if thread::with(|thread| thread.in_host_function.get()) {
            return Err(gpu::breach(format_args!("a host function called {symbol}"), NOT_PERMITTED));
        }
    }
    if ANY_FAULT.load(Relaxed) && !FORKED.load(Relaxed) { fail_on_request(bare_name(symbol)) } else { Ok(()) }
}

fn fail_on_request(name: &str) -> Result {
    let mut faults = FAULTS.lock();
    let Some(fault) = faults.iter_mut().find(|fault| fault.name == name && fault.count > 0) else {
        return Ok(());
    };
    if fault.skip > 0 {
        fault.skip -= 1;
        return Ok(());
    }
    fault.count -= 1;
    // Contract 2.11.
    if let (ILLEGAL_ADDRESS, Ok(context)) = (fault.error, context::current()) {
        context.poison(fault.error);
    }
    Err(fault.error)
}

/// Exports entry points, and lists them in the module's `ENTRIES`.
///
/// `fn name / name_ptsz @ first_version (arguments) { a Result }`, optionally under a `#[Kind]`.
macro_rules! entry_points {
    ($($(#[$kind:ident])? fn $name:ident $(/ $per_thread:ident)? @ $since:literal $arguments:tt $body:block)*) => {
        $(
            mod $name {
                pub static CALLS: std::sync::atomic::AtomicU64 = std::sync::atomic::AtomicU64::new(0);
            }
            entry_points!(@export $name [$($kind)? Ordinary] $arguments $body);
            entry_points!(@per_thread $name [$($per_thread)?] $arguments);
        )*
        pub static ENTRIES: &[$crate::entry::Entry] = &[$($crate::entry::Entry {
            symbol: stringify!($name),
            since: $since,
            address: $name as *const (),
            per_thread_address: [$($per_thread as *const (),)? $name as *const ()][0],
            calls: &$name::CALLS,
        }),*];
    };
    (@export $name:ident [$kind:ident $($default:ident)?] ($($argument:ident: $type:ty),* $(,)?) $body:block) => {
        #[unsafe(no_mangle)]
        extern "C" fn $name($($argument: $type),*) -> i32 {
            $crate::entry::run(stringify!($name), $crate::entry::Kind::$kind, &$name::CALLS, || $body)
        }
    };
    (@per_thread $name:ident [] $arguments:tt) => {};
    (@per_thread $name:ident [$per_thread:ident] ($($argument:ident: $type:ty),* $(,)?)) => {
        #[unsafe(no_mangle)]
        extern "C" fn $per_thread($($argument: $type),*) -> i32 {
            $crate::thread::with_per_thread_default(|| $name($($argument),*))
        }
    };
}
