//! The part of CPython's stable interface that we use, looked up in the running program.
#![allow(non_snake_case)]

use std::ffi::{CStr, c_char, c_int, c_long, c_ulong, c_void};
use std::sync::OnceLock;

use vramtrace::internal::loader;
use vramtrace::internal::record;

pub type Raw = *mut c_void;
pub type Function = unsafe extern "C-unwind" fn(Raw, Raw) -> Raw;

/// A `PyMethodDef` that takes a tuple of arguments.
#[repr(C)]
pub struct Method {
    pub name: *const c_char,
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
    ([$($data:ident),*] $($name:ident: ($($arguments:tt)*) $(-> $result:ty)?;)*) => {
        /// Any of these may unwind: Python ends a thread that wants the GIL once it is shutting down.
        pub struct Api {
            $(pub $name: unsafe extern "C-unwind" fn($($arguments)*) $(-> $result)?,)*
            $(pub $data: usize,)*
        }

        impl Api {
            fn load() -> Option<Self> {
                // SAFETY: each type is that of CPython's function of that name.
                unsafe {
                    Some(Self {
                        $($name: function(CStr::from_bytes_with_nul(concat!(stringify!($name), "\0").as_bytes()).ok()?)?,)*
                        $($data: function(CStr::from_bytes_with_nul(concat!(stringify!($data), "\0").as_bytes()).ok()?)?,)*
                    })
                }
            }
        }
    };
}

functions! {
    [PyImport_Inittab, PyType_Type]
    Py_IsInitialized: () -> c_int;
    Py_AddPendingCall: (extern "C-unwind" fn(*mut c_void) -> c_int, *mut c_void) -> c_int;
    PyGILState_Ensure: () -> c_int;
    PyGILState_Release: (c_int);
    PyGILState_Check: () -> c_int;
    PyGILState_GetThisThreadState: () -> *mut c_void;
    PyEval_SaveThread: () -> *mut c_void;
    PyEval_RestoreThread: (*mut c_void);
    PyInterpreterState_Main: () -> *mut c_void;
    PyInterpreterState_ThreadHead: (*mut c_void) -> *mut c_void;
    Py_BuildValue: (*const c_char, ...) -> Raw;
    Py_DecRef: (Raw);
    PyErr_Clear: ();
    PyCFunction_GetFunction: (Raw) -> Option<Function>;
    PyCFunction_GetSelf: (Raw) -> Raw;
    PyCFunction_NewEx: (*const Method, Raw, Raw) -> Raw;
    PyDict_Next: (Raw, *mut isize, *mut Raw, *mut Raw) -> c_int;
    PyDict_Size: (Raw) -> isize;
    PyException_GetCause: (Raw) -> Raw;
    PyException_GetContext: (Raw) -> Raw;
    PyException_GetTraceback: (Raw) -> Raw;
    PyFunction_GetClosure: (Raw) -> Raw;
    PyFunction_GetCode: (Raw) -> Raw;
    PyFunction_GetDefaults: (Raw) -> Raw;
    PyFunction_GetKwDefaults: (Raw) -> Raw;
    PyImport_GetModuleDict: () -> Raw;
    PyLong_FromLong: (c_long) -> Raw;
    PyModule_GetDict: (Raw) -> Raw;
    PyObject_CallFunctionObjArgs: (Raw, ...) -> Raw;
    PyObject_GC_IsTracked: (Raw) -> c_int;
    PyTuple_GetItem: (Raw, isize) -> Raw;
    PyTuple_Size: (Raw) -> isize;
    PyType_GetFlags: (Raw) -> c_ulong;
    PyType_GetSlot: (Raw, c_int) -> *mut c_void;
    PyType_IsSubtype: (Raw, Raw) -> c_int;
    PyUnicode_CompareWithASCIIString: (Raw, *const c_char) -> c_int;
    PyUnicode_GetLength: (Raw) -> isize;
    PyUnicode_ReadChar: (Raw, isize) -> u32;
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
        let number = vramtrace::internal::stack::python_version()?;
        // SAFETY: this is the function's type.
        if unsafe { function::<extern "C" fn() -> c_int>(c"Py_IsInitialized") }?() == 0 {
            return None;
        }
        let api = vramtrace::internal::stack::python_layout().and_then(|_| Api::load());
        record::set_fact("python", number);
        if api.is_none() {
            record::warn(&format!(
                "holders will not be named: that needs CPython 3.10 to 3.15 with the GIL, and this is {number}"
            ));
        }
        let _ = API.set(api);
    }
    // SAFETY: this may be called at any time, on any thread.
    API.get()?.as_ref().filter(|api| unsafe { (api.Py_IsInitialized)() } != 0)
}

/// The functions, if [`running`] has found them.
pub fn found() -> Option<&'static Api> {
    API.get()?.as_ref()
}
