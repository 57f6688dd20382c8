//! Knows whose gradient is being replaced, since the walk must not read it then.
//!
//! `tensor.grad = None` destroys the gradient before it clears the pointer, and lets go of the GIL between the
//! two. Reading `tensor.grad` at that moment brings freed memory back to life. So PyTorch's setter is wrapped.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use super::api::Raw;
use super::object::Python;

const TP_GETSET: c_int = 73;

type Setter = unsafe extern "C-unwind" fn(Raw, Raw, *mut c_void) -> c_int;

/// A `PyGetSetDef`.
#[repr(C)]
struct Property {
    name: *const c_char,
    get: usize,
    set: Option<Setter>,
    documentation: *const c_char,
    closure: *mut c_void,
}

static REAL: OnceLock<Setter> = OnceLock::new();
/// Locked only under the GIL, so nobody waits for it and `os.fork` never copies it locked.
static BEING_SET: Mutex<Vec<usize>> = Mutex::new(Vec::new());

fn being_set() -> MutexGuard<'static, Vec<usize>> {
    BEING_SET.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The answer holds for as long as the caller keeps the GIL.
pub fn is_being_set(_: Python, tensor: Raw) -> bool {
    being_set().contains(&(tensor as usize))
}

/// Wraps the setter of `grad`, and of its other name `_grad`, the first time that it is called.
///
/// # Safety
/// `class` is PyTorch's `TensorBase`.
pub unsafe fn watch(python: Python, class: Raw) {
    // SAFETY: a class's properties are a writable table that ends at a null name. Python reads it under the GIL.
    unsafe {
        let mut property = (python.0.PyType_GetSlot)(class, TP_GETSET).cast::<Property>();
        while let Some(found) = property.as_mut().filter(|found| !found.name.is_null()) {
            if [c"grad", c"_grad"].contains(&CStr::from_ptr(found.name))
                && let Some(setter) = found.set
                && std::ptr::fn_addr_eq(setter, *REAL.get_or_init(|| setter))
            {
                found.set = Some(set_gradient);
            }
            property = property.add(1);
        }
    }
}

unsafe extern "C-unwind" fn set_gradient(tensor: Raw, gradient: Raw, closure: *mut c_void) -> c_int {
    being_set().push(tensor as usize);
    // SAFETY: these are the arguments that Python meant for it.
    let status = unsafe { REAL.wait()(tensor, gradient, closure) };
    let mut tensors = being_set();
    if let Some(at) = tensors.iter().position(|&other| other == tensor as usize) {
        tensors.swap_remove(at);
    }
    status
}
