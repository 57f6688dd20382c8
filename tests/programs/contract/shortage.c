// Cached memory gives way when the driver needs some for itself.
#include "harness.h"

static const char MODULE[] = ".version 6.0\n.target sm_50\n.address_size 64\n.visible .entry idle() { ret; }\n";

// Leaves all but `spare` bytes of the device in the pool's cache, if there is one.
static void cache_all_but(size_t spare) {
    OK(cuMemPoolTrimTo(default_pool(), 0));
    OK(cuMemFreeAsync(take((free_memory() - spare) / (32 * MiB) * (32 * MiB), 0), 0));
    OK(cuCtxSynchronize());
}

CASE(cached_memory_gives_way_to_arrays) {
    CUarray array;
    cache_all_but(128 * MiB);
    OK(cuArrayCreate(&array, &(CUDA_ARRAY_DESCRIPTOR){16384, 8192, CU_AD_FORMAT_FLOAT, 1}));
    OK(cuArrayDestroy(array));
    cache_all_but(128 * MiB);
    OK(cuArray3DCreate(&array, &(CUDA_ARRAY3D_DESCRIPTOR){1024, 1024, 128, CU_AD_FORMAT_FLOAT, 1}));
}

CASE(cached_memory_gives_way_to_a_graph) {
    CUstream stream = new_stream();
    CUdeviceptr target = take_now(MiB);
    CUgraph graph;
    CUgraphExec runnable;
    cache_all_but(128 * MiB);
    OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    CUdeviceptr small = take(MiB, stream), large = take(512 * MiB, stream);
    write_soon(large, 7, stream);
    OK(cuMemcpyDtoDAsync(target, large, KiB, stream));
    OK(cuMemFreeAsync(large, stream));
    OK(cuMemFreeAsync(small, stream));
    OK(cuStreamEndCapture(stream, &graph));
    OK(cuGraphInstantiateWithFlags(&runnable, graph, 0));
    OK(cuGraphLaunch(runnable, stream));
    expect(target, 7);
}

CASE(cached_memory_gives_way_to_a_new_context_on_another_device) {
    CUcontext other = second_device();
    cache_all_but(simulated ? 0 : 64 * MiB);
    OK(cuCtxSetCurrent(other));
    new_context();
}

// The simulator's modules and stacks take no memory, so it is told to run out once, as it would under the cache.
static void run_out_under_the_cache(const char *call) {
    cache_all_but(128 * MiB);
    int (*inject)(const char *, uint64_t, uint64_t, int) = driver_symbol("vramtraceSimFail");
    if (counting()) CHECK(inject(call, 0, 1, CUDA_ERROR_OUT_OF_MEMORY) == 0);
}

CASE(cached_memory_gives_way_to_modules_and_launches) {
    // A variable of 512 MiB, and a kernel with 8 KiB of local memory for each thread that the device can run.
    static const char large[] = ".version 6.0\n.target sm_50\n.address_size 64\n"
                                ".visible .global .align 4 .b8 table[536870912];\n"
                                ".visible .entry deep() {\n"
                                "  .local .align 4 .b8 frame[8192];\n"
                                "  .reg .b32 %r; .reg .b64 %at, %offset;\n"
                                "  mov.u32 %r, %tid.x; mul.wide.u32 %offset, %r, 4;\n"
                                "  mov.u64 %at, frame; add.u64 %at, %at, %offset; st.local.u32 [%at], %r;\n"
                                "  mov.u32 %r, %ctaid.x; mul.wide.u32 %offset, %r, 4;\n"
                                "  mov.u64 %at, frame; add.u64 %at, %at, %offset; ld.local.u32 %r, [%at];\n"
                                "  st.global.u32 [table], %r; ret;\n"
                                "}\n";
    CUmodule module;
    CUfunction function;
    run_out_under_the_cache("cuModuleLoadData");
    OK(cuModuleLoadData(&module, large));
    run_out_under_the_cache("cuModuleGetFunction");
    OK(cuModuleGetFunction(&function, module, "deep"));
    run_out_under_the_cache("cuLaunchKernel");
    OK(cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, 0, NULL, NULL));
    if (counting()) CHECK(pool_figure(default_pool(), CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT) == 0);
    run_out_under_the_cache("cuCtxSetLimit");
    OK(cuCtxSetLimit(CU_LIMIT_STACK_SIZE, 16 * KiB));
    OK(cuCtxSynchronize());
}

SIMULATOR_CASE(a_call_is_not_repeated_when_nothing_is_cached) {
    int (*inject)(const char *, uint64_t, uint64_t, int) = driver_symbol("vramtraceSimFail");
    CUmodule module;
    take(MiB, 0);
    inject("cuModuleLoadData", 0, 1, CUDA_ERROR_OUT_OF_MEMORY);
    GIVES(CUDA_ERROR_OUT_OF_MEMORY, cuModuleLoadData(&module, MODULE));
}
