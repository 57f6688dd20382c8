// The runtime and cuBLAS, through NVIDIA's headers.
#include <cuda_runtime_api.h>

#include "libraries.h"
#include "scenario.h"

SCENARIO(device_properties_have_the_headers_layout) {
    cudaDeviceProp properties;
    OK(cudaGetDeviceProperties(&properties, 1));
    CHECK(sizeof properties == 1008 && strstr(properties.name, "simulated"));
    CHECK(properties.totalGlobalMem == 81920 * MiB && properties.major == 8 && properties.warpSize == 32);
    CHECK(properties.multiProcessorCount == 108 && properties.pciBusID == 2 && properties.l2CacheSize == 40 * MiB);
    CHECK(properties.sharedMemPerBlockOptin == 166912 && properties.memoryPoolsSupported && properties.ipcEventSupported);
}

SCENARIO(last_error_is_per_thread_and_clears) {
    void *block = &block;
    OK(cudaMalloc(&block, 0));
    CHECK(block == nullptr);
    GIVES(cudaErrorMemoryAllocation, cudaMalloc(&block, SIZE_MAX / 2));
    std::thread([] { OK(cudaGetLastError()); }).join();
    OK(cudaFree(nullptr));
    GIVES(cudaErrorMemoryAllocation, cudaGetLastError());
    OK(cudaGetLastError());
}

SCENARIO(reset_frees_and_the_runtime_starts_again) {
    void *block;
    int device;
    cudaPointerAttributes attributes;
    OK(cudaSetDevice(1));
    size_t before = free_bytes();
    OK(cudaMalloc(&block, 64 * MiB));
    OK(cudaPointerGetAttributes(&attributes, block));
    CHECK(attributes.type == cudaMemoryTypeDevice && attributes.device == 1);
    OK(cudaDeviceReset());
    GIVES(cudaErrorInvalidValue, cudaFree(block));
    OK(cudaGetDevice(&device));
    CHECK(device == 1 && free_bytes() == before);
}

SCENARIO(small_products_are_computed) {
    float host[] = {1, 2, 3, 4, 5, 6, 1, 1, 1, 1}, *on_gpu, alpha = 2, beta = 1;
    void *handle;
    OK(cudaMalloc(reinterpret_cast<void **>(&on_gpu), sizeof host));
    OK(cudaMemcpy(on_gpu, host, sizeof host, cudaMemcpyDefault));
    OK(cublasCreate_v2(&handle));
    OK(cublasSgemm_v2(handle, CUBLAS_OP_T, CUBLAS_OP_N, 2, 2, 3, &alpha, on_gpu, 3, on_gpu, 3, &beta, on_gpu + 6, 2));
    OK(cudaMemcpy2D(host, 8, on_gpu + 6, 8, 8, 2, cudaMemcpyDefault));
    CHECK(host[0] == 29 && host[1] == 65 && host[2] == 65 && host[3] == 155);
}

int main(int count, char **arguments) { return run_scenario(count, arguments); }
