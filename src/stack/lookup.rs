//! Symbols that this process may or may not have.

use std::ffi::{CStr, c_void};

/// The address of `name` in `library` (a `dlopen` handle or `RTLD_DEFAULT`), or zero.
pub(super) fn symbol(library: *mut c_void, name: &CStr) -> usize {
    // SAFETY: `dlsym` checks the name, and our callers hold `library` open.
    let address = unsafe { libc::dlsym(library, name.as_ptr()) } as usize;
    if address == 0 {
        // SAFETY: no precondition. The program's next `dlerror` must not report our failure.
        unsafe { libc::dlerror() };
    }
    address
}
