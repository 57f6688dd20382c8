//! Each thread's state.

use std::cell::{Cell, UnsafeCell};

use crate::interface::{Mode, Sampler};

/// It begins as zeros.
#[repr(C)]
pub struct Thread {
    pub mode: Cell<Mode>,
    /// Only a hook that found the mode `Observed` uses it, so there is one user at a time.
    pub sampler: UnsafeCell<Sampler>,
}

// Rust's `thread_local!` in a shared library may go through `__tls_get_addr`, which may call malloc.
std::arch::global_asm!(
    ".pushsection .tbss, \"awT\", @nobits",
    ".balign 8",
    ".globl vramtrace_host_thread",
    ".hidden vramtrace_host_thread",
    "vramtrace_host_thread: .zero {size}",
    ".popsection",
    size = const size_of::<Thread>(),
);

/// The reference cannot leave the thread, as `Thread` is not `Sync`.
#[inline(always)]
pub fn current() -> &'static Thread {
    // SAFETY: zeros are a valid `Thread`, and the storage lasts as long as the thread.
    unsafe { &*crate::arch::thread().cast() }
}

pub extern "C" fn set_mode(mode: Mode) -> Mode {
    current().mode.replace(mode)
}

/// Restores the mode afterwards, also when a C++ exception passes through.
#[inline(always)]
pub fn in_mode<T>(mode: Mode, run: impl FnOnce() -> T) -> T {
    struct Restore(Mode);
    impl Drop for Restore {
        fn drop(&mut self) {
            current().mode.set(self.0);
        }
    }
    let _restore = Restore(current().mode.replace(mode));
    run()
}
