//! A small CUDA program, which `doctor` runs in a process of its own: a broken driver may crash or hang.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr;

use vramtrace_analysis::words::size;

use crate::failure::{Failure, Result};
use crate::terminal;

pub const DEVICE_BYTES: u64 = 3 << 20;
pub const HOST_BYTES: u64 = 64 << 20;

struct Driver(*mut c_void);

/// Calls a driver function, given with the types that `cuda.h` declares for it.
macro_rules! call {
    ($driver:expr, $name:literal $(, $argument:expr => $type:ty)*) => {{
        let address = $driver.symbol($name)?;
        // SAFETY: the signature is the function's, and each pointer is to a local of the size it needs.
        let status = unsafe {
            std::mem::transmute::<*mut c_void, unsafe extern "C" fn($($type),*) -> c_int>(address)($($argument),*)
        };
        if status != 0 {
            return Err($driver.failure($name, status));
        }
    }};
}

/// Prints a line on the driver and its devices, and leaves one block on the first device and one on the host.
pub fn main() -> Result<u8> {
    let driver = Driver::load()?;
    let (mut version, mut count) = (0, 0);
    call!(driver, c"cuInit", 0 => u32);
    call!(driver, c"cuDriverGetVersion", &mut version => *mut c_int);
    call!(driver, c"cuDeviceGetCount", &mut count => *mut c_int);

    let (mut device, mut name, mut total) = (0, [0u8; 256], 0);
    call!(driver, c"cuDeviceGet", &mut device => *mut c_int, 0 => c_int);
    call!(driver, c"cuDeviceGetName", name.as_mut_ptr() => *mut u8, 255 => c_int, device => c_int);
    call!(driver, c"cuDeviceTotalMem_v2", &mut total => *mut u64, device => c_int);

    let (mut context, mut address) = (ptr::null_mut(), 0);
    call!(driver, c"cuDevicePrimaryCtxRetain", &mut context => *mut *mut c_void, device => c_int);
    call!(driver, c"cuCtxSetCurrent", context => *mut c_void);
    call!(driver, c"cuMemAlloc_v2", &mut address => *mut u64, DEVICE_BYTES => u64);
    std::hint::black_box(vec![1u8; HOST_BYTES as usize].leak());

    let name = CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy();
    let others = if count > 1 { format!(", and {} more", count - 1) } else { String::new() };
    let (major, minor) = (version / 1000, version % 1000 / 10);
    terminal::print(format!("CUDA {major}.{minor} on {name} ({}){others}\n", size(total))).map(|()| 0)
}

impl Driver {
    fn load() -> Result<Self> {
        // SAFETY: the name is terminated, and `dlerror` has a message after a failure.
        unsafe {
            let library = libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_NOW);
            if library.is_null() {
                return Err(Failure::new(CStr::from_ptr(libc::dlerror()).to_string_lossy()));
            }
            Ok(Self(library))
        }
    }

    fn symbol(&self, name: &CStr) -> Result<*mut c_void> {
        // SAFETY: the handle is from `dlopen`, and the name is terminated.
        let address = unsafe { libc::dlsym(self.0, name.as_ptr()) };
        if address.is_null() {
            Err(Failure::new(format_args!("the driver has no {name:?}")))
        } else {
            Ok(address)
        }
    }

    fn failure(&self, function: &CStr, status: c_int) -> Failure {
        type Describe = unsafe extern "C" fn(c_int, *mut *const c_char) -> c_int;
        let mut text = ptr::null();
        // SAFETY: that is the function's signature, and it gives null or a static string.
        let words = unsafe {
            if let Ok(address) = self.symbol(c"cuGetErrorString") {
                std::mem::transmute::<*mut c_void, Describe>(address)(status, &mut text);
            }
            if text.is_null() { c"an unknown error" } else { CStr::from_ptr(text) }
        };
        Failure::new(format_args!("{}: {} ({status})", function.to_string_lossy(), words.to_string_lossy()))
    }
}
