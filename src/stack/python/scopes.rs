//! The Python package's scope, read from the running thread's context variables without the GIL.
//!
//! asyncio gives each task its own context, so a scope that lives there follows the task. Only a thread itself
//! changes its current context, and the tree that holds a context's variables is immutable.

use std::ffi::{CStr, c_char, c_int, c_ulong};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use super::interpreter::{Interpreter, interpreter};
use super::layout::field;

/// CPython's `Py_TPFLAGS_` of these names.
const HEAP_TYPE: c_ulong = 1 << 9;
const BYTES_SUBCLASS: c_ulong = 1 << 27;

/// The package keeps a scope's path in an instance of this subclass of `bytes`.
static PATH_CLASS: AtomicUsize = AtomicUsize::new(0);
static CHANGES: AtomicU64 = AtomicU64::new(0);

/// Notes that a thread has entered or left a scope. Returns false if scopes cannot be read in this Python.
pub fn python_scope_changed(class: usize) -> bool {
    PATH_CLASS.store(class, Relaxed);
    CHANGES.fetch_add(1, Relaxed);
    interpreter().is_some()
}

#[inline]
pub(super) fn are_used() -> bool {
    CHANGES.load(Relaxed) != 0
}

/// While this is the same, so is a thread's scope.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Stamp {
    changes: u64,
    context: usize,
    switches: u64,
}

impl Stamp {
    /// # Safety
    /// `thread` is the calling thread's live state.
    pub unsafe fn of(interpreter: &Interpreter, thread: usize) -> Self {
        let layout = interpreter.layout;
        // SAFETY: the caller's promise.
        let (context, switches) =
            unsafe { (field(thread, layout.thread_context), field(thread, layout.thread_context_switches)) };
        Self { changes: CHANGES.load(Relaxed), context, switches }
    }

    /// The scope's path, which is empty outside any scope.
    ///
    /// # Safety
    /// The stamp has just been taken on this thread.
    pub unsafe fn path(self, interpreter: &Interpreter) -> String {
        let mut search = Search { interpreter, path: String::new() };
        if self.context != 0 {
            // SAFETY: the thread keeps its context alive, and that its variables.
            unsafe { visit(field(self.context, interpreter.layout.context_variables), &mut search) };
        }
        search.path
    }
}

struct Search<'a> {
    interpreter: &'a Interpreter,
    path: String,
}

type Visit = unsafe extern "C" fn(usize, &mut Search<'_>) -> c_int;

/// Goes through the tree by its nodes' `tp_traverse`, which only reads. A result of 1 ends the search.
unsafe extern "C" fn visit(object: usize, search: &mut Search<'_>) -> c_int {
    let layout = search.interpreter.layout;
    // SAFETY: the tree keeps `object` alive. A node's class is static, and the other fields are those of the
    // class that has just been matched.
    unsafe {
        let class = field::<usize>(object, layout.object_type);
        let flags = field::<c_ulong>(class, layout.type_flags);
        if class == PATH_CLASS.load(Relaxed) && flags & BYTES_SUBCLASS != 0 {
            search.path =
                CStr::from_ptr((object + layout.bytes_data) as *const c_char).to_string_lossy().into();
            return 1;
        }
        if flags & HEAP_TYPE != 0
            || !CStr::from_ptr(field(class, layout.type_name)).to_bytes().starts_with(b"hamt")
        {
            return 0;
        }
        let traverse: Option<unsafe extern "C" fn(usize, Visit, &mut Search<'_>) -> c_int> =
            field(class, layout.type_traverse);
        traverse.map_or(0, |traverse| traverse(object, visit, search))
    }
}
