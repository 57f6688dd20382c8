//! What malloc and the kernel say of this process's memory.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use libc::RTLD_DEFAULT;
use vramtrace::internal::loader::{function, symbol};
use vramtrace::internal::record;
use vramtrace_capture::Gauge;

use super::interface::Hooks;

type Mallctl = unsafe extern "C" fn(*const c_char, *mut c_void, *mut usize, *mut c_void, usize) -> c_int;
type NumericProperty = unsafe extern "C" fn(*const c_char, *mut usize) -> c_int;

enum Malloc {
    Glibc(unsafe extern "C" fn() -> libc::mallinfo2),
    Jemalloc(Mallctl),
    Tcmalloc(NumericProperty),
}

static HEAP: OnceLock<(Option<Malloc>, &Hooks)> = OnceLock::new();
static IS_FORKED: AtomicBool = AtomicBool::new(false);

pub fn start(hooks: &'static Hooks) {
    // SAFETY: each symbol has the type that its allocator's header gives it.
    let malloc = unsafe {
        let is_glibc = symbol(RTLD_DEFAULT, c"__libc_malloc") == Some((hooks.real_malloc)());
        (function(RTLD_DEFAULT, c"mallctl").map(Malloc::Jemalloc))
            .or_else(|| function(RTLD_DEFAULT, c"MallocExtension_GetNumericProperty").map(Malloc::Tcmalloc))
            .or_else(|| function(RTLD_DEFAULT, c"mallinfo2").filter(|_| is_glibc).map(Malloc::Glibc))
    };
    let _ = HEAP.set((malloc, hooks));
    record::on_gauges(read);
}

pub fn forked() {
    IS_FORKED.store(true, Relaxed);
}

fn read(gauges: &mut Vec<(Gauge, u64)>) {
    let Some((malloc, hooks)) = HEAP.get() else { return };
    let ours = (hooks.our_heap_bytes)();
    gauges.push((Gauge::HeapOurs, (ours + crate::pages::mapped_bytes()) as u64));
    if let Some((in_use, kept)) = malloc.as_ref().and_then(Malloc::in_use_and_kept) {
        gauges
            .extend([(Gauge::HeapInUse, in_use.saturating_sub(ours) as u64), (Gauge::HeapKept, kept as u64)]);
    }
    if IS_FORKED.load(Relaxed) {
        gauges.extend(private_bytes().map(|bytes| (Gauge::ResidentPrivate, bytes)));
    }
}

impl Malloc {
    fn in_use_and_kept(&self) -> Option<(usize, usize)> {
        use std::ptr::null_mut;
        // SAFETY: each call is made as its allocator documents it, and writes one `size_t` at most.
        unsafe {
            match *self {
                Self::Glibc(mallinfo2) => {
                    let heap = mallinfo2();
                    Some((heap.uordblks + heap.hblkhd, heap.fordblks))
                }
                Self::Jemalloc(mallctl) => {
                    let mut epoch = 1u64;
                    mallctl(
                        c"epoch".as_ptr(),
                        null_mut(),
                        null_mut(),
                        (&raw mut epoch).cast(),
                        size_of::<u64>(),
                    );
                    let read = |name: &CStr| {
                        let (mut value, mut size) = (0usize, size_of::<usize>());
                        (mallctl(name.as_ptr(), (&raw mut value).cast(), &mut size, null_mut(), 0) == 0)
                            .then_some(value)
                    };
                    let in_use = read(c"stats.allocated")?;
                    Some((in_use, read(c"stats.resident")?.saturating_sub(in_use)))
                }
                Self::Tcmalloc(property) => {
                    let read = |name: &CStr| {
                        let mut value = 0;
                        (property(name.as_ptr(), &mut value) != 0).then_some(value)
                    };
                    let in_use = read(c"generic.current_allocated_bytes")?;
                    let mapped = read(c"generic.heap_size")?
                        .saturating_sub(read(c"tcmalloc.pageheap_unmapped_bytes")?);
                    Some((in_use, mapped.saturating_sub(in_use)))
                }
            }
        }
    }
}

/// A worker's resident size is mostly pages that it shares with its parent.
fn private_bytes() -> Option<u64> {
    let sums = std::fs::read_to_string("/proc/self/smaps_rollup").ok()?;
    let kibibytes = |line: &str| line.split_whitespace().nth(1)?.parse::<u64>().ok();
    Some(sums.lines().filter(|line| line.starts_with("Private_")).filter_map(kibibytes).sum::<u64>() << 10)
}
