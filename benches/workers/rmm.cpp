// RMM's pool over cudaMalloc.
#include <rmm/mr/device/cuda_memory_resource.hpp>
#include <rmm/mr/device/pool_memory_resource.hpp>

#include "worker.hpp"

// librmm.so has NVIDIA's runtime linked in statically, and that needs a real driver. So the few RMM functions
// that call CUDA are defined here instead, where they use the shared runtime. None is on the timed path.
namespace rmm {
cuda_device_id get_current_cuda_device() { return cuda_device_id{0}; }
int get_num_cuda_devices() { return 1; }
cuda_set_device_raii::cuda_set_device_raii(cuda_device_id device) : old_device_{device} {}
cuda_set_device_raii::~cuda_set_device_raii() noexcept {}
}  // namespace rmm

struct Rmm {
  using Pool = rmm::mr::pool_memory_resource<rmm::mr::cuda_memory_resource>;

  struct Lane {
    Pool& pool;
    rmm::cuda_stream_view stream;

    void* allocate(size_t bytes) { return pool.allocate(bytes, stream); }
    void free(void* address, size_t bytes) { pool.deallocate(address, bytes, stream); }
  };

  rmm::mr::cuda_memory_resource upstream;
  Pool pool{&upstream, half_the_device()};

  // The initial pool size that RMM recommends. A pool that starts small grows in pieces that never merge, and
  // is slower.
  static size_t half_the_device() {
    size_t free, total;
    check(cudaMemGetInfo(&free, &total), "cudaMemGetInfo");
    return total / 2;
  }

  Lane lane() {
    cudaStream_t stream;
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "cudaStreamCreateWithFlags");
    return {pool, stream};
  }

  uint64_t peak_reserved() { return pool.pool_size(); }
};

int main(int, char** argv) { return serve<Rmm>(argv[1], atoi(argv[2])); }
