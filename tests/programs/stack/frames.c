// Frames that are hard to unwind. Each function calls `back(state)` from inside one.
#define _GNU_SOURCE
#include <alloca.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>

typedef void Callback(void *);
#define KEEP(pointer) __asm__ volatile("" : : "r"(pointer) : "memory")
#define FRAME __attribute__((noinline, noclone))

FRAME void with_alloca(Callback *back, void *state, size_t size) {
    KEEP(alloca(size));
    back(state);
}

// Both routes reach `back` at the same stack pointer, and each leaves its return addresses behind where the
// other's alloca does not overwrite them.
static FRAME void down_to(Callback *back, void *state, char *floor) {
    KEEP(alloca((char *)__builtin_frame_address(0) - floor));
    back(state);
}

static FRAME void detour(Callback *back, void *state, char *floor) {
    char padding[512];
    KEEP(padding);
    down_to(back, state, floor);
}

FRAME void same_depth_twice(Callback *back, void *state, size_t rounds) {
    void (*volatile routes[])(Callback *, void *, char *) = {detour, down_to};
    char *floor = (char *)__builtin_frame_address(0) - 8192;
    for (size_t round = 0; round < rounds; round++) routes[round % 2](back, state, floor);
}

FRAME void realigned(Callback *back, void *state, size_t size) {
    _Alignas(64) char aligned[64];
    KEEP(aligned);
    KEEP(alloca(size));
    back(state);
}

FRAME void huge_frame(Callback *back, void *state, size_t size) {
    char locals[600 << 10];
    KEEP(locals + size);
    back(state);
}

static __thread Callback *pending;
static __thread void *pending_state;

static void run_pending(int signal) {
    (void)signal;
    pending(pending_state);
}

// On a stack of its own if `stack_size` is not zero.
FRAME void in_signal_handler(Callback *back, void *state, size_t stack_size) {
    stack_t before, own = {.ss_sp = malloc(stack_size), .ss_size = stack_size};
    struct sigaction action = {.sa_handler = run_pending, .sa_flags = stack_size ? SA_ONSTACK : 0};
    pending = back, pending_state = state;
    if (stack_size) sigaltstack(&own, &before);
    sigaction(SIGUSR2, &action, NULL);
    raise(SIGUSR2);
    if (stack_size) sigaltstack(&before, NULL);
    free(own.ss_sp);
}

FRAME void in_coroutine(Callback *back, void *state, size_t stack_size) {
    ucontext_t caller, coroutine;
    void *stack = mmap(NULL, stack_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    getcontext(&coroutine);
    coroutine.uc_stack = (stack_t){.ss_sp = stack, .ss_size = stack_size};
    coroutine.uc_link = &caller;
    pending = back, pending_state = state;
    makecontext(&coroutine, (void (*)(void))run_pending, 1, 0);
    swapcontext(&caller, &coroutine);
    munmap(stack, stack_size);
}

static inline __attribute__((always_inline)) void inner(Callback *back, void *state) {
    back(state); // the inlined call
}

FRAME void with_inlined_call(Callback *back, void *state, size_t unused) {
    (void)unused;
    inner(back, state); // the outer call
}

#ifdef __x86_64__
__asm__(".text\n"
        // No call-frame information, and the third argument where a frame pointer would be.
        ".globl with_wild_frame_pointer\n"
        "with_wild_frame_pointer:\n"
        "  push %rbp; mov %rdx, %rbp; mov %rdi, %rax; mov %rsi, %rdi; call *%rax; pop %rbp; ret\n"
        // No call-frame information, but a frame pointer, as generated code has.
        ".globl with_only_frame_pointer\n"
        "with_only_frame_pointer:\n"
        "  push %rbp; mov %rsp, %rbp; mov %rdi, %rax; mov %rsi, %rdi; call *%rax; pop %rbp; ret\n"
        ".globl based_on_rbx\n"
        "based_on_rbx:\n"
        "  .cfi_startproc; push %rbx; .cfi_def_cfa_offset 16; .cfi_offset rbx, -16\n"
        "  mov %rsp, %rbx; .cfi_def_cfa_register rbx\n"
        "  sub %rdx, %rsp; mov %rdi, %rax; mov %rsi, %rdi; call *%rax\n"
        "  mov %rbx, %rsp; pop %rbx; .cfi_def_cfa rsp, 8; ret; .cfi_endproc\n");
#endif
