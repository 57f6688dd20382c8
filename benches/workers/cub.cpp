// CUB's caching allocator, with bins that double and no limit on the cache, so that every size is cached.
#include <cuda_runtime_api.h>

#include <cub/util_allocator.cuh>

#include "worker.hpp"

struct Cub {
  struct Lane {
    cub::CachingDeviceAllocator& cache;
    cudaStream_t stream;

    void* allocate(size_t bytes) {
      void* address;
      check(cache.DeviceAllocate(&address, bytes, stream), "DeviceAllocate");
      return address;
    }
    void free(void* address, size_t) { check(cache.DeviceFree(address), "DeviceFree"); }
  };

  cub::CachingDeviceAllocator cache{2u, 9u};

  Lane lane() {
    cudaStream_t stream;
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "cudaStreamCreateWithFlags");
    return {cache, stream};
  }

  uint64_t peak_reserved() { return cache.cached_bytes[0].live + cache.cached_bytes[0].free; }
};

int main(int, char** argv) { return serve<Cub>(argv[1], atoi(argv[2])); }
