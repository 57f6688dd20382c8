//! Anonymous mappings. They are few, so all are recorded.

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::interface::{Mode, Recorder, Span};
use crate::{next, observe, thread};

type Address = *mut c_void;

next::declare! {
    MMAP: c"mmap", unsafe extern "C" fn(Address, usize, c_int, c_int, c_int, libc::off_t) -> Address;
    MUNMAP: c"munmap", unsafe extern "C" fn(Address, usize) -> c_int;
    MREMAP: c"mremap", unsafe extern "C" fn(Address, usize, usize, c_int, ...) -> Address;
}

export_with_caller!("mmap", 6, mmap);
export_with_caller!("mmap64", 6, mmap);
export_with_caller!("munmap", 2, munmap);
export_with_caller!("mremap", 5, mremap);

/// The address range of malloc's code. It covers everything until the shim sets it.
static MALLOC_CODE: [AtomicUsize; 2] = [AtomicUsize::new(0), AtomicUsize::new(usize::MAX)];

pub extern "C" fn set_malloc_code(code: Span) {
    MALLOC_CODE[0].store(code.start, Relaxed);
    MALLOC_CODE[1].store(code.size, Relaxed);
}

/// Returns `None` for malloc's own mappings. It makes them under its locks, and its blocks are recorded one by
/// one anyway.
fn recorder_for(caller: usize) -> Option<&'static Recorder> {
    let malloc_code = Span { start: MALLOC_CODE[0].load(Relaxed), size: MALLOC_CODE[1].load(Relaxed) };
    observe::recorder().filter(|recorder| {
        observe::may_call_recorder() && !observe::is_ours(recorder, caller) && !malloc_code.holds(caller)
    })
}

fn is_observed() -> bool {
    thread::current().mode.get() == Mode::Observed
}

unsafe extern "C" fn mmap(
    hint: Address,
    size: usize,
    protection: c_int,
    flags: c_int,
    file: c_int,
    offset: libc::off_t,
    caller: usize,
) -> Address {
    // SAFETY: the program's own call, passed on.
    let address = unsafe {
        match MMAP.get() {
            Some(real) => real(hint, size, protection, flags, file, offset),
            None => libc::syscall(libc::SYS_mmap, hint, size, protection, flags, file, offset) as Address,
        }
    };
    if let Some(recorder) = recorder_for(caller).filter(|_| address != libc::MAP_FAILED) {
        if flags & libc::MAP_FIXED != 0 {
            observe::inside(|| (recorder.unmapped)(address as usize, size));
        }
        // The others are files, or reserve address space rather than memory.
        let is_memory = flags & (libc::MAP_ANONYMOUS | libc::MAP_NORESERVE) == libc::MAP_ANONYMOUS;
        if is_memory && protection & libc::PROT_WRITE != 0 && is_observed() {
            observe::inside(|| (recorder.mapped)(address as usize, size));
        }
    }
    address
}

unsafe extern "C" fn munmap(address: Address, size: usize, caller: usize) -> c_int {
    if let Some(recorder) = recorder_for(caller) {
        observe::inside(|| (recorder.unmapped)(address as usize, size));
    }
    // SAFETY: the program's own call, passed on.
    unsafe {
        match MUNMAP.get() {
            Some(real) => real(address, size),
            None => libc::syscall(libc::SYS_munmap, address, size) as c_int,
        }
    }
}

unsafe extern "C" fn mremap(
    old: Address,
    old_size: usize,
    size: usize,
    flags: c_int,
    target: Address,
    caller: usize,
) -> Address {
    let recorder = recorder_for(caller)
        .filter(|recorder| observe::inside(|| (recorder.unmapped)(old as usize, old_size)));
    // SAFETY: the program's own call, passed on. `target` is read only if the flags ask for it.
    let address = unsafe {
        match MREMAP.get() {
            Some(real) => real(old, old_size, size, flags, target),
            None => libc::syscall(libc::SYS_mremap, old, old_size, size, flags, target) as Address,
        }
    };
    if let Some(recorder) = recorder {
        let (start, size) = if address == libc::MAP_FAILED { (old, old_size) } else { (address, size) };
        observe::inside(|| (recorder.mapped)(start as usize, size));
    }
    address
}
