// Each scenario does one thing that CUDA leaves undefined. The comment above it is what the judge must say.
#include "libraries.h"
#include "scenario.h"

// race at 0x\w+: nothing orders a memset on stream \d+ after a memset on stream \d+
SCENARIO(two_writes) {
    CUdeviceptr block = new_block();
    fill(block, new_stream());
    fill(block + 64, new_stream());
    now_the_fault();
    fill(block + 63, new_stream());
}

// nothing orders a memset .* after a copy
SCENARIO(write_after_read) {
    CUdeviceptr source = new_block();
    CUstream second = new_stream();
    OK(cuMemcpyDtoDAsync(new_block(), source, 64, new_stream()));
    OK(cuMemcpyDtoDAsync(new_block(), source, 64, second));
    now_the_fault();
    fill(source, second);
}

// nothing orders a copy .* after a memset
SCENARIO(event_recorded_too_early) {
    CUdeviceptr block = new_block();
    CUstream first = new_stream(), second = new_stream();
    CUevent event = recorded(first);
    fill(block, first);
    OK(cuStreamWaitEvent(second, event, 0));
    now_the_fault();
    cuMemcpyDtoDAsync(new_block(), block, 64, second);
}

// race
SCENARIO(legacy_stream_misses_non_blocking) {
    CUdeviceptr block = new_block();
    fill(block, new_stream());
    OK(cuEventSynchronize(recorded(nullptr)));
    now_the_fault();
    fill(block, nullptr);
}

// race
SCENARIO(per_thread_streams_differ) {
    CUdeviceptr block = new_block();
    fill(block, CU_STREAM_PER_THREAD);
    now_the_fault();
    std::thread([&] { use_device(), fill(block, CU_STREAM_PER_THREAD); }).join();
}

// race
SCENARIO(destroyed_stream_still_pending) {
    CUdeviceptr block = new_block();
    CUstream old = new_stream();
    fill(block, old);
    OK(cuStreamDestroy(old));
    CUstream young = new_stream();
    CHECK(young == old);
    now_the_fault();
    fill(block, young);
}

// race
SCENARIO(one_query_is_not_a_wait) {
    CUdeviceptr block = new_block();
    CUstream first = new_stream();
    fill(block, first);
    GIVES(CUDA_ERROR_NOT_READY, cuEventQuery(recorded(first)));
    now_the_fault();
    fill(block, new_stream());
}

// race
SCENARIO(context_fence_misses_peer) {
    CUcontext owner = use_device(0);
    CUdeviceptr block = new_block();
    use_device(1);
    OK(cuCtxEnablePeerAccess(owner, 0));
    fill(block, new_stream());
    use_device(0);
    OK(cuCtxSynchronize());
    now_the_fault();
    fill(block, nullptr);
}

// race
SCENARIO(two_mappings_of_one_handle) {
    Mapping mapping;
    OK(cuMemMap(mapping.at + Mapping::PAGE, Mapping::PAGE, 0, mapping.handle, 0));
    grant(mapping.at, 2 * Mapping::PAGE);
    fill(mapping.at, new_stream());
    now_the_fault();
    fill(mapping.at + Mapping::PAGE, new_stream());
}

// race
SCENARIO(graph_launched_on_two_streams) {
    CUdeviceptr block = new_block();
    CUstream stream = new_stream();
    CUgraph graph;
    CUgraphExec executable;
    OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    fill(block, stream);
    OK(cuStreamEndCapture(stream, &graph));
    OK(cuGraphInstantiate(&executable, graph, 0));
    fill(block, new_stream());
    now_the_fault();
    cuGraphLaunch(executable, stream);
}

// nothing orders vt_relu .* after a memset
SCENARIO(kernel_after_memset) {
    CUdeviceptr block = new_block();
    unsigned count = 16;
    fill(block, new_stream());
    now_the_fault();
    launch("vt_relu", {&block, &count}, new_stream());
}

// nothing orders cublasSgemm .* after curandGenerate
SCENARIO(product_of_pending_random_numbers) {
    float *in = reinterpret_cast<float *>(new_block()), *out = in + 16, one = 1;
    void *generator, *handle;
    OK(curandCreateGenerator(&generator, 100));
    OK(curandSetStream(generator, new_stream()));
    OK(curandGenerateUniform(generator, in, 16));
    OK(cublasCreate_v2(&handle));
    now_the_fault();
    cublasSgemm_v2(handle, CUBLAS_OP_N, CUBLAS_OP_N, 4, 4, 4, &one, in, 4, in, 4, &one, out, 4);
}

// vt_relu writes 68 bytes at 0x\w+, outside any allocation
SCENARIO(kernel_overruns) {
    CUdeviceptr block = new_block(64);
    unsigned count = 16;
    OK(launch("vt_relu", {&block, &count}, nullptr));
    count++;
    now_the_fault();
    launch("vt_relu", {&block, &count}, nullptr);
}

// a memset writes 64 bytes at 0x\w+, which was freed
SCENARIO(use_after_free) {
    CUdeviceptr block = new_block();
    OK(cuMemFree(block));
    now_the_fault();
    fill(block, nullptr);
}

// a copy reads .* which was freed
SCENARIO(unified_copy_after_async_free) {
    CUdeviceptr block;
    char byte;
    OK(cuMemAllocAsync(&block, 64, nullptr));
    OK(cuMemFreeAsync(block, nullptr));
    now_the_fault();
    cuMemcpy(CUdeviceptr(&byte), block, 1);
}

// which was freed
SCENARIO(use_after_reset) {
    CUdeviceptr block = new_block();
    OK(cuDevicePrimaryCtxReset(0));
    use_device();
    now_the_fault();
    fill(block, nullptr);
}

// nothing orders a memset .* after the allocation
SCENARIO(use_before_allocation) {
    CUdeviceptr block;
    OK(cuMemAllocAsync(&block, 64, new_stream()));
    now_the_fault();
    fill(block, new_stream());
}

// nothing orders the free .* after a memset
SCENARIO(async_free_under_other_stream) {
    CUdeviceptr block = new_block();
    fill(block, new_stream());
    now_the_fault();
    cuMemFreeAsync(block, new_stream());
}

// cuMemFree of stream-ordered memory at 0x\w+ while a memset on stream \d+ is pending
SCENARIO(free_does_not_wait_for_pool_memory) {
    CUdeviceptr block;
    OK(cuMemAllocAsync(&block, 64, nullptr));
    fill(block, nullptr);
    now_the_fault();
    cuMemFree(block);
}

// cuMemUnmap at 0x\w+ while a memset
SCENARIO(unmap_under_pending_work) {
    Mapping mapping;
    grant(mapping.at, Mapping::PAGE);
    fill(mapping.at, nullptr);
    now_the_fault();
    cuMemUnmap(mapping.at, Mapping::PAGE);
}

// where nothing is mapped
SCENARIO(beyond_the_mapping) {
    Mapping mapping;
    grant(mapping.at, Mapping::PAGE);
    now_the_fault();
    fill(mapping.at + Mapping::PAGE - 1, nullptr);
}

// to which device 0 has no such access
SCENARIO(mapping_starts_with_no_access) {
    Mapping mapping;
    now_the_fault();
    fill(mapping.at, nullptr);
}

// a copy writes .* no such access
SCENARIO(read_only_mapping) {
    Mapping mapping;
    grant(mapping.at, Mapping::PAGE, 0, CU_MEM_ACCESS_FLAGS_PROT_READ);
    unsigned char value = byte_at(mapping.at);
    now_the_fault();
    cuMemcpyHtoD(mapping.at, &value, 1);
}

// to which device 1 has no such access
SCENARIO(peer_access_is_one_way) {
    CUcontext other = use_device(1);
    use_device(0);
    OK(cuCtxEnablePeerAccess(other, 0));
    CUdeviceptr block = new_block();
    use_device(1);
    now_the_fault();
    fill(block, nullptr);
}

// to which device 1 has no such access
SCENARIO(peer_access_misses_mappings) {
    CUcontext owner = use_device(0);
    Mapping mapping;
    grant(mapping.at, Mapping::PAGE);
    use_device(1);
    OK(cuCtxEnablePeerAccess(owner, 0));
    now_the_fault();
    fill(mapping.at, nullptr);
}

// to which device 1 has no such access
SCENARIO(peer_access_misses_pools) {
    CUcontext owner = use_device(0);
    CUdeviceptr block;
    OK(cuMemAllocAsync(&block, 64, nullptr));
    OK(cuCtxSynchronize());
    use_device(1);
    OK(cuCtxEnablePeerAccess(owner, 0));
    now_the_fault();
    fill(block, nullptr);
}

// stream 0x\w+ was used after it was destroyed
SCENARIO(dead_stream) {
    CUstream stream = new_stream();
    unsigned long long id;
    OK(cuStreamDestroy(stream));
    now_the_fault();
    cuStreamGetId(stream, &id);
}

// event 0x\w+ was used after its context was destroyed
SCENARIO(event_of_dead_context) {
    CUevent event = new_event();
    OK(cuDevicePrimaryCtxReset(0));
    use_device();
    now_the_fault();
    cuEventQuery(event);
}

// a host function called cuCtxSynchronize
SCENARIO(host_function_calls_cuda) {
    now_the_fault();
    OK(cuLaunchHostFunc(nullptr, [](void *) { cuCtxSynchronize(); }, nullptr));
    OK(cuStreamSynchronize(nullptr));
}

int main(int count, char **arguments) {
    use_device();
    return run_scenario(count, arguments);
}
