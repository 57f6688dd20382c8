//! Loads the driver. Each of our calls goes through any interposer, a preloaded library that wraps the
//! driver.

use std::cell::Cell;
use std::ffi::{CStr, c_int, c_void};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use once_cell::race::OnceBox;

use super::interposers::{self, DLSYM};
use super::objects::Object;
use super::table::{Entry, SYMBOLS};
use super::{Status, loader};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("no NVIDIA driver could be loaded ({0}); `vramtrace sim -- PROGRAM` runs on a simulated GPU")]
pub struct NoDriver(String);

/// An entry point that this driver lacks answers `NOT_SUPPORTED`.
pub struct Driver {
    library: usize,
    /// For each [`Entry`]: the driver's function, or 0 if the call must take the slow path.
    direct: [AtomicUsize; SYMBOLS.len()],
    /// For each [`Entry`]: the driver's function in `own`, and the interposer's in `interposed`. 0 means
    /// none.
    own: [usize; SYMBOLS.len()],
    interposed: [AtomicUsize; SYMBOLS.len()],
    has_interposer: AtomicBool,
    shares_allocations: AtomicBool,
}

/// The calls that our caches would hide from an interposer.
const CACHED_CALLS: [Entry; 6] = [
    Entry::cuMemAlloc_v2,
    Entry::cuMemFree_v2,
    Entry::cuMemAllocAsync,
    Entry::cuMemAllocAsync_ptsz,
    Entry::cuMemFreeAsync,
    Entry::cuMemFreeAsync_ptsz,
];

// Not a `OnceLock`: a child forked while another thread held one would wait for ever.
static DRIVER: OnceBox<Driver> = OnceBox::new();

thread_local! {
    /// The innermost call that this thread has passed to an interposer.
    static IN_INTERPOSER: Cell<Option<Entry>> = const { Cell::new(None) };
}

impl Driver {
    /// Loads the driver if need be. It stays loaded for good.
    #[inline]
    pub fn get() -> Result<&'static Self, NoDriver> {
        DRIVER.get().map_or_else(|| Self::open(0), Ok)
    }

    /// The driver, if the program or we have already loaded it.
    pub fn if_loaded() -> Option<&'static Self> {
        DRIVER.get().or_else(|| Self::open(libc::RTLD_NOLOAD).ok())
    }

    #[cold]
    fn open(flags: c_int) -> Result<&'static Self, NoDriver> {
        // SAFETY: the name is terminated, and the driver is made to be loaded at run time.
        let library = unsafe { libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_LAZY | flags) };
        if library.is_null() {
            return Err(NoDriver(loader::take_error()));
        }
        let driver = DRIVER.get_or_init(|| Box::new(Self::bind(library)));
        // Another library's `dlsym` may call back into us, so we use it only after `DRIVER` has been set.
        if DLSYM.is_interposed() {
            for symbol in SYMBOLS {
                // SAFETY: the handle is from `dlopen`.
                if let Some(function) = unsafe { loader::next_symbol(library, symbol) } {
                    driver.route_through(symbol, function);
                }
            }
        }
        Ok(driver)
    }

    fn bind(library: *mut c_void) -> Self {
        // SAFETY: the handle is from `dlopen`.
        let own = SYMBOLS.map(|symbol| unsafe { loader::symbol(library, symbol) }.unwrap_or(0));
        // A library that is loaded ahead of us may pass a free, or a context's destruction, straight to the
        // driver.
        let is_preceded = interposers::ahead().any(Self::is_interposed_by);
        let driver = Self {
            library: library as usize,
            direct: own.map(AtomicUsize::new),
            own,
            interposed: [const { AtomicUsize::new(0) }; SYMBOLS.len()],
            has_interposer: AtomicBool::new(false),
            shares_allocations: AtomicBool::new(is_preceded),
        };
        let behind: Vec<_> = interposers::behind().collect();
        for symbol in SYMBOLS {
            if let Some(function) = behind.iter().find_map(|object| object.function(symbol)) {
                driver.route_through(symbol, function);
            }
        }
        driver
    }

    /// Whether `object` defines any of the driver's functions, or the `dlsym` that programs find them with.
    pub fn is_interposed_by(object: Object) -> bool {
        SYMBOLS.iter().chain([&c"dlsym"]).any(|symbol| object.function(symbol).is_some())
    }

    /// Routes later calls of `symbol` to `function`, if that belongs to an interposer and none was found
    /// before. Returns whether the route changed.
    pub fn route_through(&self, symbol: &CStr, function: usize) -> bool {
        let Some(index) = SYMBOLS.iter().position(|known| *known == symbol) else { return false };
        // An interposer that takes the address of its own export gets our hook, because the loader finds ours
        // first.
        if function == self.own[index]
            || Object::containing(function).is_some_and(interposers::is_ours)
            || self.interposed[index].compare_exchange(0, function, SeqCst, SeqCst).is_err()
        {
            return false;
        }
        self.has_interposer.store(true, SeqCst);
        self.direct[index].store(0, SeqCst);
        self.shares_allocations.fetch_or(CACHED_CALLS.iter().any(|&call| call as usize == index), SeqCst);
        true
    }

    /// Whether another library must see each allocation and free, as one that keeps a quota must.
    #[inline]
    pub fn shares_allocations(&self) -> bool {
        self.shares_allocations.load(SeqCst)
    }

    /// Whether this thread is inside an interposer that we called. We may be holding our locks.
    #[inline(always)]
    pub fn is_calling_back(&self) -> bool {
        self.has_interposer.load(Relaxed) && in_interposer().is_some()
    }

    /// Gives `call` the address of the function to call.
    #[inline(always)]
    pub(super) fn dispatch(&self, entry: Entry, call: impl Fn(usize) -> Status) -> Status {
        match self.direct[entry as usize].load(Relaxed) {
            0 => self.dispatch_slowly(entry, call),
            function => call(function),
        }
    }

    #[cold]
    #[inline(never)]
    fn dispatch_slowly(&self, entry: Entry, call: impl Fn(usize) -> Status) -> Status {
        let interposer = self.interposed[entry as usize].load(SeqCst);
        // If the interposer calls the same function again, it has mistaken our hook for the driver's, so call
        // the driver.
        if interposer == 0 || in_interposer() == Some(entry) {
            return self.own(entry).map_or(Status::NOT_SUPPORTED, call);
        }
        let outer = IN_INTERPOSER.replace(Some(entry));
        let status = call(interposer);
        IN_INTERPOSER.set(outer);
        status
    }

    fn own(&self, entry: Entry) -> Option<usize> {
        Some(self.own[entry as usize]).filter(|&function| function != 0)
    }

    /// Where the driver itself defines `name`.
    pub fn address_of(&self, name: &CStr) -> Option<usize> {
        // SAFETY: the handle is from `dlopen` and is never closed.
        unsafe { loader::symbol(self.library as *mut c_void, name) }
    }

    /// What the driver's own `cuGetProcAddress` answers.
    pub fn own_answer(&self, name: &CStr, version: c_int, flags: u64) -> Option<usize> {
        type GetProcAddress = unsafe extern "C" fn(*const std::ffi::c_char, *mut usize, c_int, u64) -> Status;
        let (ask, mut function) = (self.own(Entry::cuGetProcAddress)?, 0);
        // SAFETY: that is its signature, the name is terminated, and the answer goes to a local.
        unsafe {
            std::mem::transmute::<usize, GetProcAddress>(ask)(name.as_ptr(), &mut function, version, flags)
        };
        (function != 0).then_some(function)
    }

    pub fn is_simulated(&self) -> bool {
        self.address_of(c"vramtraceSimVersion").is_some()
    }
}

/// This is not inlined, so that a hook looks up thread-local storage only when there is an interposer.
#[inline(never)]
fn in_interposer() -> Option<Entry> {
    IN_INTERPOSER.get()
}
