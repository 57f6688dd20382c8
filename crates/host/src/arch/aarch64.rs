//! Access to thread-local state, and entry points that pass on their return address.

use std::arch::asm;

#[inline(always)]
pub fn thread() -> *mut u8 {
    let thread;
    // SAFETY: the initial-exec sequence of the ABI, for a library loaded at start-up.
    unsafe {
        asm!(
            "adrp {0}, :gottprel:vramtrace_host_thread",
            "ldr {0}, [{0}, #:gottprel_lo12:vramtrace_host_thread]",
            "mrs {1}, tpidr_el0",
            "add {0}, {0}, {1}",
            out(reg) thread,
            out(reg) _,
            options(pure, nomem, nostack),
        );
    }
    thread
}

/// Exports `$name`, a function of `$count` arguments that calls `$body` with its return address as one more.
macro_rules! export_with_caller {
    ($name:literal, $count:literal, $body:path) => {
        const _: () = {
            #[unsafe(export_name = $name)]
            #[unsafe(naked)]
            unsafe extern "C" fn entry() {
                std::arch::naked_asm!(".cfi_startproc", concat!("mov x", $count, ", x30"), "b {}", ".cfi_endproc", sym $body)
            }
        };
    };
}
