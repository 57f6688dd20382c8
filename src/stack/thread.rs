//! Tells the main thread from the others, and starts threads that the program's signals never reach.

/// The kernel's number for this thread. glibc has a `gettid` only since 2.30.
pub fn id() -> libc::pid_t {
    // SAFETY: the call has no preconditions.
    unsafe { libc::syscall(libc::SYS_gettid) as libc::pid_t }
}

/// The process's first thread or, in a forked child, the one that forked.
pub fn is_main() -> bool {
    id() as u32 == std::process::id()
}

/// Start each thread of ours inside this. It inherits the mask, so it takes no signal meant for the program.
pub fn with_signals_blocked<T>(spawn: impl FnOnce() -> T) -> T {
    // SAFETY: zeros are a valid signal set, and each call is given valid pointers.
    let before = unsafe {
        let (mut all, mut before) = std::mem::zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        before
    };
    let spawned = spawn();
    // SAFETY: `before` is a valid signal set.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut()) };
    spawned
}
