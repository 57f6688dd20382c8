//! Tells the user when a program reaches a limit of the simulator.

use std::collections::BTreeSet;
use std::ffi::{CStr, c_char, c_void};
use std::io::Write;

use parking_lot::Mutex;

use crate::abi::{In, NOT_SUPPORTED, Result};

/// Says each message once. It should name the limit, and then what to try.
pub fn tell(message: &str) {
    static TOLD: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    if TOLD.lock().insert(message.to_owned()) {
        let _ = std::io::stderr().write_all(format!("vramtrace sim: limit: {message}\n").as_bytes());
    }
}

/// Refuses a request that only NVIDIA's own driver can serve.
pub fn private_interface() -> Result {
    let caller = calling_file().unwrap_or("the program".into());
    let advice = if caller.starts_with("libcupti") {
        "A profile will have only the CPU's events"
    } else if caller.starts_with("libcu") && !caller.starts_with("libcudart") {
        "Do that part of the work on the CPU"
    } else {
        "Build it with `nvcc --cudart shared`, or do that part of the work on the CPU"
    };
    tell(&format!(
        "{caller} needs a private interface of NVIDIA's driver, which is not simulated, so its calls fail. {advice}"
    ));
    Err(NOT_SUPPORTED)
}

/// Warns that the program's own kernel will not run. PyTorch's operators get their values in another way.
pub fn own_kernel() {
    if calling_file().is_none_or(|caller| caller != "libtorch_cuda.so") {
        tell(
            "the program's own kernels (Triton, torch.compile, PTX) do not run, so what they would write keeps its \
             old values. Memory is still counted; if values matter, use PyTorch's operators in their place",
        );
    }
}

/// The name of the nearest file on the stack that is not vramtrace's.
fn calling_file() -> Option<String> {
    let mut frames = [std::ptr::null_mut::<c_void>(); 32];
    // SAFETY: there is room for that many.
    let depth = unsafe { libc::backtrace(frames.as_mut_ptr(), frames.len() as i32) };
    let file_of = |address: &*mut c_void| {
        // SAFETY: all zeros is a valid `Dl_info`, and a file with a frame on the stack stays loaded.
        let path = unsafe {
            let mut info: libc::Dl_info = std::mem::zeroed();
            libc::dladdr(*address, &mut info);
            CStr::from_ptr(info.dli_fname.as_ref()?).to_string_lossy()
        };
        path.rsplit('/').next().map(str::to_owned)
    };
    let is_ours = |name: &String| name.starts_with("libcuda.") || name.starts_with("libvramtrace");
    frames.iter().take(depth as usize).filter_map(file_of).find(|name| !is_ours(name))
}

#[unsafe(no_mangle)]
extern "C" fn vramtraceSimLimit(message: In<c_char>) {
    tell(message.text().unwrap_or("one that cannot be put in UTF-8"));
}
