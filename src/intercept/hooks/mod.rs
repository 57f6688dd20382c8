//! The functions that stand in for the driver's. Each turns raw arguments into a call to the engine.

#![allow(non_snake_case)]

/// Defines hooks. Each body gets the engine, and a closure that forwards the call to the real driver. A body
/// may dereference a pointer argument that is not null, or any once the driver has succeeded.
macro_rules! hooks {
    ($(fn $names:tt $arguments:tt |$engine:ident, $forward:ident| $body:block)*) => {
        $(hooks!(@define $names $arguments $engine, $forward, $body);)*
    };
    (@define [$($name:ident),*] $arguments:tt $engine:ident, $forward:ident, $body:block) => {
        $(hooks!(@define $name $arguments $engine, $forward, $body);)*
    };
    (@define $name:ident ($($argument:ident: $type:ty),*) $engine:ident, $forward:ident, $body:block) => {
        /// # Safety
        /// As for the driver's function of this name.
        #[allow(clippy::too_many_arguments)]
        pub unsafe extern "C" fn $name($($argument: $type),*) -> Status {
            let hook = || {
                let Ok($engine) = Engine::get() else { return Status::NOT_INITIALIZED };
                // SAFETY: the arguments are the program's own, and it keeps the driver's rules for them.
                unsafe {
                    let $forward = move || $engine.driver().$name($($argument),*);
                    if $engine.driver().is_calling_back() {
                        return $forward();
                    }
                    $body
                }
            };
            // A panic fails the call, instead of aborting the program.
            std::panic::catch_unwind(std::panic::AssertUnwindSafe(hook)).unwrap_or(Status::UNKNOWN)
        }
    };
}

mod consumers;
mod lifecycle;
pub(super) mod lookup;
mod memory;
mod queries;

pub use consumers::*;
pub use lifecycle::*;
pub use lookup::{cuGetProcAddress, cuGetProcAddress_v2};
pub use memory::*;
pub use queries::*;
