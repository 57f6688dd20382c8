//! The system's unwinder: slow, but it knows every architecture and every kind of frame.

use std::ffi::{c_int, c_void};

use super::Addresses;
use crate::stack::MAX_FRAMES;

const GO_ON: c_int = 0;
const END_OF_STACK: c_int = 5;

type Visit = extern "C" fn(frame: *mut c_void, walk: *mut c_void) -> c_int;

// The standard library links the unwinder. The `backtrace` crate would add only a symboliser to compile.
unsafe extern "C" {
    fn _Unwind_Backtrace(visit: Visit, walk: *mut c_void) -> c_int;
    fn _Unwind_GetIP(frame: *mut c_void) -> usize;
    fn _Unwind_GetRegionStart(frame: *mut c_void) -> usize;
}

struct Walk<'a> {
    eval_loop: Option<usize>,
    out: &'a mut Addresses,
}

pub(super) fn unwind(eval_loop: Option<usize>, out: &mut Addresses) {
    out.list.clear();
    out.cut = false;
    let mut walk = Walk { eval_loop, out };
    // SAFETY: `visit` takes a `Walk`. Any number of threads may unwind at once.
    unsafe { _Unwind_Backtrace(visit, (&raw mut walk).cast()) };
}

extern "C" fn visit(frame: *mut c_void, walk: *mut c_void) -> c_int {
    // SAFETY: the unwinder passes a live frame, and the pointer that `unwind` gave it.
    let (address, function, walk) =
        unsafe { (_Unwind_GetIP(frame), _Unwind_GetRegionStart(frame), &mut *walk.cast::<Walk>()) };
    walk.out.cut = address != 0 && walk.out.list.len() == MAX_FRAMES;
    if address == 0 || walk.out.cut {
        return END_OF_STACK;
    }
    walk.out.list.push(address);
    if walk.eval_loop == Some(function) { END_OF_STACK } else { GO_ON }
}
