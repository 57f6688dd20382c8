//! Which thread this is, and what keeps our own work from being watched.

use std::cell::Cell;

use vramtrace::internal::record;

thread_local! {
    static IS_BUSY: Cell<bool> = const { Cell::new(false) };
    static NAME: Cell<[u8; 16]> = const { Cell::new([0; 16]) };
}

pub fn is_busy() -> bool {
    IS_BUSY.get()
}

/// Runs our own work, unless this thread is in the middle of some. A panic costs only that work.
pub fn unwatched(work: impl FnOnce()) {
    if !record::is_inside() && !IS_BUSY.replace(true) {
        let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        IS_BUSY.set(false);
    }
}

/// The same for no two threads that are running.
pub fn id() -> usize {
    IS_BUSY.with(|own| std::ptr::from_ref(own) as usize)
}

/// `std::thread::current` may not be called from an allocator.
fn name() -> [u8; 16] {
    let mut name = NAME.get();
    if name[0] == 0 {
        // SAFETY: the kernel writes at most 16 bytes.
        unsafe { libc::prctl(libc::PR_GET_NAME, name.as_mut_ptr()) };
        NAME.set(name);
    }
    name
}

/// cubecl's server, which calls the driver.
pub fn is_cubecls() -> bool {
    name().starts_with(b"DSD-")
}

/// cubecl's server or fusion's. Their stacks have none of the program's frames.
pub fn is_server() -> bool {
    is_cubecls() || name().starts_with(b"DSU-")
}
