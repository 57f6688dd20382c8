// Stream-ordered allocation through the driver's entry points, which vramtrace's shim takes over.
#pragma once

#include <cuda.h>

#include "worker.hpp"

#define LOOK_UP(name) reinterpret_cast<decltype(&name)>(dlsym(library, #name))

struct Driver {
  struct Lane {
    decltype(&cuMemAllocAsync) allocate_async;
    decltype(&cuMemFreeAsync) free_async;
    CUstream stream;

    void* allocate(size_t bytes) {
      CUdeviceptr address;
      check(allocate_async(&address, bytes, stream), "cuMemAllocAsync");
      return reinterpret_cast<void*>(address);
    }
    void free(void* address, size_t) {
      check(free_async(reinterpret_cast<CUdeviceptr>(address), stream), "cuMemFreeAsync");
    }
  };

  void* library = dlopen("libcuda.so.1", RTLD_NOW);
  CUcontext context;

  Driver() {
    check(!library, "loading libcuda.so.1");
    check(LOOK_UP(cuInit)(0), "cuInit");
    check(LOOK_UP(cuDevicePrimaryCtxRetain)(&context, 0), "cuDevicePrimaryCtxRetain");
  }

  Lane lane() {
    Lane lane{LOOK_UP(cuMemAllocAsync), LOOK_UP(cuMemFreeAsync), nullptr};
    check(LOOK_UP(cuCtxSetCurrent)(context), "cuCtxSetCurrent");
    check(LOOK_UP(cuStreamCreate)(&lane.stream, CU_STREAM_NON_BLOCKING), "cuStreamCreate");
    return lane;
  }

  uint64_t peak_reserved() {
    CUmemoryPool pool;
    uint64_t bytes;
    check(LOOK_UP(cuDeviceGetDefaultMemPool)(&pool, 0), "cuDeviceGetDefaultMemPool");
    check(LOOK_UP(cuMemPoolGetAttribute)(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH, &bytes), "cuMemPoolGetAttribute");
    return bytes;
  }
};
