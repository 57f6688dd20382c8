// Every way of finding the driver's functions leads to the same allocator.
#include "harness.h"

static void *ask(const char *name, int version, uint64_t flags) {
    // As NVIDIA's runtime does: dlsym gives the look-up function, which is asked for itself.
    CUresult (*first)(const char *, void **, int, uint64_t) = driver_symbol("cuGetProcAddress");
    CUresult (*second)(const char *, void **, int, uint64_t, void *);
    OK(first("cuGetProcAddress", (void **)&second, 12000, 0));
    void *function = &function;
    OK(second(name, &function, version, flags, NULL));
    return function;
}

CASE(a_block_from_one_route_is_freed_by_another) {
    CUresult (*allocators[])(CUdeviceptr *, size_t) = {cuMemAlloc, driver_symbol("cuMemAlloc_v2"), ask("cuMemAlloc", 3020, 0)};
    CUresult (*frees[])(CUdeviceptr) = {cuMemFree, driver_symbol("cuMemFree_v2"), ask("cuMemFree", 12000, 0)};
    for (int i = 0; i < 9; i++) {
        CUdeviceptr block;
        OK(allocators[i / 3](&block, MiB));
        OK(frees[i % 3](block));
    }
    if (counting()) CHECK(driver_calls("cuMemAlloc") == 1 && driver_calls("cuMemFree") == 0);
}

CASE(each_version_gets_its_own_abi) {
    CHECK(ask("cuMemAlloc", 3020, 0) == driver_symbol("cuMemAlloc_v2"));
    CHECK(ask("cuMemAlloc", 2000, 0) != driver_symbol("cuMemAlloc_v2"));
    CHECK(ask("cuDevicePrimaryCtxReset", 7000, 0) == driver_symbol("cuDevicePrimaryCtxReset"));
    CHECK(ask("cuDevicePrimaryCtxReset", 12000, 0) == driver_symbol("cuDevicePrimaryCtxReset_v2"));
    CHECK(ask("cuMemFreeAsync", 11020, 1) == driver_symbol("cuMemFreeAsync"));
    CHECK(ask("cuMemFreeAsync", 11020, 2) == driver_symbol("cuMemFreeAsync_ptsz"));
    CHECK(ask("cuStreamBeginCapture", 10010, 2) == driver_symbol("cuStreamBeginCapture_v2_ptsz"));
    CHECK(ask("cuNoSuchFunction", 12000, 0) == NULL);
    // A version later than any that the shim knows, in which this ABI has not changed.
    if (simulated) CHECK(ask("cuMemAlloc", 99000, 0) == driver_symbol("cuMemAlloc_v2"));
}

CASE(other_look_ups_are_left_alone) {
    CHECK(driver_symbol("cuMemAlloc_v2") && dlerror() == NULL);
    void *libc = dlopen("libc.so.6", RTLD_LAZY);
    CHECK(dlsym(libc, "cuMemAlloc_v2") == NULL);
    const char *complaint = dlerror();
    CHECK(complaint && strstr(complaint, "cuMemAlloc_v2"));
    CHECK(dlsym(libc, "getpid") == (void *)getpid);
    CHECK(dlclose(libc) == 0);
    // Seen from the program, the next definition is the first library's, which is the shim's if there is one.
    CHECK(dlsym(RTLD_NEXT, "cuMemAlloc_v2") == (void *)cuMemAlloc);
}
