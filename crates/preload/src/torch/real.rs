//! Finds the function that a hook stands in front of.

use std::ffi::{CStr, CString, c_int, c_void};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub struct Real {
    name: &'static CStr,
    address: AtomicUsize,
}

impl Real {
    pub const fn new(name: &'static CStr) -> Self {
        Self { name, address: AtomicUsize::new(0) }
    }

    #[inline]
    pub fn find(&self) -> Option<usize> {
        match self.address.load(Relaxed) {
            0 => self.search(),
            address => Some(address),
        }
    }

    /// For a hook with no way to go on alone. Its caller was linked to the function, so it is there.
    #[inline]
    pub fn require(&self) -> usize {
        self.find().unwrap_or_else(|| {
            vramtrace::options::say(format_args!("{:?} was called, but no library defines it", self.name));
            std::process::abort()
        })
    }

    /// Python loads PyTorch with `RTLD_LOCAL`, out of `RTLD_NEXT`'s sight, so ask each library by name.
    #[cold]
    fn search(&self) -> Option<usize> {
        let mut libraries = loaded_libraries();
        libraries.sort_by_key(|path| {
            !["/libc10.so", "/libtorch_cpu.so"].iter().any(|name| path.to_bytes().ends_with(name.as_bytes()))
        });
        let ours = library_of(loaded_libraries as *const () as usize);
        let address = libraries.iter().find_map(|path| {
            // SAFETY: both strings end in NUL, and `RTLD_NOLOAD` runs no code. The library that defines the
            // function is left open, so that the address stays good.
            unsafe {
                let library = libc::dlopen(path.as_ptr(), libc::RTLD_NOLOAD | libc::RTLD_LAZY);
                if library.is_null() {
                    return None;
                }
                let address = libc::dlsym(library, self.name.as_ptr()) as usize;
                if address != 0 && library_of(address) != ours {
                    return Some(address);
                }
                libc::dlclose(library);
                None
            }
        })?;
        self.address.store(address, Relaxed);
        Some(address)
    }
}

fn library_of(address: usize) -> usize {
    // SAFETY: all zeros is a valid `Dl_info`, and `dladdr` only compares the address.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        libc::dladdr(address as *const c_void, &mut info);
        info.dli_fbase as usize
    }
}

fn loaded_libraries() -> Vec<CString> {
    unsafe extern "C" fn note(info: *mut libc::dl_phdr_info, _: usize, paths: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid record, and `paths` is the vector below.
        unsafe {
            let path = (*info).dlpi_name;
            if !path.is_null() && *path != 0 {
                (*paths.cast::<Vec<CString>>()).push(CStr::from_ptr(path).to_owned());
            }
        }
        0
    }
    let mut paths = Vec::<CString>::new();
    // SAFETY: `note` expects this vector, which outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(note), (&raw mut paths).cast()) };
    paths
}
