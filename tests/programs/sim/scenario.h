// A program made of named scenarios, written against NVIDIA's own headers. It runs the one named on its
// command line, and with no name lists them.
#pragma once

#include <cuda.h>
#include <dlfcn.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <string>
#include <thread>
#include <vector>

#define CHECK(condition) \
    ((condition) ? void() : (fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition), _exit(1)))
#define GIVES(expected, call) check_status(expected, call, __FILE__, __LINE__, #call)
#define OK(call) GIVES(0, call)

inline void check_status(int expected, int status, const char *file, int line, const char *call) {
    if (status == expected) return;
    fprintf(stderr, "%s:%d: %s gave %d, not %d\n", file, line, call, status, expected);
    _exit(1);
}

inline std::map<std::string, void (*)()> scenarios;
#define SCENARIO(name)                                            \
    static void name();                                           \
    static const bool listed_##name = (scenarios[#name] = name, true); \
    static void name()

// Says that everything before it was lawful, so that a test can tell which call a breach came from.
inline void now_the_fault() { fputs("lawful so far\n", stderr); }

constexpr size_t MiB = 1 << 20;

inline CUcontext use_device(int device = 0) {
    CUcontext context;
    OK(cuInit(0));
    OK(cuDevicePrimaryCtxRetain(&context, device));
    OK(cuCtxSetCurrent(context));
    return context;
}

inline CUstream new_stream(unsigned flags = CU_STREAM_NON_BLOCKING) {
    CUstream stream;
    OK(cuStreamCreate(&stream, flags));
    return stream;
}

inline CUevent new_event() {
    CUevent event;
    OK(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
    return event;
}

inline CUevent recorded(CUstream stream) {
    CUevent event = new_event();
    OK(cuEventRecord(event, stream));
    return event;
}

inline CUdeviceptr new_block(size_t bytes = 4096) {
    CUdeviceptr block;
    OK(cuMemAlloc(&block, bytes));
    return block;
}

inline void fill(CUdeviceptr block, CUstream stream, unsigned char value = 1, size_t bytes = 64) {
    OK(cuMemsetD8Async(block, value, bytes, stream));
}

inline unsigned char byte_at(CUdeviceptr address) {
    unsigned char value;
    OK(cuCtxSynchronize());
    OK(cuMemcpyDtoH(&value, address, 1));
    return value;
}

inline size_t free_bytes() {
    size_t free, total;
    OK(cuMemGetInfo(&free, &total));
    return free;
}

inline CUmemAllocationProp on_device(int device = 0) {
    CUmemAllocationProp properties{};
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, device};
    return properties;
}

inline void grant(CUdeviceptr at, size_t bytes, int device = 0,
                  CUmemAccess_flags flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE) {
    CUmemAccessDesc access{{CU_MEM_LOCATION_TYPE_DEVICE, device}, flags};
    OK(cuMemSetAccess(at, bytes, &access, 1));
}

// Three pages of addresses, the first of them mapped but with no access yet.
struct Mapping {
    static constexpr size_t PAGE = 2 * MiB;
    CUdeviceptr at;
    CUmemGenericAllocationHandle handle;

    explicit Mapping(CUmemAllocationProp properties = on_device()) {
        OK(cuMemAddressReserve(&at, 3 * PAGE, 0, 0, 0));
        OK(cuMemCreate(&handle, PAGE, &properties, 0));
        OK(cuMemMap(at, PAGE, 0, handle, 0));
    }
};

// Holds a stream up until it is opened.
struct Gate {
    int ends[2];

    explicit Gate(CUstream stream) {
        CHECK(pipe(ends) == 0);
        auto wait = [](void *end) {
            char byte;
            CHECK(read(int(intptr_t(end)), &byte, 1) == 1);
        };
        OK(cuLaunchHostFunc(stream, wait, reinterpret_cast<void *>(intptr_t(ends[0]))));
    }
    void open() { CHECK(write(ends[1], "", 1) == 1); }
};

inline CUresult launch(const char *kernel, std::vector<void *> parameters, CUstream stream) {
    CUmodule module;
    CUfunction function;
    OK(cuModuleLoadData(&module, ""));
    OK(cuModuleGetFunction(&function, module, kernel));
    return cuLaunchKernel(function, 2, 1, 1, 32, 1, 1, 0, stream, parameters.data(), nullptr);
}

template <class Function> Function *control(const char *name) {
    void *function = dlsym(dlopen("libcuda.so.1", RTLD_NOW), name);
    CHECK(function);
    return reinterpret_cast<Function *>(function);
}

inline int run_scenario(int count, char **arguments) {
    if (count == 1)
        for (auto &[name, _] : scenarios) puts(name.c_str());
    else
        scenarios.at(arguments[1])();
    return 0;
}
