// A kernel that writes wherever it is told, for the tests of guard mode.
#ifndef VT_FOOTPRINT
#define VT_FOOTPRINT(...)
#endif

extern "C" __global__ void vt_scribble(unsigned char* block, long long offset, unsigned bytes) {
    VT_FOOTPRINT(writes(block + offset, bytes));
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < bytes) block[offset + i] = 1;
}
