// An ordinary program on the runtime. It frees blocks that kernels still use, and keeps one more each step.
#include <cuda_runtime_api.h>
#include <dlfcn.h>

#include <cstring>
#include <vector>

#include "timing.h"

constexpr size_t BYTES = 1 << 16;
constexpr int STEPS = 40;

#ifdef __CUDACC__
__global__ void slow_copy(unsigned char *to, const volatile unsigned char *from) {
    for (long long began = clock64(); clock64() - began < 2000000;) {}
    for (size_t i = threadIdx.x; i < BYTES; i += blockDim.x) to[i] = from[i];
}
#endif

static void copy_late(unsigned char *to, unsigned char *from, cudaStream_t stream) {
#ifdef __CUDACC__
    slow_copy<<<1, 256, 0, stream>>>(to, from);
    OK(cudaGetLastError());
#else
    OK(cudaMemcpyAsync(to, from, BYTES, cudaMemcpyDeviceToDevice, stream));
#endif
}

static void say_who_answers(const char *name) {
    void *function;
    Dl_info found;
#if CUDART_VERSION >= 12050
    OK(cudaGetDriverEntryPointByVersion(name, &function, 12000, cudaEnableDefault, nullptr));
#else
    OK(cudaGetDriverEntryPoint(name, &function, cudaEnableDefault));
#endif
    bool hooked = dladdr(function, &found) && strstr(found.dli_fname, "vramtrace_preload");
    printf("seen cudaGetDriverEntryPoint: gives the %s function\n", hooked ? "shim's" : "driver's");
}

// Made before main(), so destroyed after every exit handler that main() or the runtime registers.
static struct FreedLate {
    ~FreedLate() { printf("seen cudaFree in a static destructor: result %d\n", cudaFree(nullptr)); }
} late;

int main() {
    cudaStream_t streams[2];
    for (cudaStream_t &stream : streams) OK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    std::vector<unsigned char *> kept(STEPS);
    for (int step = 0; step < STEPS; step++) {
        unsigned char *scratch;
        OK(cudaMalloc((void **)&kept[step], 3 * MiB));
        OK(cudaMalloc((void **)&scratch, BYTES));
        OK(cudaMemsetAsync(scratch, step, BYTES, streams[step % 2]));
        copy_late(kept[step], scratch, streams[step % 2]);
        OK(cudaFree(scratch));
    }
    int right = 0;
    for (int step = 0; step < STEPS; step++) {
        std::vector<unsigned char> seen(BYTES);
        OK(cudaMemcpy(seen.data(), kept[step], BYTES, cudaMemcpyDeviceToHost));
        right += size_t(std::count(seen.begin(), seen.end(), step)) == BYTES;
    }
    printf("%d of %d steps kept their values\n", right, STEPS);

    void *nothing = &right;
    int result = cudaMalloc(&nothing, 0);
    printf("seen cudaMalloc of 0 bytes: result %d, pointer %p\n", result, nothing);
    say_who_answers("cuMemAlloc");
    return right != STEPS;
}
