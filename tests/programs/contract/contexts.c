// What the end of a context takes with it, and what it leaves.
#include "harness.h"

// Leaves cached blocks, pending frees and so events behind, and returns a live stream-ordered block.
static CUdeviceptr live_a_little(void) {
    CUstream first = new_stream(), second = new_stream();
    CUdeviceptr plain = take_now(MiB), kept = take(4 * MiB, first), moved = take(4 * MiB, first);
    write_soon(plain, 1, 0);
    write_soon(kept, 9, first);
    OK(cuMemFreeAsync(take(MiB, 0), 0));
    expect(plain, 1);
    OK(cuMemFree(plain));
    write_late(moved, 1, second);
    OK(cuMemFreeAsync(moved, second));
    return kept;
}

static void live_again(CUdeviceptr kept) {
    expect(kept, 9);
    OK(cuMemFreeAsync(kept, 0));
    live_a_little();
    OK(cuCtxSynchronize());
    OK(cuMemPoolTrimTo(default_pool(), 0));
    CHECK(pool_figure(default_pool(), CU_MEMPOOL_ATTR_USED_MEM_CURRENT) == 4 * MiB);
}

static bool primary_is_active(void) {
    unsigned flags;
    int active;
    OK(cuDevicePrimaryCtxGetState(0, &flags, &active));
    return active;
}

CASE(a_destroyed_context_takes_all_but_pool_memory) {
    CUcontext context = new_context();
    CUdeviceptr kept = live_a_little();
    OK(cuCtxDestroy(context));
    new_context();
    live_again(kept);
}

CASE(a_reset_takes_all_but_pool_memory) {
    CUdeviceptr kept = live_a_little(), plain = take_now(8 * MiB);
    OK(cuDevicePrimaryCtxReset(0));
    OK(cuDevicePrimaryCtxRetain(&primary, 0));
    OK(cuCtxSetCurrent(primary));
    GIVES(CUDA_ERROR_INVALID_VALUE, cuMemFree(plain));
    live_again(kept);
}

CASE(only_the_last_release_ends_the_primary_context) {
    // NVIDIA's runtime asks for this older entry point.
    CUresult (*release)(CUdevice) = driver_symbol("cuDevicePrimaryCtxRelease");
    CUdeviceptr kept = live_a_little(), plain = take_now(MiB);
    write_soon(plain, 3, 0);
    OK(cuDevicePrimaryCtxRetain(&primary, 0));
    OK(release(0));
    CHECK(primary_is_active());
    expect(plain, 3);
    OK(cuMemFree(plain));
    OK(cuDevicePrimaryCtxRelease(0));
    CHECK(!primary_is_active());
    OK(cuDevicePrimaryCtxRetain(&primary, 0));
    OK(cuCtxSetCurrent(primary));
    live_again(kept);
}

CASE(two_contexts_do_not_share_stream_zero) {
    CUdeviceptr block = take(4 * MiB, 0);
    write_late(block, 1, 0);
    OK(cuMemFreeAsync(block, 0));
    CUcontext context = new_context();
    block = take(4 * MiB, 0);
    write_soon(block, 2, 0);
    OK(cuCtxPushCurrent(primary));
    OK(cuCtxSynchronize());
    OK(cuCtxPopCurrent(&context));
    expect(block, 2);
}
