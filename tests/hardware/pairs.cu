// Times an allocation and its free: through the runtime or, built WITH_PYTORCH, through PyTorch's allocator.
#ifdef WITH_PYTORCH
#include <c10/cuda/CUDACachingAllocator.h>
#endif
#include <cuda_runtime_api.h>

#include <cstdint>

#include "timing.h"

template <class Pair> static void measure(const char *name, int count, Pair pair) {
    auto time = [&](size_t bytes) { return nanoseconds_each(count, [&] { pair(bytes); }); };
    printf("%s: %.0f at 4 KiB, %.0f at 16 MiB\n", name, time(4096), time(16 * MiB));
}

int main(int, char **arguments) {
    int count = atoi(arguments[1]);
#ifdef WITH_PYTORCH
    namespace cache = c10::cuda::CUDACachingAllocator;
    cache::init(1);
    measure("PyTorch's allocator", count, [](size_t bytes) { cache::raw_delete(cache::raw_alloc(bytes)); });
#else
    void *block;
    measure("cudaMalloc", count / 4, [&](size_t bytes) {
        OK(cudaMalloc(&block, bytes));
        OK(cudaFree(block));
    });

    cudaStream_t stream;
    cudaMemPool_t pool;
    OK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    OK(cudaDeviceGetDefaultMemPool(&pool, 0));
    auto pair = [&](size_t bytes) {
        OK(cudaMallocAsync(&block, bytes, stream));
        OK(cudaFreeAsync(block, stream));
    };
    auto pair_and_wait = [&](size_t bytes) {
        pair(bytes);
        OK(cudaStreamSynchronize(stream));
    };
    measure("cudaMallocAsync", count, pair);
    // By default the driver's pool gives its memory back at each wait.
    measure("cudaMallocAsync and a wait, default threshold", count / 4, pair_and_wait);
    uint64_t keep_all = UINT64_MAX;
    OK(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &keep_all));
    measure("cudaMallocAsync and a wait, highest threshold", count / 4, pair_and_wait);
#endif
}
