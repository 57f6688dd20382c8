// Lawful programs about stream order, capture and contexts, with the answers that NVIDIA documents.
#include <sys/wait.h>

#include "scenario.h"

SCENARIO(every_kind_of_order_is_honoured) {
    CUcontext context = use_device();
    CUdeviceptr block = new_block();
    CUstream a = new_stream(), b = new_stream(), c = new_stream(), blocking = new_stream(CU_STREAM_DEFAULT);
    fill(block, a);
    OK(cuStreamWaitEvent(b, recorded(a), 0));
    OK(cuStreamWaitEvent(c, recorded(b), 0));
    fill(block, c);
    OK(cuStreamSynchronize(c));
    fill(block, a);
    OK(cuEventSynchronize(recorded(a)));
    fill(block, b);
    while (cuStreamQuery(b) == CUDA_ERROR_NOT_READY) {}
    fill(block, c);
    for (CUevent event = recorded(c); cuEventQuery(event) == CUDA_ERROR_NOT_READY;) {}
    for (CUstream stream : {blocking, CU_STREAM_LEGACY, CU_STREAM_PER_THREAD, CUstream(nullptr)}) fill(block, stream);
    CUevent fence = new_event();
    OK(cuCtxRecordEvent(context, fence));
    OK(cuCtxWaitEvent(context, fence));
    fill(block, new_stream(), 9);
    OK(cuMemFree(new_block()));
    fill(block, a, 7);
    CHECK(byte_at(block) == 7);
}

SCENARIO(host_function_holds_up_only_what_follows_it) {
    use_device();
    unsigned char *seen, sent = 5;
    OK(cuMemAllocHost(reinterpret_cast<void **>(&seen), 2));
    CUdeviceptr block = new_block();
    CUstream held = new_stream(), follower = new_stream(), other = new_stream();
    seen[0] = seen[1] = 0;
    Gate gate(held);
    OK(cuMemcpyHtoDAsync(block, &sent, 1, held));
    sent = 6;
    OK(cuStreamWaitEvent(follower, recorded(held), 0));
    OK(cuMemcpyDtoHAsync(seen, block, 1, follower));
    fill(CUdeviceptr(seen + 1), other, 3, 1);
    OK(cuStreamSynchronize(other));
    for (int poll = 0; poll < 10; poll++) GIVES(CUDA_ERROR_NOT_READY, cuStreamQuery(follower));
    CHECK(seen[0] == 0 && seen[1] == 3);
    gate.open();
    OK(cuStreamSynchronize(follower));
    CHECK(seen[0] == 5);
}

SCENARIO(stream_ids_never_recur) {
    use_device();
    unsigned long long first, second, legacy, zero, mine, theirs;
    CUstream stream = new_stream();
    OK(cuStreamGetId(stream, &first));
    OK(cuStreamDestroy(stream));
    OK(cuStreamGetId(new_stream(), &second));
    OK(cuStreamGetId(CU_STREAM_LEGACY, &legacy));
    OK(cuStreamGetId(nullptr, &zero));
    OK(cuStreamGetId(CU_STREAM_PER_THREAD, &mine));
    std::thread([&] { use_device(), OK(cuStreamGetId(CU_STREAM_PER_THREAD, &theirs)); }).join();
    CHECK(first != second && legacy == zero && mine != legacy && mine != theirs);
    OK(control<CUresult(CUstream, unsigned long long *)>("cuStreamGetId_ptsz")(nullptr, &zero));
    CHECK(zero == mine);
}

SCENARIO(events_belong_to_a_context) {
    use_device(0);
    CUevent event = new_event();
    OK(cuEventQuery(event));
    use_device(1);
    GIVES(CUDA_ERROR_INVALID_HANDLE, cuEventRecord(event, new_stream()));
    OK(cuStreamWaitEvent(new_stream(), event, 0));
}

SCENARIO(context_lifetime) {
    CUdeviceptr plain, pooled;
    GIVES(CUDA_ERROR_NOT_INITIALIZED, cuMemAlloc(&plain, 1));
    OK(cuInit(0));
    GIVES(CUDA_ERROR_INVALID_CONTEXT, cuMemAlloc(&plain, 1));
    auto used = control<uint64_t(int)>("vramtraceSimUsedBytes");
    CUcontext context = use_device();
    size_t own = used(0);
    CHECK(own > 0 && used(1) == 0);
    unsigned long long before, after;
    OK(cuCtxGetId(context, &before));
    plain = new_block(64 * MiB);
    Mapping mapping;
    OK(cuMemAllocAsync(&pooled, 64, nullptr));
    fill(pooled, nullptr, 4);
    OK(cuDevicePrimaryCtxReset(0));
    GIVES(CUDA_ERROR_CONTEXT_IS_DESTROYED, cuMemAlloc(&plain, 1));
    CHECK(use_device() == context);
    OK(cuCtxGetId(context, &after));
    CHECK(before != after && byte_at(pooled) == 4);
    GIVES(CUDA_ERROR_INVALID_VALUE, cuMemFree(plain));
    OK(cuMemFree(pooled));
    OK(cuCtxSynchronize());
    CHECK(used(0) == own + Mapping::PAGE);
    for (int expected : {1, 0}) {
        unsigned flags;
        int active;
        OK(cuDevicePrimaryCtxRelease(0));
        OK(cuDevicePrimaryCtxGetState(0, &flags, &active));
        CHECK(active == expected);
    }
    CHECK(used(0) == Mapping::PAGE);
}

SCENARIO(created_contexts_stack) {
    CUcontext primary = use_device(), created, current;
    size_t before = free_bytes();
    OK(cuCtxCreate(&created, nullptr, 0, 0));
    new_block(8 * MiB);
    OK(cuCtxDestroy(created));
    OK(cuCtxGetCurrent(&current));
    CHECK(current == primary && free_bytes() == before);
}

SCENARIO(forked_child_has_no_cuda) {
    use_device();
    CUdeviceptr block;
    if (fork() == 0) _exit(cuMemAlloc(&block, 1) + cuInit(0));
    int status;
    wait(&status);
    CHECK(WEXITSTATUS(status) == 2 * CUDA_ERROR_NOT_INITIALIZED);
    new_block();
}

// Gives what `call` returns during a capture, after checking that a failure, and only a failure, ruins it.
template <class Call> static int during_capture(CUstreamCaptureMode mode, Call call, unsigned flags = 1) {
    CUstream stream = new_stream(flags);
    CUgraph graph;
    OK(cuStreamBeginCapture(stream, mode));
    int status = call(stream);
    GIVES(status ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : 0, cuStreamEndCapture(stream, &graph));
    return status;
}

SCENARIO(capture_modes_bar_unsafe_calls) {
    use_device();
    CUdeviceptr block;
    auto here = [&](CUstream) { return cuMemAlloc(&block, 1); };
    auto elsewhere = [&](CUstream) {
        CUresult status;
        std::thread([&] { use_device(), status = cuMemAlloc(&block, 1); }).join();
        return status;
    };
    GIVES(900, during_capture(CU_STREAM_CAPTURE_MODE_GLOBAL, here));
    GIVES(900, during_capture(CU_STREAM_CAPTURE_MODE_GLOBAL, elsewhere));
    GIVES(900, during_capture(CU_STREAM_CAPTURE_MODE_THREAD_LOCAL, here));
    OK(during_capture(CU_STREAM_CAPTURE_MODE_THREAD_LOCAL, elsewhere));
    OK(during_capture(CU_STREAM_CAPTURE_MODE_RELAXED, here));
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    OK(cuThreadExchangeStreamCaptureMode(&mode));
    CHECK(mode == CU_STREAM_CAPTURE_MODE_GLOBAL);
    OK(during_capture(CU_STREAM_CAPTURE_MODE_GLOBAL, here));
}

SCENARIO(no_mode_allows_these) {
    CUcontext context = use_device();
    CUdeviceptr block = new_block();
    CUevent outside = new_event();
    auto relaxed = [](auto call, unsigned flags = 1) { return during_capture(CU_STREAM_CAPTURE_MODE_RELAXED, call, flags); };
    GIVES(900, relaxed([&](CUstream) { return cuCtxRecordEvent(context, outside); }));
    GIVES(900, relaxed([&](CUstream) { return cuCtxWaitEvent(context, outside); }));
    GIVES(900, relaxed([&](CUstream) { return cuCtxSynchronize(); }));
    GIVES(900, relaxed([&](CUstream stream) { return cuStreamSynchronize(stream); }));
    GIVES(907, relaxed([&](CUstream stream) { return cuEventQuery(recorded(stream)); }));
    GIVES(905, relaxed([&](CUstream stream) { return cuStreamWaitEvent(stream, recorded(new_stream()), 0); }));
    GIVES(906, relaxed([&](CUstream) { return cuMemsetD8(block, 0, 1); }, CU_STREAM_DEFAULT));
    OK(relaxed([&](CUstream) { return cuMemsetD8(block, 0, 1); }));
    CUstreamCaptureStatus state;
    OK(relaxed([&](CUstream) { return GIVES(906, cuStreamIsCapturing(nullptr, &state)), 0; }, CU_STREAM_DEFAULT));
    OK(relaxed([&](CUstream stream) { return GIVES(1, cuMemFreeAsync(block, stream)), 0; }));
}

SCENARIO(streams_join_a_capture_and_must_come_back) {
    use_device();
    CUdeviceptr block = new_block();
    CUstream origin = new_stream(), side = new_stream();
    CUstreamCaptureStatus state;
    CUgraph graph;
    for (bool comes_back : {false, true}) {
        OK(cuStreamBeginCapture(origin, CU_STREAM_CAPTURE_MODE_GLOBAL));
        OK(cuStreamWaitEvent(side, recorded(origin), 0));
        OK(cuStreamIsCapturing(side, &state));
        CHECK(state == CU_STREAM_CAPTURE_STATUS_ACTIVE);
        fill(block, side, 8);
        if (comes_back) OK(cuStreamWaitEvent(origin, recorded(side), 0));
        GIVES(comes_back ? 0 : CUDA_ERROR_STREAM_CAPTURE_UNJOINED, cuStreamEndCapture(origin, &graph));
        OK(cuStreamIsCapturing(side, &state));
        CHECK(state == CU_STREAM_CAPTURE_STATUS_NONE && byte_at(block) == 0);
    }
    CUgraphExec executable;
    OK(cuGraphInstantiate(&executable, graph, 0));
    OK(cuGraphLaunch(executable, origin));
    CHECK(byte_at(block) == 8);
}

SCENARIO(graphs_own_their_allocations) {
    use_device();
    CUstream stream = new_stream();
    CUdeviceptr temporary, result;
    CUgraph graph;
    size_t before = free_bytes();
    OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    OK(cuMemAllocAsync(&temporary, MiB, stream));
    OK(cuMemAllocAsync(&result, MiB, stream));
    fill(temporary, stream, 3);
    OK(cuMemcpyDtoDAsync(result, temporary, 64, stream));
    OK(cuMemFreeAsync(temporary, stream));
    OK(cuStreamEndCapture(stream, &graph));
    CHECK(free_bytes() == before);
    for (unsigned flags : {0u, unsigned(CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH)}) {
        CUgraphExec executable;
        OK(cuGraphInstantiate(&executable, graph, flags));
        OK(cuGraphLaunch(executable, stream));
        GIVES(flags ? 0 : CUDA_ERROR_INVALID_VALUE, cuGraphLaunch(executable, stream));
        OK(cuGraphExecDestroy(executable));
        CHECK(byte_at(result) == 3 && free_bytes() < before);
        OK(cuMemFreeAsync(result, stream));
    }
}

SCENARIO(our_kernels_run_and_foreign_ones_do_not) {
    use_device();
    float values[40];
    for (int i = 0; i < 40; i++) values[i] = i % 2 ? i : -i;
    CUdeviceptr block = new_block();
    unsigned count = 39;
    OK(cuMemcpyHtoD(block, values, sizeof values));
    OK(launch("someone_elses", {&block}, nullptr));
    OK(launch("vt_relu", {&block, &count}, nullptr));
    OK(cuMemcpyDtoH(values, block, sizeof values));
    for (int i = 0; i < 40; i++) CHECK(values[i] == (i % 2 ? i : 0));
}

SCENARIO(failures_on_request) {
    use_device();
    auto fail = control<int(const char *, uint64_t, uint64_t, int)>("vramtraceSimFail");
    CUdeviceptr block;
    GIVES(1, fail("cuNoSuchThing", 0, 1, 2));
    OK(fail("cuMemAlloc_v2", 1, 2, 2));
    for (int expected : {0, 2, 2, 0}) GIVES(expected, cuMemAlloc(&block, 1));
    CHECK(control<uint64_t(const char *)>("vramtraceSimCalls")("cuMemAlloc") == 4);
    CUevent event = new_event();
    OK(fail("cuCtxSynchronize", 0, 1, 700));
    for (int status : {cuCtxSynchronize(), cuMemAlloc(&block, 1), cuEventQuery(event)}) GIVES(700, status);
}

int main(int count, char **arguments) { return run_scenario(count, arguments); }
