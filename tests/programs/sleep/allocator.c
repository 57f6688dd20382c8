// An allocator for a PyTorch memory pool, whose memory can be taken away and given back at the same addresses.
#include <cuda.h>
#include <stdlib.h>

#define OK(call) ((call) == CUDA_SUCCESS ? (void)0 : abort())

static struct Segment {
    CUdeviceptr address;
    size_t bytes;
} segments[64];
static int count;

static void back(CUdeviceptr address, size_t bytes) {
    CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED, .location = {CU_MEM_LOCATION_TYPE_DEVICE}};
    CUmemGenericAllocationHandle handle;
    OK(cuMemCreate(&handle, bytes, &properties, 0));
    OK(cuMemMap(address, bytes, 0, handle, 0));
    OK(cuMemSetAccess(address, bytes, &(CUmemAccessDesc){properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE}, 1));
    OK(cuMemRelease(handle));
}

void *allocate(size_t bytes, int device, CUstream stream) {
    struct Segment *segment = &segments[count++];
    segment->bytes = bytes;
    OK(cuMemAddressReserve(&segment->address, bytes, 0, 0, 0));
    back(segment->address, bytes);
    return (void *)segment->address;
}

void release(void *address, size_t bytes, int device, CUstream stream) {
    OK(cuMemUnmap((CUdeviceptr)address, bytes));
    OK(cuMemAddressFree((CUdeviceptr)address, bytes));
}

void fall_asleep(void) {
    for (int i = 0; i < count; i++) OK(cuMemUnmap(segments[i].address, segments[i].bytes));
}

// Each segment comes back in pages, since nothing says that the new mappings must match the old.
void wake_up(void) {
    for (int i = 0; i < count; i++)
        for (size_t offset = 0; offset < segments[i].bytes; offset += 2 << 20) back(segments[i].address + offset, 2 << 20);
}
