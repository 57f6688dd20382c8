//! Access to thread-local state, and entry points that pass on their return address.

use std::arch::asm;

#[inline(always)]
pub fn thread() -> *mut u8 {
    let thread;
    // SAFETY: the initial-exec sequence of the ABI, for a library loaded at start-up.
    unsafe {
        asm!(
            "mov {0}, qword ptr [rip + vramtrace_host_thread@GOTTPOFF]",
            "add {0}, qword ptr fs:[0]",
            out(reg) thread,
            options(pure, nomem, nostack),
        );
    }
    thread
}

/// Exports `$name`, a function of `$count` arguments that calls `$body` with its return address as one more.
macro_rules! export_with_caller {
    ($name:literal, 1, $body:path) => { export_with_caller!(@ $name, $body, "mov rsi, [rsp]", "jmp {}"); };
    ($name:literal, 2, $body:path) => { export_with_caller!(@ $name, $body, "mov rdx, [rsp]", "jmp {}"); };
    ($name:literal, 3, $body:path) => { export_with_caller!(@ $name, $body, "mov rcx, [rsp]", "jmp {}"); };
    ($name:literal, 5, $body:path) => { export_with_caller!(@ $name, $body, "mov r9, [rsp]", "jmp {}"); };
    ($name:literal, 6, $body:path) => {
        export_with_caller!(
            @ $name, $body,
            "push qword ptr [rsp]", ".cfi_adjust_cfa_offset 8", "call {}", "pop rcx", ".cfi_adjust_cfa_offset -8", "ret"
        );
    };
    (@ $name:literal, $body:path, $($line:literal),+) => {
        const _: () = {
            #[unsafe(export_name = $name)]
            #[unsafe(naked)]
            unsafe extern "C" fn entry() {
                std::arch::naked_asm!(".cfi_startproc", $($line),+, ".cfi_endproc", sym $body)
            }
        };
    };
}
