//! The system's unwinder: slow, but it knows every architecture and every kind of frame.

use super::Addresses;
use crate::stack::MAX_FRAMES;

pub(super) fn unwind(eval_loop: Option<usize>, out: &mut Addresses) {
    out.list.clear();
    out.cut = false;
    let visit = |frame: &backtrace::Frame| {
        let address = frame.ip() as usize;
        if address == 0 {
            return false;
        }
        if out.list.len() == MAX_FRAMES {
            out.cut = true;
            return false;
        }
        out.list.push(address);
        eval_loop.is_none_or(|start| frame.symbol_address() as usize != start)
    };
    // SAFETY: on Linux this is `_Unwind_Backtrace`, which any number of threads may call at once. The lock
    // of `backtrace::trace` could be left held by a fork.
    unsafe { backtrace::trace_unsynchronized(visit) };
}
