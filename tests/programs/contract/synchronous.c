// cuMemAlloc and cuMemFree: the wait in the free, and the identity of an allocation.
#include "harness.h"

#include <spawn.h>

CASE(a_free_waits_for_every_stream) {
    CUstream first = new_stream(), second = new_stream();
    CUdeviceptr block = take_now(MiB);
    write_late(block, 1, first);
    OK(cuMemFree(block));
    OK(cuStreamQuery(first));
    block = take_now(MiB);
    write_soon(block, 2, second);
    expect(block, 2);
    if (counting()) CHECK(driver_calls("cuMemAlloc") == 1 && driver_calls("cuMemFree") == 0);
}

CASE(a_free_waits_for_the_blocks_own_context) {
    CUdeviceptr block = take_now(MiB);
    write_late(block, 1, new_stream());
    new_context();
    OK(cuMemFree(block));
    CUcontext owner, current;
    OK(cuPointerGetAttribute(&owner, CU_POINTER_ATTRIBUTE_CONTEXT, take_now(MiB)));
    OK(cuCtxPopCurrent(&current));
    CHECK(owner == current && owner != primary);
    block = take_now(MiB);
    write_soon(block, 2, new_stream());
    expect(block, 2);
}

CASE(a_free_respects_a_copy_on_another_device) {
    CUcontext other = second_device();
    CUdeviceptr block = take_now(MiB);
    OK(cuCtxSetCurrent(other));
    CUstream stream = new_stream();
    CUdeviceptr source = take_now(MiB);
    write_late(source, 1, stream);
    OK(cuMemcpyPeerAsync(block, primary, source, other, MiB, stream));
    OK(cuCtxSetCurrent(primary));
    OK(cuMemFree(block));
    block = take_now(MiB);
    write_soon(block, 2, new_stream());
    OK(cuStreamSynchronize(stream));
    expect(block, 2);

    // With the other device idle, the cache works as before.
    uint64_t before = driver_calls("cuMemFree");
    OK(cuMemFree(block));
    if (counting()) CHECK(driver_calls("cuMemFree") == before);
}

static void free_block(void *block) { OK(cuMemFree(*(CUdeviceptr *)block)); }

SIMULATOR_CASE(a_waiting_free_holds_no_other_thread_up) {
    CUdeviceptr block = take_now(MiB);
    CUstream other = new_stream();
    sem_t gate;
    hold(new_stream(), &gate);
    pthread_t thread = start(free_block, &block);
    while (driver_calls("cuCtxSynchronize") + driver_calls("cuMemFree") == 0) usleep(1000);
    CHECK(take_now(MiB) != block);
    OK(cuMemFreeAsync(take(MiB, other), other));
    OK(cuDevicePrimaryCtxRetain(&primary, 0));
    OK(cuDevicePrimaryCtxRelease(0));
    sem_post(&gate);
    pthread_join(thread, NULL);
}

CASE(either_free_takes_either_kind_of_block) {
    CUstream first = new_stream(), second = new_stream();
    CUdeviceptr block = take_now(MiB);
    write_late(block, 1, first);
    OK(cuMemFreeAsync(block, first));
    block = take_now(MiB);
    write_soon(block, 2, second);
    expect(block, 2);
    block = take(MiB, first);
    OK(cuStreamSynchronize(first));
    OK(cuMemFree(block));
    CHECK(pool_figure(default_pool(), CU_MEMPOOL_ATTR_USED_MEM_CURRENT) == 0);
}

CASE(a_block_is_an_allocation_of_its_own) {
    for (size_t bytes = 1000; bytes < 40 * MiB; bytes = bytes * 7 + 1) {
        OK(cuMemFree(take_now(bytes + 1)));
        CUdeviceptr block = take_now(bytes), base;
        size_t size;
        OK(cuMemGetAddressRange(&base, &size, block + bytes / 2));
        CHECK(base == block && size == bytes);
        CUpointer_attribute which[] = {CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, CU_POINTER_ATTRIBUTE_RANGE_SIZE};
        OK(cuPointerGetAttributes(2, which, (void *[]){&base, &size}, block + bytes - 1));
        CHECK(base == block && size == bytes);
    }
    take(4 * KiB, 0);
    CUdeviceptr ordered = take(4 * KiB, 0), base;
    size_t size;
    OK(cuMemGetAddressRange(&base, &size, ordered + 100));
    CHECK(base == ordered && size == 4 * KiB);
}

CASE(a_buffer_id_is_never_repeated) {
    unsigned long long old, new;
    CUdeviceptr block = take_now(4 * MiB);
    OK(cuPointerGetAttribute(&old, CU_POINTER_ATTRIBUTE_BUFFER_ID, block + 8));
    OK(cuMemFree(block));
    OK(cuPointerGetAttribute(&new, CU_POINTER_ATTRIBUTE_BUFFER_ID, take_now(4 * MiB)));
    CHECK(old != new);
}

CASE(a_new_block_has_no_old_attributes) {
    unsigned on = 1;
    CUdeviceptr block = take_now(4 * MiB);
    OK(cuPointerSetAttribute(&on, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, block));
    OK(cuMemFree(block));
    on = 0;
    OK(cuPointerGetAttribute(&on, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, take_now(4 * MiB)));
    CHECK(on == 0);
}

// The importer is this program again, with the handle on its standard input.
__attribute__((constructor)) static void import_if_asked(void) {
    if (!getenv("CONTRACT_IMPORT")) return;
    CUipcMemHandle handle;
    CHECK(read(STDIN_FILENO, &handle, sizeof handle) == sizeof handle);
    OK(cuInit(0));
    OK(cuDevicePrimaryCtxRetain(&primary, 0));
    OK(cuCtxSetCurrent(primary));
    CUdeviceptr block;
    OK(cuIpcOpenMemHandle(&block, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
    expect(block, 5);
    write_soon(block, 6, 0);
    OK(cuCtxSynchronize());
    OK(cuIpcCloseMemHandle(block));
    exit(0);
}

CASE(an_exported_block_is_what_the_importer_sees) {
    write_soon(take_now(4 * MiB), 4, 0);
    CUdeviceptr block = take_now(4 * MiB);
    write_soon(block, 5, 0);
    OK(cuCtxSynchronize());
    CUipcMemHandle handle = {0}, next = {0};
    OK(cuIpcGetMemHandle(&handle, block));

    int ends[2], status;
    CHECK(pipe(ends) == 0 && write(ends[1], &handle, sizeof handle) == sizeof handle);
    dup2(ends[0], STDIN_FILENO);
    setenv("CONTRACT_IMPORT", "1", 1);
    pid_t importer;
    CHECK(posix_spawn(&importer, "/proc/self/exe", NULL, NULL, (char *[]){"contract", NULL}, environ) == 0);
    CHECK(waitpid(importer, &status, 0) == importer && status == 0);
    expect(block, 6);

    OK(cuMemFree(block));
    OK(cuIpcGetMemHandle(&next, take_now(4 * MiB)));
    CHECK(memcmp(&handle, &next, sizeof handle) != 0);
    CHECK(cuIpcGetMemHandle(&next, take(4 * MiB, 0)) != CUDA_SUCCESS);
}

SIMULATOR_CASE(the_cache_is_bounded) {
    uint64_t (*really_used)(int) = driver_symbol("vramtraceSimUsedBytes");
    size_t free, total;
    OK(cuMemGetInfo(&free, &total));
    CUdeviceptr blocks[32];
    for (int i = 0; i < 32; i++) blocks[i] = take_now(total / 128);
    for (int i = 0; i < 32; i++) OK(cuMemFree(blocks[i]));
    CHECK(really_used(0) <= total - free + total / 16);
}
