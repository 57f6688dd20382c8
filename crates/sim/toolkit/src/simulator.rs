//! What the simulated driver exports beside CUDA's entry points.

use std::ffi::{CString, c_char, c_void};
use std::sync::OnceLock;

use crate::driver::Raw;

macro_rules! exports {
    ($($name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)?;)*) => {$(
        /// # Safety
        /// A pointer into the host's memory is good for as many bytes as go with it.
        unsafe fn $name($($argument: $type),*) $(-> $result)? {
            type Function = unsafe extern "C" fn($($type),*) $(-> $result)?;
            static FUNCTION: OnceLock<Option<Function>> = OnceLock::new();
            // SAFETY: the driver defines it with this signature, and the caller vouches for the arguments.
            unsafe {
                let name = concat!(stringify!($name), "\0");
                let find = || std::mem::transmute::<*mut c_void, Option<Function>>(symbol(name));
                FUNCTION.get_or_init(find).map_or_else(Default::default, |function| function($($argument),*))
            }
        }
    )*};
}

exports! {
    vramtraceSimLimit(message: *const c_char);
    vramtraceSimSmallSize() -> u64;
    vramtraceSimWrite(address: Raw, source: *const u8, bytes: usize);
    vramtraceSimIsWritten(address: Raw, bytes: usize) -> bool;
    vramtraceSimMarkStandIn(address: Raw, bytes: usize, is_stand_in: bool);
    vramtraceSimIsStandIn(address: Raw, bytes: usize) -> bool;
}

fn symbol(name: &str) -> *mut c_void {
    // SAFETY: the name ends in NUL. The driver is preloaded, so it is in the global scope.
    unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr().cast()) }
}

/// Tells the user, once, which limit the program has met and what to try.
pub fn limit(message: &str) {
    let message = CString::new(message.replace('\0', " ")).unwrap_or_default();
    // SAFETY: a C string.
    unsafe { vramtraceSimLimit(message.as_ptr()) }
}

pub fn small_size() -> u64 {
    // SAFETY: it takes no pointer.
    unsafe { vramtraceSimSmallSize() }
}

pub fn write(address: Raw, data: &[u8]) {
    // SAFETY: the slice is that long, and the driver checks the address.
    unsafe { vramtraceSimWrite(address, data.as_ptr(), data.len()) }
}

pub fn zero(address: Raw, bytes: usize) {
    // SAFETY: null asks for zeros, and the driver checks the address.
    unsafe { vramtraceSimWrite(address, std::ptr::null(), bytes) }
}

/// False if these bytes are known to be zeros, or are not the device's.
pub fn is_written(address: Raw, bytes: usize) -> bool {
    // SAFETY: the driver checks the address.
    unsafe { vramtraceSimIsWritten(address, bytes) }
}

pub fn mark_stand_in(address: Raw, bytes: usize, is_stand_in: bool) {
    // SAFETY: the address is only a key.
    unsafe { vramtraceSimMarkStandIn(address, bytes, is_stand_in) }
}

pub fn is_stand_in(address: Raw, bytes: usize) -> bool {
    // SAFETY: the address is only a key.
    unsafe { vramtraceSimIsStandIn(address, bytes) }
}
