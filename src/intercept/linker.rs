//! What the exported `dlsym`, `dlvsym` and `dlclose` do.

use std::ffi::{CStr, c_char, c_int, c_void};

use super::hooks::lookup;
use crate::cuda::interposers::{self, DLSYM, DLVSYM};
use crate::cuda::objects::Object;
use crate::cuda::{Driver, loader};

/// Returned in two registers.
#[repr(C)]
pub struct Answer {
    /// What the look-up returns, or 0 if it is left to `next`.
    found: usize,
    next: usize,
}

/// Answers `dlsym`. It allocates nothing for a name that we do not hook, since a malloc may call it while
/// starting.
///
/// # Safety
/// As for `dlsym`.
pub unsafe extern "C" fn answer_dlsym(library: *mut c_void, symbol: *const c_char, caller: usize) -> Answer {
    if library == libc::RTLD_NEXT || symbol.is_null() {
        // Our malloc hooks must use glibc's `dlsym`. Through another library's, `RTLD_NEXT` would start from
        // that library.
        let is_ours = DLSYM.is_interposed() && Object::containing(caller).is_some_and(interposers::is_ours);
        return Answer { found: 0, next: if is_ours { DLSYM.glibc() } else { DLSYM.next() } };
    }
    // SAFETY: the caller gives a valid handle and a terminated name.
    let hook = unsafe { hook_for(library, CStr::from_ptr(symbol), caller) };
    Answer { found: hook.unwrap_or(0), next: DLSYM.next() }
}

/// Our hook, if the look-up is for the driver's function.
unsafe fn hook_for(library: *mut c_void, symbol: &CStr, caller: usize) -> Option<usize> {
    let hook = lookup::by_symbol(symbol)?;
    if is_interposer_behind_us(caller) {
        return None;
    }
    // SAFETY: the caller vouches for the handle.
    let found = unsafe { loader::symbol(library, symbol) }?;
    if Object::containing(found) == Object::own() {
        return Some(found);
    }
    let driver = Driver::if_loaded().filter(|driver| driver.address_of(symbol) == Some(found))?;
    // SAFETY: as above.
    lookup::chain(driver, symbol, unsafe { loader::next_symbol(library, symbol) }?);
    Some(hook)
}

/// Whether the caller is an interposer loaded after us. It wants the real function, to forward our calls to.
fn is_interposer_behind_us(caller: usize) -> bool {
    Object::containing(caller).is_some_and(|caller| {
        interposers::behind().any(|object| object == caller) && Driver::is_interposed_by(caller)
    })
}

/// Answers `dlvsym`. A library that hooks `dlsym` uses it to find the next `dlsym`, and glibc would skip ours,
/// which has no version.
///
/// # Safety
/// As for `dlvsym`.
pub unsafe extern "C" fn answer_dlvsym(library: *mut c_void, symbol: *const c_char, caller: usize) -> Answer {
    // SAFETY: the caller gives a terminated name.
    let wants_next_dlsym =
        library == libc::RTLD_NEXT && !symbol.is_null() && unsafe { CStr::from_ptr(symbol) } == c"dlsym";
    let is_ahead =
        || Object::containing(caller).is_some_and(|it| interposers::ahead().any(|other| other == it));
    let ours = (wants_next_dlsym && is_ahead()).then(|| Object::own()?.function(c"dlsym")).flatten();
    Answer { found: ours.unwrap_or(0), next: DLVSYM.next() }
}

/// # Safety
/// As for `dlclose`.
pub unsafe extern "C" fn close_library(library: *mut c_void) -> c_int {
    // SAFETY: what follows us under that name has its signature, and the caller keeps its rules.
    let status = unsafe {
        let Some(next) = loader::symbol(libc::RTLD_NEXT, c"dlclose") else { return -1 };
        std::mem::transmute::<usize, unsafe extern "C" fn(*mut c_void) -> c_int>(next)(library)
    };
    crate::stack::code_unloaded();
    status
}
