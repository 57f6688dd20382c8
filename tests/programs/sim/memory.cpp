// Lawful programs about memory, with the answers that NVIDIA documents.
#include <sys/wait.h>

#include <random>

#include "scenario.h"

template <class T> static T attribute_of(CUdeviceptr address, CUpointer_attribute attribute) {
    T value{};
    OK(cuPointerGetAttribute(&value, attribute, address));
    return value;
}

SCENARIO(plain_allocation) {
    use_device();
    CUdeviceptr block = new_block(3 * MiB), other, base;
    size_t bytes, before = free_bytes();
    CHECK(block % (2 * MiB) == 0 && new_block(1) % 512 == 0);
    GIVES(CUDA_ERROR_INVALID_VALUE, cuMemAlloc(&other, 0));
    for (size_t huge : {before + 1, SIZE_MAX}) GIVES(CUDA_ERROR_OUT_OF_MEMORY, cuMemAlloc(&other, huge));
    GIVES(CUDA_ERROR_INVALID_VALUE, cuMemsetD8(block + 1, 0, 3 * MiB));
    OK(cuMemGetAddressRange(&base, &bytes, block + 5));
    CHECK(base == block && bytes == 3 * MiB);
    auto id = attribute_of<uint64_t>(block, CU_POINTER_ATTRIBUTE_BUFFER_ID);
    GIVES(CUDA_ERROR_INVALID_VALUE, cuMemFree(block + 512));
    OK(cuMemFree(0));
    OK(cuMemFree(block));
    GIVES(CUDA_ERROR_INVALID_VALUE, cuMemFree(block));
    CHECK(new_block(3 * MiB) == block && attribute_of<uint64_t>(block, CU_POINTER_ATTRIBUTE_BUFFER_ID) != id);
}

SCENARIO(other_kinds_of_memory) {
    use_device();
    CUdeviceptr pitched, managed;
    size_t pitch;
    void *pinned;
    static char own[64];
    GIVES(CUDA_ERROR_INVALID_VALUE, cuMemAllocPitch(&pitched, &pitch, 100, 3, 2));
    OK(cuMemAllocPitch(&pitched, &pitch, 100, 3, 4));
    OK(cuMemsetD2D8(pitched, pitch, 6, 100, 3));
    CHECK(pitch == 512 && byte_at(pitched + 2 * pitch + 99) == 6 && byte_at(pitched + 100) == 0);
    OK(cuMemAllocManaged(&managed, 64, CU_MEM_ATTACH_GLOBAL));
    *reinterpret_cast<char *>(managed) = 9;
    CHECK(byte_at(managed) == 9 && attribute_of<int>(managed, CU_POINTER_ATTRIBUTE_IS_MANAGED));
    OK(cuMemHostAlloc(&pinned, 64, CU_MEMHOSTALLOC_PORTABLE));
    CHECK(attribute_of<int>(CUdeviceptr(pinned), CU_POINTER_ATTRIBUTE_MEMORY_TYPE) == CU_MEMORYTYPE_HOST);
    GIVES(CUDA_ERROR_INVALID_VALUE, cuMemFree(CUdeviceptr(pinned)));
    OK(cuMemFreeHost(pinned));

    int type = -1;
    void *out = &type;
    CUpointer_attribute which = CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
    GIVES(CUDA_ERROR_INVALID_VALUE, cuPointerGetAttribute(out, which, CUdeviceptr(own)));
    OK(cuPointerGetAttributes(1, &which, &out, CUdeviceptr(own)));
    CHECK(type == 0);
    OK(cuMemHostRegister(own, 64, 0));
    GIVES(CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED, cuMemHostRegister(own + 8, 8, 0));
    OK(cuMemHostUnregister(own));
}

SCENARIO(zeros_take_no_ram) {
    use_device();
    auto resident = control<uint64_t()>("vramtraceSimResidentBytes");
    CUdeviceptr a = new_block(30000 * MiB), b = new_block(30000 * MiB);
    OK(cuMemsetD8(a, 0, 30000 * MiB));
    fill(a + 1000 * MiB, nullptr, 1, MiB);
    OK(cuMemcpyDtoD(b, a, 30000 * MiB));
    CHECK(resident() == 2 * MiB && byte_at(b + 1000 * MiB) == 1);
    OK(cuMemsetD8(b, 0, 30000 * MiB));
    OK(cuMemFree(a));
    CHECK(resident() == 0 && byte_at(b + 1000 * MiB) == 0);
}

// Skipping zeros must never lose a byte, in plain memory or across two mappings.
SCENARIO(contents_match_a_model) {
    use_device();
    Mapping mapping;
    CUmemGenericAllocationHandle second;
    CUmemAllocationProp properties = on_device();
    constexpr size_t SIZE = 2 * Mapping::PAGE;
    OK(cuMemCreate(&second, Mapping::PAGE, &properties, 0));
    OK(cuMemMap(mapping.at + Mapping::PAGE, Mapping::PAGE, 0, second, 0));
    grant(mapping.at, SIZE);
    CUdeviceptr blocks[] = {mapping.at, new_block(SIZE)};
    std::vector<unsigned char> models[] = {std::vector<unsigned char>(SIZE), std::vector<unsigned char>(SIZE)};
    std::vector<unsigned char> seen(SIZE);
    std::mt19937 random(1);
    for (int round = 0; round < 300; round++) {
        size_t side = random() % 2, bytes = 1 + random() % (size_t(1) << random() % 22);
        size_t to = random() % (SIZE - bytes), from = random() % (SIZE - bytes);
        unsigned char value = random() % 2 ? 0 : random(), *target = &models[side][to];
        switch (random() % 3) {
        case 0: OK(cuMemsetD8(blocks[side] + to, value, bytes)), memset(target, value, bytes); continue;
        case 1: OK(cuMemcpyDtoD(blocks[side] + to, blocks[!side] + from, bytes)); break;
        case 2: OK(cuMemcpyHtoD(blocks[side] + to, &models[!side][from], bytes)); break;
        }
        memcpy(target, &models[!side][from], bytes);
        OK(cuMemcpyDtoH(seen.data(), blocks[side], SIZE));
        CHECK(seen == models[side]);
    }
}

SCENARIO(pools_keep_what_their_threshold_allows) {
    use_device();
    CUmemoryPool pool;
    OK(cuDeviceGetDefaultMemPool(&pool, 0));
    auto read = [&](CUmemPool_attribute attribute) {
        uint64_t value;
        return OK(cuMemPoolGetAttribute(pool, attribute, &value)), value;
    };
    auto reserved_after_use = [&] {
        CUdeviceptr block;
        OK(cuMemAllocAsync(&block, 40 * MiB, nullptr));
        CHECK(read(CU_MEMPOOL_ATTR_USED_MEM_CURRENT) == 40 * MiB);
        CHECK(attribute_of<CUmemoryPool>(block, CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE) == pool);
        OK(cuMemFreeAsync(block, nullptr));
        OK(cuStreamSynchronize(nullptr));
        return read(CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT);
    };
    size_t before = free_bytes();
    CHECK(reserved_after_use() == 0 && read(CU_MEMPOOL_ATTR_USED_MEM_HIGH) == 40 * MiB);
    uint64_t all = UINT64_MAX, zero = 0;
    OK(cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_USED_MEM_HIGH, &zero));
    CHECK(read(CU_MEMPOOL_ATTR_USED_MEM_HIGH) == 0);
    OK(cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &all));
    CHECK(reserved_after_use() == 64 * MiB && free_bytes() == before - 64 * MiB);
    OK(cuMemPoolTrimTo(pool, 0));
    CHECK(free_bytes() == before);
    reserved_after_use();
    OK(cuMemFree(new_block(before)));

    CUmemPoolProps properties{};
    properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, 0};
    properties.maxSize = 64 * MiB;
    GIVES(CUDA_ERROR_INVALID_VALUE, cuMemPoolDestroy(pool));
    OK(cuMemPoolCreate(&pool, &properties));
    OK(cuDeviceSetMemPool(0, pool));
    reserved_after_use();
    CUdeviceptr block = 1;
    GIVES(CUDA_ERROR_OUT_OF_MEMORY, cuMemAllocAsync(&block, 65 * MiB, nullptr));
    OK(cuMemAllocAsync(&block, 0, nullptr));
    CHECK(block == 0);
}

SCENARIO(virtual_memory) {
    use_device();
    constexpr size_t PAGE = Mapping::PAGE;
    size_t before = free_bytes();
    Mapping mapping;
    CUmemGenericAllocationHandle other;
    CUmemAllocationProp properties = on_device();
    GIVES(CUDA_ERROR_INVALID_VALUE, cuMemCreate(&other, MiB, &properties, 0));
    for (CUdeviceptr at : {mapping.at, mapping.at + PAGE + 4096, mapping.at + 3 * PAGE})
        GIVES(CUDA_ERROR_INVALID_VALUE, cuMemMap(at, PAGE, 0, mapping.handle, 0));
    GIVES(CUDA_ERROR_INVALID_VALUE, cuMemUnmap(mapping.at, MiB));
    GIVES(CUDA_ERROR_INVALID_VALUE, cuMemAddressFree(mapping.at, 3 * PAGE));
    GIVES(CUDA_ERROR_INVALID_VALUE, cuMemFree(mapping.at));
    CHECK(attribute_of<size_t>(mapping.at, CU_POINTER_ATTRIBUTE_RANGE_SIZE) == 3 * PAGE);

    grant(mapping.at, PAGE);
    fill(mapping.at, nullptr, 5);
    OK(cuCtxSynchronize());
    OK(cuMemUnmap(mapping.at, PAGE));
    CUdeviceptr moved = mapping.at + PAGE;
    OK(cuMemMap(moved, PAGE, 0, mapping.handle, 0));
    grant(moved, PAGE);
    OK(cuMemRelease(mapping.handle));
    GIVES(CUDA_ERROR_INVALID_VALUE, cuMemRelease(mapping.handle));
    CHECK(byte_at(moved) == 5);
    OK(cuMemRetainAllocationHandle(&other, reinterpret_cast<void *>(moved)));
    OK(cuMemUnmap(moved, PAGE));
    CHECK(free_bytes() == before - PAGE);
    OK(cuMemRelease(other));
    CHECK(free_bytes() == before);
    OK(cuMemAddressFree(mapping.at, 3 * PAGE));
}

SCENARIO(shareable_handles_show_the_same_bytes) {
    use_device();
    CUmemAllocationProp properties = on_device();
    properties.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    Mapping mapping(properties);
    grant(mapping.at, Mapping::PAGE);
    fill(mapping.at, nullptr, 2);
    int file;
    CUmemGenericAllocationHandle imported;
    OK(cuMemExportToShareableHandle(&file, mapping.handle, properties.requestedHandleTypes, 0));
    OK(cuMemImportFromShareableHandle(&imported, reinterpret_cast<void *>(intptr_t(file)), properties.requestedHandleTypes));
    CUdeviceptr view = mapping.at + Mapping::PAGE;
    OK(cuMemMap(view, Mapping::PAGE, 0, imported, 0));
    grant(view, Mapping::PAGE);
    fill(view + 64, nullptr, 3);
    CHECK(byte_at(view) == 2 && byte_at(mapping.at + 64) == 3);
}

SCENARIO(peers_reach_what_they_are_granted) {
    CUcontext owner = use_device(0);
    CUdeviceptr plain = new_block(), pooled;
    Mapping mapping;
    CUmemoryPool pool;
    CUmemAccessDesc access{{CU_MEM_LOCATION_TYPE_DEVICE, 1}, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    OK(cuMemAllocAsync(&pooled, 64, nullptr));
    OK(cuDeviceGetDefaultMemPool(&pool, 0));
    OK(cuMemPoolSetAccess(pool, &access, 1));
    grant(mapping.at, Mapping::PAGE, 1);
    OK(cuCtxSynchronize());
    use_device(1);
    OK(cuMemcpyDtoD(new_block(), plain, 64));
    OK(cuCtxEnablePeerAccess(owner, 0));
    GIVES(CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED, cuCtxEnablePeerAccess(owner, 0));
    for (CUdeviceptr block : {plain, pooled, mapping.at}) fill(block, nullptr, 4), CHECK(byte_at(block) == 4);
}

SCENARIO(ipc_shares_whole_plain_allocations) {
    int channel[2];
    CHECK(pipe(channel) == 0);
    CUipcMemHandle handles[2];
    CUdeviceptr block;
    if (fork() == 0) {
        close(channel[1]);
        use_device();
        CHECK(read(channel[0], handles, sizeof handles) == sizeof handles);
        GIVES(CUDA_ERROR_INVALID_HANDLE, cuIpcOpenMemHandle(&block, handles[0], 1));
        OK(cuIpcOpenMemHandle(&block, handles[1], 1));
        CHECK(byte_at(block) == 7);
        fill(block + 64, nullptr, 8);
        OK(cuIpcCloseMemHandle(block));
        _exit(0);
    }
    use_device();
    OK(cuMemAllocAsync(&block, 64, nullptr));
    for (CUdeviceptr unfit : {block, Mapping().at}) GIVES(CUDA_ERROR_INVALID_VALUE, cuIpcGetMemHandle(handles, unfit));
    OK(cuIpcGetMemHandle(&handles[0], block = new_block()));
    OK(cuMemFree(block));
    fill(block = new_block(), nullptr, 7);
    OK(cuCtxSynchronize());
    OK(cuIpcGetMemHandle(&handles[1], block + 1024));
    CHECK(write(channel[1], handles, sizeof handles) == sizeof handles);
    int status;
    wait(&status);
    CHECK(status == 0 && byte_at(block + 64) == 8);
}

int main(int count, char **arguments) { return run_scenario(count, arguments); }
