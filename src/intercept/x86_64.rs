//! The bodies of the naked exports, for x86-64.

#[doc(hidden)]
#[macro_export]
macro_rules! __jump {
    ($target:path) => {
        ::core::arch::naked_asm!("jmp {}", sym $target)
    };
}

/// Calls `answer` with the first two arguments and the return address. It gives the result in `rax`, or else 0
/// and in `rdx` the function to jump to.
#[doc(hidden)]
#[macro_export]
macro_rules! __dlsym_stub {
    ($answer:path) => {
        ::core::arch::naked_asm!(
            ".cfi_startproc",
            "sub rsp, 24",
            ".cfi_adjust_cfa_offset 24",
            "mov [rsp], rdi",
            "mov [rsp + 8], rsi",
            "mov [rsp + 16], rdx",
            "mov rdx, [rsp + 24]",
            "call {}",
            "mov r11, rdx",
            "mov rdi, [rsp]",
            "mov rsi, [rsp + 8]",
            "mov rdx, [rsp + 16]",
            "add rsp, 24",
            ".cfi_adjust_cfa_offset -24",
            "test rax, rax",
            "jnz 2f",
            "jmp r11",
            "2:",
            "ret",
            ".cfi_endproc",
            sym $answer,
        )
    };
}
