//! The table of hooks, for programs that look functions up with `dlsym` or `cuGetProcAddress`.

use std::ffi::{CStr, c_char, c_int, c_uint};

use crate::allocator::engine::Engine;
use crate::cuda::{Driver, Status, terminated};

/// The newest CUDA whose headers the list of names was checked against.
const NEWEST_KNOWN: c_int = 13050;
const PER_THREAD_DEFAULT_STREAM: u64 = 2;

#[derive(Clone, Copy, PartialEq, Eq)]
enum DefaultStream {
    Any,
    Legacy,
    PerThread,
}

struct Hook {
    symbol: &'static CStr,
    name: &'static str,
    since: c_int,
    stream: DefaultStream,
    function: *const (),
}

macro_rules! table {
    ($($symbol:ident = $name:literal since $version:literal $stream:ident;)*) => {
        const HOOKS: &[Hook] = &[$(Hook {
            symbol: terminated(concat!(stringify!($symbol), "\0")),
            name: $name,
            since: $version,
            stream: DefaultStream::$stream,
            function: super::$symbol as *const (),
        }),*];
        // `by_request` would never return a hook that is newer than `NEWEST_KNOWN`.
        const _: () = assert!($($version <= NEWEST_KNOWN)&&*);
    };
}

crate::__hooked_names!(table);

hooks! {
    fn cuGetProcAddress(name: *const c_char, out: *mut usize, version: c_int, flags: u64) |engine, forward| {
        forward().result().map(|()| substitute(engine, name, out, version, flags)).into()
    }

    fn cuGetProcAddress_v2(
        name: *const c_char, out: *mut usize, version: c_int, flags: u64, found: *mut c_uint
    ) |engine, forward| {
        forward().result().map(|()| substitute(engine, name, out, version, flags)).into()
    }
}

/// Puts our hook in place of the function that a successful `cuGetProcAddress` wrote to `out`.
unsafe fn substitute(engine: &Engine, name: *const c_char, out: *mut usize, version: c_int, flags: u64) {
    // SAFETY: the driver has just read the name and written `out`.
    let (name, real) = unsafe { (CStr::from_ptr(name), &mut *out) };
    if *real != 0 {
        *real = by_request(engine.driver(), name, version, flags, *real).unwrap_or(*real);
    }
}

/// The hook for an exported symbol.
pub fn by_symbol(symbol: &CStr) -> Option<usize> {
    if !symbol.to_bytes().starts_with(b"cu") {
        return None;
    }
    HOOKS.iter().find(|hook| hook.symbol == symbol).map(|hook| hook.function as usize)
}

/// The hook to give in place of `next`, which is what the next `cuGetProcAddress` answers to these arguments.
fn by_request(driver: &Driver, name: &CStr, version: c_int, flags: u64, next: usize) -> Option<usize> {
    // An older driver may answer a request for a newer CUDA, with the newest ABI that it has.
    let hook = newest_abi(name, version, flags, |hook| driver.address_of(hook.symbol).is_some())?;
    let own = driver.own_answer(name, version, flags);
    // A later CUDA may have changed this name's ABI. It has not if the driver gives the same function for both
    // versions.
    if version > NEWEST_KNOWN && driver.own_answer(name, NEWEST_KNOWN, flags) != own {
        return None;
    }
    if own.is_some_and(|own| own != next) {
        chain(driver, hook.symbol, next);
    }
    Some(hook.function as usize)
}

/// Makes the hook for `symbol` call `next`, the function that the program would have been given.
pub fn chain(driver: &Driver, symbol: &CStr, next: usize) {
    if driver.route_through(symbol, next) {
        Engine::invalidate_stream_caches();
    }
}

fn newest_abi(
    name: &CStr,
    version: c_int,
    flags: u64,
    exists: impl Fn(&Hook) -> bool,
) -> Option<&'static Hook> {
    let wants_per_thread = flags & PER_THREAD_DEFAULT_STREAM != 0;
    let offered =
        HOOKS.iter().filter(|hook| hook.name.as_bytes() == name.to_bytes() && hook.since <= version);
    offered
        .filter(|hook| wants_per_thread || hook.stream != DefaultStream::PerThread)
        .filter(|hook| exists(hook))
        .max_by_key(|hook| (hook.since, hook.stream == DefaultStream::PerThread))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_gets_the_abi_of_its_version() {
        for (name, version, flags, symbol) in [
            (c"cuGetProcAddress", 11030, 0, Some("cuGetProcAddress")),
            (c"cuGetProcAddress", 12000, 0, Some("cuGetProcAddress_v2")),
            (c"cuMemAlloc", 2000, 0, None),
            (c"cuMemAlloc", 13000, 2, Some("cuMemAlloc_v2")),
            (c"cuMemAlloc_v2", 13000, 0, None),
            (c"cuDevicePrimaryCtxRelease", 7000, 0, Some("cuDevicePrimaryCtxRelease")),
            (c"cuCtxSynchronize", 12090, 0, Some("cuCtxSynchronize")),
            (c"cuCtxSynchronize", 13000, 0, Some("cuCtxSynchronize_v2")),
            (c"cuMemAllocAsync", 11020, 1, Some("cuMemAllocAsync")),
            (c"cuMemAllocAsync", 11020, 2, Some("cuMemAllocAsync_ptsz")),
            (c"cuStreamBeginCapture", 10000, 2, Some("cuStreamBeginCapture_ptsz")),
            (c"cuStreamBeginCapture", 10010, 0, Some("cuStreamBeginCapture_v2")),
            (c"cuStreamSynchronize", 2000, 2, Some("cuStreamSynchronize")),
            (c"cuStreamSynchronize", 7000, 2, Some("cuStreamSynchronize_ptsz")),
        ] {
            let found = newest_abi(name, version, flags, |_| true).map(|hook| hook.symbol.to_str().unwrap());
            assert_eq!(found, symbol, "{name:?} {version} {flags}");
        }
    }
}
