//! Loads `crates/sim/values`, which computes PyTorch's small and integer results, into a program that uses
//! PyTorch.

mod compile;

use std::cell::{Cell, OnceCell};
use std::ffi::{CStr, CString, OsStr, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use crate::driver::Raw;
use crate::simulator;
use compile::PyTorch;

/// Hooks the operators that have no hook yet.
type Install = extern "C" fn(small_size: u64);

/// A library with CUDA code has been loaded since PyTorch was last looked for.
static IS_DUE: AtomicBool = AtomicBool::new(false);

thread_local! {
    static ANSWER: Cell<Option<u64>> = const { Cell::new(None) };
}

pub fn library_is_loading() {
    IS_DUE.store(true, Relaxed);
}

/// PyTorch asks for the current device before its first CUDA operator runs, and holds no lock then.
#[inline]
pub fn install_if_due() {
    if IS_DUE.load(Relaxed) {
        look_for_pytorch();
    }
}

#[cold]
fn look_for_pytorch() {
    static ENTRY: Mutex<OnceCell<Option<Install>>> = Mutex::new(OnceCell::new());
    // Other threads wait here, so that none of their operators goes without values.
    let entry = ENTRY.lock();
    let small_size = simulator::small_size();
    if let Some(pytorch) = (IS_DUE.load(Relaxed) && small_size > 0).then(loaded_pytorch).flatten() {
        let tell = |cause: &String| {
            simulator::limit(&format!(
                "PyTorch's operators will compute nothing, so a program that depends on a value may hang or \
                 fail: {cause}. VRAMTRACE_SIM_VALUES=off goes without values"
            ));
        };
        entry.get_or_init(|| load(&pytorch).inspect_err(tell).ok()).inspect(|install| install(small_size));
    }
    IS_DUE.store(false, Relaxed);
}

fn loaded_pytorch() -> Option<PyTorch> {
    const ERROR_WITH_NEW_STRING: &CStr =
        c"_ZN3c105ErrorC1ENS_14SourceLocationENSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE";
    // SAFETY: the names are C strings, and the handle is open while it is used.
    let (dispatcher, new_string) = unsafe {
        let library = libc::dlopen(c"libtorch_cpu.so".as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        if library.is_null() {
            return None;
        }
        let find = |name: &CStr| libc::dlsym(library, name.as_ptr());
        (find(c"_ZN3c1010Dispatcher13realSingletonEv"), find(ERROR_WITH_NEW_STRING))
    };
    Some(PyTorch { library: file_of(dispatcher)?, has_cxx11_abi: !new_string.is_null() })
}

fn file_of(address: *const c_void) -> Option<PathBuf> {
    // SAFETY: all zeros is a valid `Dl_info`, and the name lasts as long as its library.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr(address, &mut info) != 0 && !info.dli_fname.is_null())
            .then(|| OsStr::from_bytes(CStr::from_ptr(info.dli_fname).to_bytes()).into())
    }
}

fn load(pytorch: &PyTorch) -> Result<Install, String> {
    let ours = file_of(load as *const c_void).ok_or("the simulator's folder is not known")?;
    let library = compile::cached(pytorch, &ours.with_file_name(""))?;
    let library = CString::new(library.as_os_str().as_bytes()).map_err(|error| error.to_string())?;
    // SAFETY: it is our own code, built for this PyTorch, and `values.cpp` gives the function this signature.
    unsafe {
        let handle = libc::dlopen(library.as_ptr(), libc::RTLD_NOW);
        let entry = if handle.is_null() {
            handle
        } else {
            libc::dlsym(handle, c"vramtraceSimInstallValues".as_ptr())
        };
        std::mem::transmute::<*mut c_void, Option<Install>>(entry).ok_or_else(|| {
            let error = libc::dlerror().as_ref().map_or(library.as_c_str(), |text| CStr::from_ptr(text));
            format!("cannot load {}", error.to_string_lossy())
        })
    }
}

/// An operator such as `nonzero` counts on the device, reads the count back, and allocates that much. This
/// makes the thread's next copy to the host return `answer`, so the operator allocates as on a GPU. A
/// negative value cancels it.
#[unsafe(no_mangle)]
extern "C" fn vramtraceSimAnswerNextRead(answer: i64) {
    ANSWER.set(answer.try_into().ok());
}

/// # Safety
/// `to` is good for `bytes`.
#[inline]
pub unsafe fn answer_read(to: Raw, bytes: usize) {
    if let Some(answer) = ANSWER.take().filter(|_| bytes > 0) {
        // SAFETY: the caller's promise.
        let target = unsafe { std::slice::from_raw_parts_mut(to as *mut u8, bytes) };
        // The count is an integer of any width, or the first of several that are added up.
        let digits = answer.to_le_bytes().into_iter().chain(std::iter::repeat(0));
        target.iter_mut().zip(digits).for_each(|(byte, digit)| *byte = digit);
    }
}
