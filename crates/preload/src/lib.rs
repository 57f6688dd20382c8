//! The LD_PRELOAD library: the driver hooks of `install!()`, the PyTorch hooks and the bridge to Python.

mod host;
mod memory;
mod pages;
mod python;
mod torch;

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
    vramtrace::allocator::record::on_walk_due(python::request);
    python::note_start();
    host::start();
}
