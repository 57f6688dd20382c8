//! The part of CPython's stable interface that we use, looked up in the running program.
#![allow(non_snake_case)]

use std::ffi::{CStr, c_char, c_int, c_ulong, c_void};
use std::sync::OnceLock;

use vramtrace::allocator::record;
use vramtrace::cuda::loader;

#[repr(C)]
pub struct Object {
    /// The low half of the count, which is all of it for an object that can die.
    pub references: u32,
    _high: u32,
    pub class: *mut Object,
}

pub type Raw = *mut Object;
pub type Function = unsafe extern "C-unwind" fn(Raw, Raw) -> Raw;

/// A `PyMethodDef` that takes a tuple of arguments.
#[repr(C)]
pub struct Method {
    name: *const c_char,
    function: Function,
    flags: c_int,
    documentation: *const c_char,
}

// SAFETY: it points only to constants.
unsafe impl Sync for Method {}

impl Method {
    pub const fn new(name: &'static CStr, function: Function) -> Self {
        Self { name: name.as_ptr(), function, flags: 1, documentation: std::ptr::null() }
    }
}

macro_rules! functions {
    ($($name:ident: ($($arguments:tt)*) $(-> $result:ty)?;)*) => {
        /// Any of these may unwind: Python ends a thread that wants the GIL once it is shutting down.
        pub struct Api {
            $(pub $name: unsafe extern "C-unwind" fn($($arguments)*) $(-> $result)?,)*
            /// From 3.11.
            pub PyThreadState_EnterTracing: Option<unsafe extern "C" fn(*mut c_void)>,
            pub PyThreadState_LeaveTracing: Option<unsafe extern "C" fn(*mut c_void)>,
        }

        impl Api {
            fn load() -> Option<Self> {
                // SAFETY: each type is that of CPython's function of that name.
                unsafe {
                    Some(Self {
                        $($name: function(CStr::from_bytes_with_nul(concat!(stringify!($name), "\0").as_bytes()).ok()?)?,)*
                        PyThreadState_EnterTracing: function(c"PyThreadState_EnterTracing"),
                        PyThreadState_LeaveTracing: function(c"PyThreadState_LeaveTracing"),
                    })
                }
            }
        }
    };
}

functions! {
    Py_IsInitialized: () -> c_int;
    Py_AddPendingCall: (extern "C-unwind" fn(*mut c_void) -> c_int, *mut c_void) -> c_int;
    PyGILState_Ensure: () -> c_int;
    PyGILState_Release: (c_int);
    PyGILState_Check: () -> c_int;
    PyGILState_GetThisThreadState: () -> *mut c_void;
    PyEval_SaveThread: () -> *mut c_void;
    PyEval_RestoreThread: (*mut c_void);
    PyEval_GetBuiltins: () -> Raw;
    PyEval_EvalCode: (Raw, Raw, Raw) -> Raw;
    PyInterpreterState_Get: () -> *mut c_void;
    PyInterpreterState_Main: () -> *mut c_void;
    PyInterpreterState_ThreadHead: (*mut c_void) -> *mut c_void;
    Py_CompileString: (*const c_char, *const c_char, c_int) -> Raw;
    Py_BuildValue: (*const c_char, ...) -> Raw;
    Py_IncRef: (Raw);
    Py_DecRef: (Raw);
    PyArg_ParseTuple: (Raw, *const c_char, ...) -> c_int;
    PyErr_Clear: ();
    PyErr_Fetch: (*mut Raw, *mut Raw, *mut Raw);
    PyErr_NormalizeException: (*mut Raw, *mut Raw, *mut Raw);
    PyGC_Enable: () -> c_int;
    PyGC_Disable: () -> c_int;
    PyBytes_FromStringAndSize: (*const c_char, isize) -> Raw;
    PyBytes_AsString: (Raw) -> *const c_char;
    PyCFunction_NewEx: (*const Method, Raw, Raw) -> Raw;
    PyDict_New: () -> Raw;
    PyDict_GetItemString: (Raw, *const c_char) -> Raw;
    PyDict_SetItemString: (Raw, *const c_char, Raw) -> c_int;
    PyList_New: (isize) -> Raw;
    PyList_Append: (Raw, Raw) -> c_int;
    PyLong_AsSize_t: (Raw) -> usize;
    PyLong_FromSize_t: (usize) -> Raw;
    PyModule_New: (*const c_char) -> Raw;
    PyObject_CallObject: (Raw, Raw) -> Raw;
    PyObject_GenericGetDict: (Raw, *mut c_void) -> Raw;
    PyObject_GetAttrString: (Raw, *const c_char) -> Raw;
    PyObject_SetAttrString: (Raw, *const c_char, Raw) -> c_int;
    PyObject_IS_GC: (Raw) -> c_int;
    PyObject_Repr: (Raw) -> Raw;
    PySequence_GetItem: (Raw, isize) -> Raw;
    PySequence_Size: (Raw) -> isize;
    PySet_New: (Raw) -> Raw;
    PyType_GetFlags: (Raw) -> c_ulong;
    PyType_GetSlot: (Raw, c_int) -> *mut c_void;
    PyUnicode_AsUTF8: (Raw) -> *const c_char;
}

/// # Safety
/// `F` is the type of a pointer to the function called `name`.
unsafe fn function<F: Copy>(name: &CStr) -> Option<F> {
    // SAFETY: the caller's promise.
    unsafe { loader::function(libc::RTLD_DEFAULT, name) }
}

static API: OnceLock<Option<Api>> = OnceLock::new();

/// `None` if the process has no Python that is running and that the walk suits.
pub fn running() -> Option<&'static Api> {
    if API.get().is_none() {
        // It remembers that a program has no Python, and so spares each hook a look-up.
        let number = vramtrace::stack::python_version()?;
        // SAFETY: these are the functions' types. The version is a constant string.
        let version = unsafe {
            if function::<extern "C" fn() -> c_int>(c"Py_IsInitialized")?() == 0 {
                return None;
            }
            CStr::from_ptr(function::<extern "C" fn() -> *const c_char>(c"Py_GetVersion")?())
                .to_string_lossy()
        };
        let api = Api::load().filter(|_| suits(&version));
        record::set_fact("python", number);
        if api.is_none() {
            record::warn(&format!(
                "holders will not be named: that needs CPython 3.10 or later with the GIL, and this is {number}"
            ));
        }
        let _ = API.set(api);
    }
    // SAFETY: this may be called at any time, on any thread.
    API.get()?.as_ref().filter(|api| unsafe { (api.Py_IsInitialized)() } != 0)
}

fn suits(version: &str) -> bool {
    let minor = version.strip_prefix("3.").and_then(|rest| rest.split('.').next()?.parse::<u32>().ok());
    minor.is_some_and(|minor| minor >= 10) && !version.contains("free-threading") && !version.contains("PyPy")
}

/// The functions, if [`running`] has found them.
pub fn found() -> Option<&'static Api> {
    API.get()?.as_ref()
}
