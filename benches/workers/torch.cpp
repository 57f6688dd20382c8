// PyTorch's caching allocator. Built as a program, and as a library for Python and for the criterion
// benchmark.
#include <c10/cuda/CUDACachingAllocator.h>

#include "worker.hpp"

namespace cache = c10::cuda::CUDACachingAllocator;

struct Torch {
  struct Lane {
    cudaStream_t stream;

    void* allocate(size_t bytes) try {
      return cache::raw_alloc_with_stream(bytes, stream);
    } catch (const c10::OutOfMemoryError&) {
      out_of_memory();
    }
    void free(void* address, size_t) { cache::raw_delete(address); }
  };

  Torch() { cache::init(1); }

  Lane lane() {
    cudaStream_t stream;
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "cudaStreamCreateWithFlags");
    return {stream};
  }

  uint64_t peak_reserved() { return cache::getDeviceStats(0).reserved_bytes[0].peak; }
};

extern "C" int serve_torch(const char* path, int threads) { return serve<Torch>(path, threads); }

extern "C" void* torch_allocate(size_t bytes) {
  static Torch::Lane lane = Torch().lane();
  return lane.allocate(bytes);
}

extern "C" void torch_free(void* address) { cache::raw_delete(address); }

int main(int, char** argv) { return serve_torch(argv[1], atoi(argv[2])); }
