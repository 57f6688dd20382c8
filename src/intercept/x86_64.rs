//! The bodies of the naked exports, for x86-64.

#[doc(hidden)]
#[macro_export]
macro_rules! __jump {
    ($target:path) => {
        ::core::arch::naked_asm!("jmp {}", sym $target)
    };
}

/// Calls `answer`, which returns a hook in `rax` or else 0, and the real `dlsym` in `rdx`.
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
            "call {}",
            "mov rdi, [rsp]",
            "mov rsi, [rsp + 8]",
            "add rsp, 24",
            ".cfi_adjust_cfa_offset -24",
            "test rax, rax",
            "jnz 2f",
            "jmp rdx",
            "2:",
            "ret",
            ".cfi_endproc",
            sym $answer,
        )
    };
}
