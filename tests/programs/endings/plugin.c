// A library that is unloaded while a block of its own is live.
#include <cuda.h>
#include <stdlib.h>

void plugin_allocate(void) {
    CUdeviceptr block;
    if (cuMemAlloc(&block, 3 << 20) != CUDA_SUCCESS) abort(); // left behind
}
