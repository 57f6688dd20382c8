// Preloaded over the simulated GPU: says at exit how often the driver itself was asked for device memory.
#include <stdio.h>

unsigned long long vramtraceSimCalls(const char* name) __attribute__((weak));

__attribute__((destructor)) static void count(void) {
    if (!vramtraceSimCalls) return;
    unsigned long long calls =
        vramtraceSimCalls("cuMemCreate") + vramtraceSimCalls("cuMemAlloc") + vramtraceSimCalls("cuMemAllocAsync");
    if (calls) fprintf(stderr, "calls for memory: %llu\n", calls);
}
