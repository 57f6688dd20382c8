// Uses the driver's allocators in the way that its argument names, for the report to describe.
#include <assert.h>
#include <cuda.h>
#include <string.h>

#define OK(call) assert((call) == CUDA_SUCCESS)
#define REFUSED(call) assert((call) == CUDA_ERROR_INVALID_VALUE)
#define MiB ((size_t)1 << 20)

static CUcontext context;
static CUdeviceptr block;
static const CUmemAllocationProp on_device = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                              .location = {CU_MEM_LOCATION_TYPE_DEVICE}};

static void map(CUdeviceptr *address, CUmemGenericAllocationHandle handle, size_t bytes) {
    OK(cuMemAddressReserve(address, bytes, 0, 0, 0));
    OK(cuMemMap(*address, bytes, 0, handle, 0));
}

static void every_kind(int free_them) {
    CUdeviceptr plain, huge, ordered, pitched, managed, named, mapped, alias;
    void *pinned;
    size_t pitch;
    CUmemoryPool pool;
    CUmemGenericAllocationHandle handle, retained, unmapped;
    OK(cuDeviceGetDefaultMemPool(&pool, 0));
    OK(cuMemAlloc(&plain, 1000));
    OK(cuMemAlloc(&huge, 2048 * MiB));
    OK(cuMemAllocAsync(&ordered, 3 * MiB, 0));
    OK(cuMemAllocPitch(&pitched, &pitch, 1000, 100, 4));
    OK(cuMemAllocManaged(&managed, 5 * MiB, CU_MEM_ATTACH_GLOBAL));
    OK(cuMemAllocFromPoolAsync(&named, 7 * MiB, pool, 0));
    OK(cuMemAllocHost(&pinned, 9 * MiB));
    OK(cuMemCreate(&unmapped, 10 * MiB, &on_device, 0));
    OK(cuMemCreate(&handle, 12 * MiB, &on_device, 0));
    map(&mapped, handle, 12 * MiB);
    map(&alias, handle, 12 * MiB);
    OK(cuMemRetainAllocationHandle(&retained, (void *)alias));
    OK(cuMemRelease(handle));
    OK(cuMemRelease(retained));
    OK(cuMemUnmap(mapped, 12 * MiB));
    if (!free_them) return;
    OK(cuMemFree(plain));
    OK(cuMemFreeAsync(huge, 0));
    OK(cuMemFreeAsync(ordered, 0));
    OK(cuMemFree(pitched));
    OK(cuMemFree(managed));
    OK(cuMemFreeAsync(named, 0));
    OK(cuMemFreeHost(pinned));
    OK(cuMemRelease(unmapped));
    OK(cuMemUnmap(alias, 12 * MiB));
}

static void misuse(void) {
    CUdeviceptr twice, inside, passed;
    OK(cuMemAlloc(&twice, MiB));
    OK(cuMemFree(twice));
    REFUSED(cuMemFree(twice + 0));
    OK(cuMemAllocAsync(&inside, MiB, 0));
    REFUSED(cuMemFreeAsync(inside + 512, 0));
    OK(cuMemFreeAsync(inside, 0));
    OK(cuMemAlloc(&passed, 2048 * MiB));
    REFUSED(cuMemFree(passed + 1024));
    OK(cuMemFree(passed));
}

int main(int argc, char **argv) {
    OK(cuInit(0));
    OK(cuDevicePrimaryCtxRetain(&context, 0));
    OK(cuCtxSetCurrent(context));
    if (!strcmp(argv[1], "keep") || !strcmp(argv[1], "free")) every_kind(!strcmp(argv[1], "free"));
    if (!strcmp(argv[1], "misuse")) misuse();
    if (!strcmp(argv[1], "streams")) {
        for (int i = 0; i < 30; i++) {
            CUstream stream;
            OK(cuStreamCreate(&stream, 0));
            OK(cuMemAllocAsync(&block, 11 * MiB, i % 3 ? 0 : stream));
            OK(cuStreamDestroy(stream));
        }
    }
    if (!strcmp(argv[1], "afar")) {
        CUmemoryPool other;
        OK(cuDeviceGetDefaultMemPool(&other, 1));
        OK(cuMemAllocFromPoolAsync(&block, 13 * MiB, other, 0));
    }
    if (!strcmp(argv[1], "reset")) {
        for (int i = 0; i < 20; i++) {
            OK(cuDevicePrimaryCtxRetain(&context, 0));
            OK(cuMemAlloc(&block, 6 * MiB));
            OK(cuDevicePrimaryCtxReset(0));
        }
    }
    OK(cuDevicePrimaryCtxRelease(0));
}
