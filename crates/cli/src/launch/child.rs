//! Runs the program so that signals and exit statuses behave as they would without vramtrace.

use std::mem::MaybeUninit;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::time::Duration;
use std::{io, ptr};

/// The signals that users and schedulers send. Stop and continue signals already reach the whole process
/// group.
const FORWARDED: [i32; 10] = [
    libc::SIGHUP,
    libc::SIGINT,
    libc::SIGQUIT,
    libc::SIGTERM,
    libc::SIGUSR1,
    libc::SIGUSR2,
    libc::SIGALRM,
    libc::SIGABRT,
    libc::SIGURG,
    libc::SIGWINCH,
];

/// Starts the program and waits for it, forwarding signals. The caller must have no other thread.
///
/// `look` is called periodically with the program's pid, and returns the time until its next call.
pub fn supervise(mut command: Command, mut look: impl FnMut(u32) -> Duration) -> io::Result<ExitStatus> {
    let signals = HeldSignals::hold();
    let (mask, parent) = (signals.before, std::process::id());
    // SAFETY: the closure makes only async-signal-safe calls, on its own copies.
    unsafe {
        // An ignored SIGCHLD is inherited, and would discard the program's status.
        let on_child = libc::signal(libc::SIGCHLD, libc::SIG_DFL);
        command.pre_exec(move || {
            // SIGKILL cannot be caught and forwarded, so the kernel is asked to kill the program when we die.
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
            if libc::getppid() as u32 != parent {
                libc::raise(libc::SIGKILL);
            }
            libc::signal(libc::SIGCHLD, on_child);
            libc::sigprocmask(libc::SIG_SETMASK, &mask, ptr::null_mut());
            Ok(())
        });
    }
    let mut child = command.spawn()?;
    let pid = child.id() as libc::pid_t;
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(status);
        }
        if let Some(signal) = signals.next(look(child.id())).filter(|signal| needs_forwarding(signal, pid)) {
            // SAFETY: the child has not been waited for, so the pid is still its own.
            unsafe { libc::kill(pid, signal.si_signo) };
        }
    }
}

/// Whether a signal reached only us, and so must be forwarded. A terminal signals its whole foreground group,
/// and a second Ctrl-C would interrupt the program's clean-up.
fn needs_forwarding(signal: &libc::siginfo_t, child: libc::pid_t) -> bool {
    // SAFETY: these calls only read ids, and `si_pid` is set in a signal that a process sent.
    unsafe {
        match (signal.si_signo, signal.si_code) {
            (libc::SIGCHLD, _) => false,
            (libc::SIGHUP, libc::SI_KERNEL) if libc::getsid(0) == libc::getpid() => true,
            (_, libc::SI_KERNEL) => libc::getpgid(child) != libc::getpgrp(),
            _ => signal.si_pid() != child,
        }
    }
}

/// The status that a shell would give.
pub fn status_code(status: ExitStatus) -> u8 {
    status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8
}

/// Dies of SIGINT if the program did. A shell stops its loop or script only if its own child died of the
/// interrupt.
pub fn die_if_interrupted(status: ExitStatus) {
    if status.signal() == Some(libc::SIGINT) {
        // SAFETY: the default action ends the process, which has nothing left to do.
        unsafe {
            libc::signal(libc::SIGINT, libc::SIG_DFL);
            libc::raise(libc::SIGINT);
        }
    }
}

/// Blocked signals, which stay pending until we fetch them.
struct HeldSignals {
    held: libc::sigset_t,
    before: libc::sigset_t,
}

impl HeldSignals {
    fn hold() -> Self {
        let (mut held, mut before) = (MaybeUninit::zeroed(), MaybeUninit::zeroed());
        // SAFETY: the sets are valid for writing, and the calls fill them in.
        unsafe {
            libc::sigemptyset(held.as_mut_ptr());
            for signal in FORWARDED.into_iter().chain([libc::SIGCHLD]) {
                libc::sigaddset(held.as_mut_ptr(), signal);
            }
            libc::sigprocmask(libc::SIG_BLOCK, held.as_ptr(), before.as_mut_ptr());
            Self { held: held.assume_init(), before: before.assume_init() }
        }
    }

    fn next(&self, timeout: Duration) -> Option<libc::siginfo_t> {
        let timeout =
            libc::timespec { tv_sec: timeout.as_secs() as _, tv_nsec: timeout.subsec_nanos().into() };
        let mut signal = MaybeUninit::uninit();
        // SAFETY: the call fills in `signal` when it succeeds.
        unsafe {
            (libc::sigtimedwait(&self.held, signal.as_mut_ptr(), &timeout) > 0).then(|| signal.assume_init())
        }
    }
}

impl Drop for HeldSignals {
    /// Discards pending signals before unblocking. The one that ended the program would otherwise kill us
    /// before the report is printed.
    fn drop(&mut self) {
        let now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: the sets and the time are valid, and the other arguments may be null.
        unsafe {
            while libc::sigtimedwait(&self.held, ptr::null_mut(), &now) > 0 {}
            libc::sigprocmask(libc::SIG_SETMASK, &self.before, ptr::null_mut());
        }
    }
}
