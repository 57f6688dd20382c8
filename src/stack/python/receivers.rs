//! The `self` of the methods of one name that this thread is running.

use std::ops::ControlFlow;

use super::frames::{self, REFERENCE_TAGS};
use super::interpreter::interpreter;
use super::layout::field;
use super::with_thread;
use crate::stack::{MAX_FRAMES, thread};

const COMPACT_ASCII: u8 = 3 << 5;

/// Visits the address and the class of each, innermost first. Its frame keeps it alive until this thread goes back
/// to Python. `method` is ASCII.
pub fn python_receivers(method: &str, mut visit: impl FnMut(usize, usize) -> ControlFlow<()>) {
    thread_local! {
        static IS_MAIN: bool = thread::is_main();
    }
    let Some(interpreter) = interpreter() else { return };
    let layout = interpreter.layout;
    // SAFETY: `with_thread` gives this thread's live state. A frame keeps its code and its arguments alive, the code
    // is checked to be a code object, and a code object's name is a string whose state says where its text is.
    with_thread(interpreter, IS_MAIN.with(|&is_main| is_main), |thread| unsafe {
        for frame in frames::addresses(layout, thread).take(MAX_FRAMES) {
            let code = field::<usize>(frame, layout.frame_code) & !REFERENCE_TAGS;
            if code == 0 || field::<usize>(code, layout.object_type) != interpreter.code_type {
                continue;
            }
            let name: usize = field(code, layout.code_name);
            let is_method = field::<usize>(name, layout.string_length) == method.len()
                && field::<u8>(name, layout.string_state) & COMPACT_ASCII == COMPACT_ASCII
                && std::slice::from_raw_parts((name + layout.string_ascii_data) as *const u8, method.len())
                    == method.as_bytes();
            let receiver =
                if is_method { field::<usize>(frame, layout.frame_slots) & !REFERENCE_TAGS } else { 0 };
            if receiver != 0 && visit(receiver, field(receiver, layout.object_type)).is_break() {
                return;
            }
        }
    });
}
