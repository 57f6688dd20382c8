// A loop whose only allocation is made by one call, so that every pass has the very same stack.
#include <cuda.h>

int main(void) {
    CUcontext context;
    if (cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context)) return 1;
    for (int pass = 0; pass < 20; pass++) {
        CUdeviceptr block;
        if (cuMemAllocAsync(&block, 4096, 0) || cuMemFreeAsync(block, 0)) return 1;
    }
    return 0;
}
