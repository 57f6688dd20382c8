// Green contexts, which have streams of their own and share their primary context's memory.
#include "harness.h"

#if CUDA_VERSION >= 12040
// These are looked up, so that the suite still links with an older driver.
#define CALL(name, ...) ((__typeof__(name) *)driver_symbol(#name))(__VA_ARGS__)

// Makes a green context with all of device 0's multiprocessors, and makes it current.
static CUgreenCtx enter_green(void) {
    CUdevResource resource;
    CUdevResourceDesc description;
    CUgreenCtx green;
    CUcontext context;
    if (!driver_symbol("cuGreenCtxCreate")) unable("CUDA 12.4");
    CUresult result = CALL(cuDeviceGetDevResource, 0, &resource, CU_DEV_RESOURCE_TYPE_SM);
    if (!result) result = CALL(cuDevResourceGenerateDesc, &description, &resource, 1);
    if (!result) result = CALL(cuGreenCtxCreate, &green, description, 0, CU_GREEN_CTX_DEFAULT_STREAM);
    if (result == CUDA_ERROR_NOT_SUPPORTED) unable("a device with green contexts");
    OK(result);
    OK(CALL(cuCtxFromGreenCtx, &context, green));
    OK(cuCtxSetCurrent(context));
    return green;
}

static void destroy(CUgreenCtx green) {
    OK(cuCtxSetCurrent(primary));
    OK(CALL(cuGreenCtxDestroy, green));
}
#else
typedef void *CUgreenCtx;
static CUgreenCtx enter_green(void) { unable("the headers of CUDA 12.4"); }
static void destroy(CUgreenCtx green) {}
#endif

CASE(memory_outlives_the_green_context_that_allocated_it) {
    CUgreenCtx green = enter_green();
    size_t before = free_memory();
    CUdeviceptr kept = take_now(8 * MiB);
    write_soon(kept, 3, 0);
    expect(kept, 3);
    OK(cuMemFree(take_now(32 * MiB)));
    destroy(green);
    expect(kept, 3);
    OK(cuMemFree(kept));
    CHECK(free_memory() + (simulated ? 0 : 8 * MiB) >= before);
}

CASE(a_free_in_a_green_context_waits_for_its_siblings) {
    enter_green();
    CUstream sibling = new_stream();
    enter_green();
    CUdeviceptr block = take_now(MiB);
    write_late(block, 1, sibling);
    OK(cuMemFree(block));
    block = take_now(MiB);
    write_soon(block, 2, new_stream());
    OK(cuStreamSynchronize(sibling));
    expect(block, 2);
    if (counting()) CHECK(driver_calls("cuMemAlloc") == 1);
}

CASE(a_green_context_may_end_before_its_work) {
    CUgreenCtx green = enter_green();
    CUstream stream = new_stream();
    CUdeviceptr block = take(4 * MiB, stream);
    write_late(block, 1, stream);
    OK(cuMemFreeAsync(block, stream));
    destroy(green);
    OK(cuStreamDestroy(stream));
    stream = new_stream();
    block = take(4 * MiB, stream);
    write_soon(block, 2, stream);
    expect(block, 2);
}

CASE(a_green_context_may_hold_the_last_retain) {
    CUgreenCtx green = enter_green();
    OK(cuDevicePrimaryCtxRelease(0));
    OK(cuCtxSetCurrent(primary));
    OK(cuMemFree(take_now(MiB)));
    CUdeviceptr lost = take_now(MiB);
    destroy(green);
    OK(cuDevicePrimaryCtxRetain(&primary, 0));
    OK(cuCtxSetCurrent(primary));
    GIVES(CUDA_ERROR_INVALID_VALUE, cuMemFree(lost));
    CUdeviceptr block = take_now(MiB);
    write_soon(block, 4, 0);
    expect(block, 4);
}
