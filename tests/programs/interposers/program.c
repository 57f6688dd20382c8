// Allocates through one route to the driver, and prints each result. Argument: linked, dlsym or request.
#define _GNU_SOURCE
#include <cuda.h>
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

int main(int count, char **arguments) {
    CUresult (*allocate)(CUdeviceptr *, size_t) = cuMemAlloc;
    CUresult (*allocate_async)(CUdeviceptr *, size_t, CUstream) = cuMemAllocAsync;
    void *driver = dlopen("libcuda.so.1", RTLD_LAZY);
    CUcontext context;
    if (cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context)) return 1;
    if (strcmp(arguments[1], "dlsym") == 0) {
        allocate = dlsym(driver, "cuMemAlloc_v2");
        allocate_async = dlsym(driver, "cuMemAllocAsync");
        printf("other names %s\n", dlsym(driver, "quota_is_loaded") ? "reach it" : "do not reach it");
    } else if (strcmp(arguments[1], "request") == 0) {
        cuGetProcAddress("cuMemAlloc", (void **)&allocate, 12000, 0, NULL);
        cuGetProcAddress("cuMemAllocAsync", (void **)&allocate_async, 12000, 0, NULL);
    }
    CUdeviceptr block;
    printf("too much: %d %d\n", allocate(&block, 1 << 30), allocate_async(&block, 1 << 30, 0));
    for (int round = 0; round < 3; round++) {
        if (allocate(&block, 1 << 20) || cuMemFree(block)) return 1;
        if (allocate_async(&block, 1 << 20, 0) || cuMemFreeAsync(block, 0)) return 1;
    }
    return allocate(&block, 3 << 20) || allocate_async(&block, 5 << 20, 0);
}
