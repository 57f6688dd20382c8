//! What the exported `dlsym` and `dlclose` do.

use std::ffi::{CStr, c_char, c_int, c_void};

use super::lookup;
use crate::cuda::{Driver, loader};

/// Returned in two registers.
#[repr(C)]
pub struct Answer {
    /// What `dlsym` returns, or 0 if the real one is to answer.
    hook: usize,
    real_dlsym: usize,
}

/// Allocators look themselves up as they start, so for other names than ours this allocates nothing.
///
/// # Safety
/// As for `dlsym`.
pub unsafe extern "C" fn answer_dlsym(library: *mut c_void, symbol: *const c_char) -> Answer {
    // Another interposer that asks for the next definition must get just that.
    let is_candidate = library != libc::RTLD_NEXT && !symbol.is_null();
    // SAFETY: the caller gives a valid handle and a terminated name.
    let hook = is_candidate.then(|| unsafe { hook_for(library, CStr::from_ptr(symbol)) }).flatten();
    Answer { hook: hook.unwrap_or(0), real_dlsym: loader::real_dlsym() }
}

/// Our hook, if the look-up would have found the driver's own function.
unsafe fn hook_for(library: *mut c_void, symbol: &CStr) -> Option<usize> {
    let hook = lookup::by_symbol(symbol)?;
    // SAFETY: the caller vouches for the handle.
    let found = unsafe { loader::symbol(library, symbol) }?;
    (Driver::if_loaded()?.address_of(symbol) == Some(found)).then_some(hook)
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
