//! The hooks of `--host`: the malloc family, C++'s `new`, and anonymous `mmap`.
//!
//! They forward every call to whichever allocator the process has, and show a few to the recorder in the shim.
//! They are a library of their own so that a run without `--host` pays nothing for them.

#[cfg_attr(target_arch = "x86_64", path = "arch/x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "arch/aarch64.rs")]
#[macro_use]
mod arch;
mod bootstrap;
mod interface;
mod locked;
mod malloc;
mod mmap;
mod new;
mod next;
mod observe;
mod thread;

use interface::{Hooks, Recorder};

#[used]
#[unsafe(link_section = ".init_array")]
static AT_START: extern "C" fn() = {
    extern "C" fn look_up_everything() {
        next::malloc::look_up_all();
        mmap::look_up_all();
        new::look_up_all();
        locked::look_up_all();
    }
    look_up_everything
};

const _: interface::Attach = vramtrace_host_attach;

/// # Safety
/// If `version` is ours, `recorder` points to a table that lasts as long as the process.
#[unsafe(no_mangle)]
unsafe extern "C" fn vramtrace_host_attach(
    version: u32,
    recorder: *const Recorder,
) -> Option<&'static Hooks> {
    static HOOKS: Hooks = Hooks {
        set_mode: thread::set_mode,
        our_heap_bytes: observe::our_heap_bytes,
        real_malloc: malloc::real_malloc,
        sees_malloc: malloc::sees_malloc,
        release_with: observe::release_with,
        set_malloc_code: mmap::set_malloc_code,
    };
    (version == interface::VERSION).then(|| {
        // SAFETY: the caller's promise.
        observe::attach(unsafe { &*recorder });
        &HOOKS
    })
}
