// Arguments and errors.
#include "harness.h"

CASE(blocks_are_aligned_and_apart) {
    enum { COUNT = 60 };
    CUdeviceptr blocks[COUNT];
    size_t sizes[COUNT];
    for (int i = 0; i < COUNT; i++) {
        sizes[i] = ((size_t)1 << (i / 3)) + i;
        blocks[i] = i % 2 ? take(sizes[i], 0) : take_now(sizes[i]);
        CHECK(blocks[i] % (shimmed ? 512 : 256) == 0);
        for (int j = 0; j < i; j++) CHECK(blocks[j] + sizes[j] <= blocks[i] || blocks[i] + sizes[i] <= blocks[j]);
    }
}

CASE(zero_sizes_and_null_pointers) {
    OK(cuMemFreeAsync(take(1, 0), 0));
    OK(cuMemFree(take_now(1)));
    CUdeviceptr block = 1;
    GIVES(CUDA_ERROR_INVALID_VALUE, cuMemAlloc(&block, 0));
    GIVES(CUDA_ERROR_INVALID_VALUE, cuMemAllocManaged(&block, 0, CU_MEM_ATTACH_GLOBAL));
    GIVES(CUDA_ERROR_INVALID_VALUE, cuMemAlloc(NULL, 1));
    GIVES(CUDA_ERROR_INVALID_VALUE, cuMemAllocAsync(NULL, 1, 0));
    CHECK(take(0, 0) == 0);
    OK(cuMemFree(0));
    OK(cuMemFreeAsync(0, 0));
}

CASE(double_and_interior_frees_are_refused) {
    CUdeviceptr block = take_now(4 * MiB);
    write_soon(block, 1, 0);
    GIVES(CUDA_ERROR_INVALID_VALUE, cuMemFree(block + 512));
    expect(block, 1);
    OK(cuMemFree(block));
    GIVES(CUDA_ERROR_INVALID_VALUE, cuMemFree(block));
    CHECK(take_now(4 * MiB) != take_now(4 * MiB));

    block = take(4 * MiB, 0);
    write_soon(block, 1, 0);
    GIVES(CUDA_ERROR_INVALID_VALUE, cuMemFreeAsync(block + 512, 0));
    expect(block, 1);
    OK(cuMemFreeAsync(block, 0));
    OK(cuCtxSynchronize());
    GIVES(CUDA_ERROR_INVALID_VALUE, cuMemFreeAsync(block, 0));
    GIVES(CUDA_ERROR_INVALID_VALUE, cuMemFree(block));
    CHECK(take(4 * MiB, 0) != take(4 * MiB, 0));
}

CASE(a_warm_cache_still_needs_a_context) {
    OK(cuMemFreeAsync(take(MiB, 0), 0));
    OK(cuMemFree(take_now(MiB)));
    OK(cuCtxSetCurrent(NULL));
    CUdeviceptr block;
    GIVES(CUDA_ERROR_INVALID_CONTEXT, cuMemAlloc(&block, MiB));
    GIVES(CUDA_ERROR_INVALID_CONTEXT, cuMemAllocAsync(&block, MiB, 0));
}

CASE(too_much_is_out_of_memory_and_no_worse) {
    CUdeviceptr block;
    size_t most = most_memory();
    CUdeviceptr held = take(most, 0);
    size_t sizes[] = {most, (size_t)1 << 46, SIZE_MAX / 2};
    for (int i = 0; i < 3; i++) {
        GIVES(CUDA_ERROR_OUT_OF_MEMORY, cuMemAlloc(&block, sizes[i]));
        GIVES(CUDA_ERROR_OUT_OF_MEMORY, cuMemAllocAsync(&block, sizes[i], 0));
    }
    CHECK(cuMemAlloc(&block, SIZE_MAX) != CUDA_SUCCESS && cuMemAllocAsync(&block, SIZE_MAX, 0) != CUDA_SUCCESS);
    OK(cuMemFreeAsync(held, 0));
    block = take(most, 0);
    write_soon(block, 1, 0);
    expect(block, 1);
}

CASE(cached_memory_gives_way_to_every_allocator) {
    CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED, .location = {CU_MEM_LOCATION_TYPE_DEVICE}};
    size_t nearly_all = (free_memory() / (32 * MiB) - (simulated ? 1 : 16)) * 32 * MiB, pitch;
    for (int way = 0; way < 4; way++) {
        OK(cuMemFree(take_now(60 * MiB)));
        OK(cuMemFreeAsync(take(most_memory(), 0), 0));
        OK(cuCtxSynchronize());
        CUdeviceptr block = 0;
        CUmemGenericAllocationHandle handle;
        if (way == 0) OK(cuMemAlloc(&block, nearly_all));
        if (way == 1) OK(cuMemAllocPitch(&block, &pitch, MiB, nearly_all / MiB, 4));
        if (way == 2) OK(cuMemAllocAsync(&block, nearly_all, new_stream()));
        if (way == 3) OK(cuMemCreate(&handle, nearly_all, &properties, 0));
        OK(cuCtxSynchronize());
        OK(way == 3 ? cuMemRelease(handle) : cuMemFree(block));
        OK(cuCtxSynchronize());
    }
}

SIMULATOR_CASE(a_fault_is_not_hidden_by_a_cache_hit) {
    int (*inject)(const char *, uint64_t, uint64_t, int) = driver_symbol("vramtraceSimFail");
    OK(cuMemFreeAsync(take(MiB, 0), 0));
    CUdeviceptr live = take_now(MiB), block;
    OK(cuMemFree(take_now(MiB)));
    inject("cuStreamSynchronize", 0, 1, CUDA_ERROR_ILLEGAL_ADDRESS);
    GIVES(CUDA_ERROR_ILLEGAL_ADDRESS, cuStreamSynchronize(0));
    GIVES(CUDA_ERROR_ILLEGAL_ADDRESS, cuMemAlloc(&block, MiB));
    GIVES(CUDA_ERROR_ILLEGAL_ADDRESS, cuMemAllocAsync(&block, MiB, 0));
    GIVES(CUDA_ERROR_ILLEGAL_ADDRESS, cuMemFree(live));
}

SIMULATOR_CASE(a_failure_of_the_pools_own_calls_is_not_the_programs) {
    int (*inject)(const char *, uint64_t, uint64_t, int) = driver_symbol("vramtraceSimFail");
    const char *calls[] = {"cuMemAddressReserve", "cuMemCreate", "cuMemMap", "cuMemSetAccess"};
    size_t before = free_memory();
    for (int i = 0; i < 4; i++) {
        inject(calls[i], 0, 1, CUDA_ERROR_NOT_PERMITTED);
        CUdeviceptr block = take(8 * MiB, 0);
        write_soon(block, i, 0);
        expect(block, i);
        OK(cuMemFreeAsync(block, 0));
        OK(cuCtxSynchronize());
        OK(cuMemPoolTrimTo(default_pool(), 0));
        CHECK(free_memory() == before);
    }
}
