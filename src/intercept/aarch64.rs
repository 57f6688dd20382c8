//! The bodies of the naked exports, for aarch64. `hint #34` is `bti c`, which older cores ignore.

#[doc(hidden)]
#[macro_export]
macro_rules! __jump {
    ($target:path) => {
        ::core::arch::naked_asm!("hint #34", "b {}", sym $target)
    };
}

/// Calls `answer` with the first two arguments and the return address. It gives the result in `x0`, or else 0
/// and in `x1` the function to jump to.
#[doc(hidden)]
#[macro_export]
macro_rules! __dlsym_stub {
    ($answer:path) => {
        ::core::arch::naked_asm!(
            ".cfi_startproc",
            "hint #34",
            "stp x29, x30, [sp, #-48]!",
            ".cfi_def_cfa_offset 48",
            ".cfi_offset x29, -48",
            ".cfi_offset x30, -40",
            "mov x29, sp",
            "stp x0, x1, [sp, #16]",
            "str x2, [sp, #32]",
            "mov x2, x30",
            "bl {}",
            "mov x17, x0",
            "mov x16, x1",
            "ldp x0, x1, [sp, #16]",
            "ldr x2, [sp, #32]",
            "ldp x29, x30, [sp], #48",
            ".cfi_def_cfa_offset 0",
            ".cfi_restore x29",
            ".cfi_restore x30",
            "cbnz x17, 2f",
            "br x16",
            "2:",
            "mov x0, x17",
            "ret",
            ".cfi_endproc",
            sym $answer,
        )
    };
}
