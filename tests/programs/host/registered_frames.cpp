// Registers unwind tables as a JIT does, and unwinds on a coroutine's stack. libgcc then mallocs while holding
// its lock, in a place where only libgcc could read the stack.
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <ucontext.h>
#include <unwind.h>

extern "C" void __register_frame(void *);

static char generated_code[64], stack[256 << 10];

struct Tables {
    std::uint32_t cie_length = 12, cie_id = 0;
    std::uint8_t cie[8] = {1, 0, 1, 0x78, 16, 0, 0, 0};
    std::uint32_t fde_length = 20, fde_cie = 20;
    char *start = generated_code;
    std::uint64_t size = sizeof generated_code;
    std::uint32_t end = 0;
};

static void coroutine() {
    static Tables tables;
    __register_frame(&tables);
    // Not `throw`, whose first malloc would have the hook sort the tables before libgcc does.
    _Unwind_Backtrace([](_Unwind_Context *, void *) { return _URC_NO_REASON; }, nullptr);
    std::puts("unwound");
}

int main() {
    void *volatile first = std::malloc(100);
    std::free(first);
    ucontext_t caller, callee;
    getcontext(&callee);
    callee.uc_stack = {stack, 0, sizeof stack};
    callee.uc_link = &caller;
    makecontext(&callee, coroutine, 0);
    return swapcontext(&caller, &callee);
}
