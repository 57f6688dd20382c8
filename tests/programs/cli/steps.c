// Keeps argv[2] MiB in each of argv[1] steps. With "wait" it then takes as many steps again for each line of
// input, and with "oom" it ends on a request that no device can meet.
#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MIB (1ul << 20)
#define CHECK(call) if (call) abort()

static CUdeviceptr kept[4096];
static int count;

static void step(size_t bytes) {
    CUdeviceptr scratch;
    CHECK(cuMemAlloc(&scratch, 4 * MIB));
    if (bytes) CHECK(cuMemAlloc(&kept[count++], bytes)); // the leak
    CHECK(cuMemFree(scratch));
}

int main(int argc, char **argv) {
    const char *ending = argc > 3 ? argv[3] : "";
    CUcontext context;
    CUdeviceptr weights, vast;
    CHECK(cuInit(0));
    CHECK(cuDevicePrimaryCtxRetain(&context, 0));
    CHECK(cuCtxSetCurrent(context));
    CHECK(cuMemAlloc(&weights, 16 * MIB)); // the weights

    char line[16];
    for (int done = 0, steps = atoi(argv[1]);;) {
        step(atoi(argv[2]) * MIB);
        if (++done % steps) continue;
        printf("%d\n", getpid());
        fflush(stdout);
        if (strcmp(ending, "wait") || !fgets(line, sizeof line, stdin)) break;
    }
    if (!strcmp(ending, "oom")) CHECK(cuMemAlloc(&vast, MIB << 20) != CUDA_ERROR_OUT_OF_MEMORY);

    while (count) CHECK(cuMemFree(kept[--count]));
    CHECK(cuMemFree(weights));
    return 0;
}
