//! The driver's entry points, taken over: by export, through `dlsym`, and through `cuGetProcAddress`.
//!
//! Nothing here runs until the program calls the driver or looks up one of the names in [`names`].

#[cfg(target_arch = "aarch64")]
mod aarch64;
pub mod hooks;
pub mod linker;
mod names;
mod serve;
#[cfg(target_arch = "x86_64")]
mod x86_64;

use crate::allocator::engine::Engine;
use crate::allocator::record;
use crate::cuda::loader;
use crate::cuda::objects::Object;
pub use vramtrace_capture::AttachMode;

/// Serves and records this program's CUDA allocations, as `#[global_allocator]` does for the heap.
///
/// Write it once, outside any function, in a binary, example or test. Whatever then allocates through the CUDA
/// driver, cudarc and candle included, is served from vramtrace's pool, and a report is printed at exit. It has
/// no effect in a `cdylib`, whose symbols the loader does not prefer to the driver's.
///
/// ```
/// vramtrace::install!();
///
/// fn main() {
///     // Use cudarc or candle as before.
/// }
/// ```
///
/// Like any library, vramtrace takes its host memory from the global allocator. If yours counts, has a limit or
/// calls CUDA, name it here in place of `#[global_allocator]`. Recording and the search for holders then use malloc.
///
/// ```
/// static MINE: std::alloc::System = std::alloc::System;
///
/// vramtrace::install!(global_allocator = MINE);
///
/// fn main() {}
/// ```
#[macro_export]
macro_rules! install {
    () => {
        $crate::__interpose!(Installed);
    };
    (global_allocator = $own:path) => {
        $crate::install!();

        #[global_allocator]
        static VRAMTRACE_HEAP: $crate::internal::exports::SeparateHeap =
            $crate::internal::exports::SeparateHeap(&$own);
    };
}

/// Defines the hooked symbols in the calling crate. A library that defined them itself would take them over in
/// every program that links it.
#[doc(hidden)]
#[macro_export]
macro_rules! __interpose {
    ($way:ident) => {
        const _: () = {
            $crate::__hooked_names!($crate::__export_hooks);

            // A wrapper with a frame of its own would change what `RTLD_NEXT` means to its callers.
            #[unsafe(naked)]
            #[unsafe(no_mangle)]
            unsafe extern "C" fn dlsym() {
                $crate::__dlsym_stub!($crate::internal::exports::answer_dlsym)
            }

            #[unsafe(naked)]
            #[unsafe(no_mangle)]
            unsafe extern "C" fn dlvsym() {
                $crate::__dlsym_stub!($crate::internal::exports::answer_dlvsym)
            }

            #[unsafe(naked)]
            #[unsafe(no_mangle)]
            unsafe extern "C" fn dlclose() {
                $crate::__jump!($crate::internal::exports::close_library)
            }

            #[used]
            #[unsafe(link_section = ".init_array")]
            static AT_LOAD: extern "C" fn() = {
                extern "C" fn at_load() {
                    $crate::internal::exports::at_load($crate::internal::exports::AttachMode::$way);
                }
                at_load
            };
        };
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __export_hooks {
    ($($symbol:ident = $name:literal since $version:literal $stream:ident;)*) => {$(
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $symbol() {
            $crate::__jump!($crate::internal::exports::$symbol)
        }
    )*};
}

/// Runs as the program or the shim is loaded, in every process, so it starts nothing.
pub fn at_load(way: AttachMode) {
    record::arrive(way);
    if way != AttachMode::Installed || hooks_are_reached() {
        Engine::expect_hooks();
    }
    serve::choose_pytorch_backend();
}

/// The loader prefers an executable's symbols, but not those of a library that is opened later.
fn hooks_are_reached() -> bool {
    // SAFETY: RTLD_DEFAULT is a handle.
    let first_dlsym = || unsafe { loader::symbol(libc::RTLD_DEFAULT, c"dlsym") }.and_then(Object::containing);
    Object::own().is_some_and(|own| own.path().is_empty() || first_dlsym() == Some(own))
}
