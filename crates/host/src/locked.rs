//! C library functions that may allocate while holding a lock that the recorder needs.

use std::ffi::c_int;

use libc::{pid_t, pthread_attr_t, pthread_t};

use crate::interface::Mode;
use crate::{next, thread};

next::declare! {
    FORK: c"fork", unsafe extern "C" fn() -> pid_t;
    GET_ATTRIBUTES: c"pthread_getattr_np", unsafe extern "C" fn(pthread_t, *mut pthread_attr_t) -> c_int;
}

/// Other libraries' fork handlers may allocate after the recorder's handler has taken its locks.
#[unsafe(no_mangle)]
unsafe extern "C" fn fork() -> pid_t {
    // SAFETY: the program's own call, passed on.
    FORK.get().map_or(-1, |real| thread::in_mode(Mode::Inside, || unsafe { real() }))
}

/// This allocates under the thread's lock. The unwinder calls it too, to find the end of the stack, and would
/// deadlock.
#[unsafe(no_mangle)]
unsafe extern "C" fn pthread_getattr_np(of: pthread_t, attributes: *mut pthread_attr_t) -> c_int {
    let Some(real) = GET_ATTRIBUTES.get() else { return libc::ENOSYS };
    // SAFETY: the program's own call, passed on.
    thread::in_mode(Mode::Inside, || unsafe { real(of, attributes) })
}
