//! The threads' parts of the recorder. One whose thread has ended goes to the next, so that a server with a
//! thread for each request needs no more of them than it has threads at once.

use std::ptr::NonNull;

use super::thread::Local;

#[derive(Default)]
pub struct Locals {
    /// Each with the id of the thread that has it, if one does.
    all: Vec<(NonNull<Local>, Option<i32>)>,
}

// SAFETY: the list never follows its pointers, and lends each to one thread at a time.
unsafe impl Send for Locals {}

impl Locals {
    pub fn lend(&mut self, thread: i32, make: impl FnOnce() -> Option<Local>) -> Option<NonNull<Local>> {
        let idle = self.all.iter().position(|(_, holder)| holder.is_none());
        // glibc frees memory after a thread's last destructor, and what is lent then is never given back.
        let is_gone = |holder: i32| holder == thread || !is_running(holder);
        let at = match idle.or_else(|| self.all.iter().position(|(_, holder)| holder.is_some_and(is_gone))) {
            Some(at) => at,
            None => {
                self.all.push((Box::leak(Box::new(make()?)).into(), None));
                self.all.len() - 1
            }
        };
        self.all[at].1 = Some(thread);
        Some(self.all[at].0)
    }

    pub fn give_back(&mut self, local: NonNull<Local>) {
        if let Some((_, holder)) = self.all.iter_mut().find(|(known, _)| *known == local) {
            *holder = None;
        }
    }
}

fn is_running(thread: i32) -> bool {
    // SAFETY: signal 0 is not sent; it only asks whether the thread exists.
    let status = unsafe { libc::syscall(libc::SYS_tgkill, libc::getpid(), thread, 0) };
    status == 0 || std::io::Error::last_os_error().raw_os_error() != Some(libc::ESRCH)
}
