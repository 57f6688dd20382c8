// Prints what the bare driver does where its headers are silent, and what its calls cost.
#include <cuda.h>
#include <dlfcn.h>
#include <unistd.h>

#include <atomic>

#include "timing.h"

#define SEEN(what, format, ...) printf("seen " what ": " format "\n", __VA_ARGS__)

static CUstream new_stream() {
    CUstream stream;
    OK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    return stream;
}

static CUcontext use_device(int device) {
    CUcontext context;
    OK(cuDevicePrimaryCtxRetain(&context, device));
    OK(cuCtxSetCurrent(context));
    return context;
}

static void context_memory() {
    size_t free, total;
    OK(cuMemGetInfo(&free, &total));
    SEEN("memory in use before any allocation", "%zu MiB, other processes included", (total - free) / MiB);
}

// Whether a free on device 0 waits for work on `worker` that never touches the block.
static const char *free_waits_for(int worker) {
    static std::atomic<bool> done;
    CUdeviceptr block;
    done = false;
    use_device(0);
    OK(cuMemAlloc(&block, 4 * MiB));
    use_device(worker);
    CUstream stream = new_stream();
    OK(cuLaunchHostFunc(stream, [](void *) { usleep(200000), done = true; }, nullptr));
    use_device(0);
    OK(cuMemFree(block));
    bool waited = done;
    OK(cuStreamSynchronize(stream));
    return waited ? "yes" : "no";
}

static void what_free_waits_for() {
    SEEN("cuMemFree waits for a non-blocking stream", "%s", free_waits_for(0));
    int devices, reachable = 0;
    OK(cuDeviceGetCount(&devices));
    if (devices > 1) OK(cuDeviceCanAccessPeer(&reachable, 1, 0));
    if (reachable) {
        CUcontext owner = use_device(0);
        use_device(1);
        OK(cuCtxEnablePeerAccess(owner, 0));
    }
    SEEN("cuMemFree waits for a peer context", "%s", reachable ? free_waits_for(1) : "no peer to try");
}

static void joining_a_capture() {
    CUstream origin = new_stream(), side = new_stream();
    CUstreamCaptureStatus status;
    CUevent event;
    CUgraph graph;
    OK(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
    OK(cuStreamBeginCapture(origin, CU_STREAM_CAPTURE_MODE_RELAXED));
    OK(cuEventRecord(event, origin));
    OK(cuStreamWaitEvent(side, event, 0));
    OK(cuStreamIsCapturing(side, &status));
    OK(cuEventRecord(event, side));
    OK(cuStreamWaitEvent(origin, event, 0));
    OK(cuStreamEndCapture(origin, &graph));
    SEEN("a stream that waits on a captured event", "%s", status ? "joins the capture" : "stays outside");
}

static void cost_of_events(int count) {
    CUstream stream = new_stream(), other = new_stream();
    CUevent event;
    OK(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
    SEEN("ns for cuEventRecord", "%.0f", nanoseconds_each(count, [&] { OK(cuEventRecord(event, stream)); }));
    SEEN("ns for cuEventQuery", "%.0f", nanoseconds_each(count, [&] { cuEventQuery(event); }));
    SEEN("ns for cuStreamWaitEvent", "%.0f", nanoseconds_each(count, [&] { OK(cuStreamWaitEvent(other, event, 0)); }));

    CUcontext context = use_device(0);
    for (const char *name : {"cuCtxRecordEvent", "cuCtxWaitEvent"}) {
        auto call = reinterpret_cast<CUresult (*)(CUcontext, CUevent)>(dlsym(RTLD_DEFAULT, name));
        if (call) SEEN("ns for %s", "%.0f", name, nanoseconds_each(count, [&] { OK(call(context, event)); }));
    }
    unsigned long long id;
    SEEN("ns for cuStreamGetId", "%.0f", nanoseconds_each(count, [&] { OK(cuStreamGetId(stream, &id)); }));
    OK(cuCtxSynchronize());
}

static void cost_of_virtual_memory(int count) {
    int supported;
    OK(cuDeviceGetAttribute(&supported, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, 0));
    if (!supported) return;
    CUmemAllocationProp properties{};
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    CUmemAccessDesc access{properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUmemGenericAllocationHandle handle;
    CUdeviceptr at;
    size_t bytes;
    OK(cuMemGetAllocationGranularity(&bytes, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM));
    OK(cuMemAddressReserve(&at, bytes, 0, 0, 0));
    double create = 0, map = 0, grant = 0, unmap = 0, release = 0;
    for (int i = 0; i < count; i++) {
        create += nanoseconds_of([&] { OK(cuMemCreate(&handle, bytes, &properties, 0)); }) / count;
        map += nanoseconds_of([&] { OK(cuMemMap(at, bytes, 0, handle, 0)); }) / count;
        grant += nanoseconds_of([&] { OK(cuMemSetAccess(at, bytes, &access, 1)); }) / count;
        unmap += nanoseconds_of([&] { OK(cuMemUnmap(at, bytes)); }) / count;
        release += nanoseconds_of([&] { OK(cuMemRelease(handle)); }) / count;
    }
    SEEN("ns for a page of %zu KiB", "create %.0f, map %.0f, set access %.0f, unmap %.0f, release %.0f", bytes >> 10,
         create, map, grant, unmap, release);
}

int main(int, char **arguments) {
    OK(cuInit(0));
    use_device(0);
    context_memory();
    cost_of_events(atoi(arguments[1]));
    cost_of_virtual_memory(atoi(arguments[1]) / 4);
    joining_a_capture();
    what_free_waits_for();
}
