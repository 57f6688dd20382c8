//! Tells the main thread from the others, and starts threads that the program's signals never reach.

/// The process's first thread or, in a forked child, the one that forked.
pub fn is_main() -> bool {
    // SAFETY: neither call has a precondition.
    unsafe { libc::gettid() == libc::getpid() }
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
