//! The LD_PRELOAD library: the driver hooks of `install!()`, the PyTorch hooks and the bridge to Python.

mod host;
mod pages;
mod python;
mod torch;

use vramtrace_native::memory;

vramtrace::__interpose!(Shim);
vramtrace::__serve_library!();

#[global_allocator]
static ALLOCATOR: pages::Pages = pages::Pages;

#[used]
#[unsafe(link_section = ".init_array")]
static START: extern "C" fn() = start;

extern "C" fn start() {
    extern "C" fn in_child() {
        torch::forked();
        host::forked();
        python::forked();
    }
    // SAFETY: the handler only resets this library's own state.
    unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
    vramtrace::internal::record::on_walk_due(python::request);
    vramtrace::internal::record::on_watch(torch::reads::watch);
    python::note_start();
    host::start();
}

/// A worker of `multiprocessing` ends here. Without its status it could not be told from one that was killed.
#[unsafe(no_mangle)]
extern "C" fn _exit(status: std::ffi::c_int) -> ! {
    vramtrace::internal::record::leaving(status);
    // SAFETY: this is the same function under its standard name, which the C library binds to its own.
    unsafe { _Exit(status) }
}

unsafe extern "C" {
    fn _Exit(status: std::ffi::c_int) -> !;
}
