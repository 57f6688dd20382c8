// Graph capture: what is captured belongs to the graph, and nothing of the allocator's spoils the capture.
#include "harness.h"

static CUgraphExec finish(CUstream stream) {
    CUgraph graph;
    CUgraphExec runnable;
    OK(cuStreamEndCapture(stream, &graph));
    OK(cuGraphInstantiateWithFlags(&runnable, graph, 0));
    return runnable;
}

static CUstream warm_stream(void) {
    CUstream stream = new_stream();
    OK(cuMemFreeAsync(take(4 * MiB, stream), stream));
    OK(cuStreamSynchronize(stream));
    return stream;
}

static void use_a_temporary(CUstream stream) {
    CUdeviceptr temporary = take(4 * MiB, stream);
    write_soon(temporary, 1, stream);
    OK(cuMemFreeAsync(temporary, stream));
}

// A replay must not write over what the stream allocated after the capture.
static void check_replay(CUgraphExec graph, CUstream stream) {
    uint64_t before = driver_calls("cuMemAllocAsync");
    CUdeviceptr later = take(4 * MiB, stream);
    if (counting()) CHECK(driver_calls("cuMemAllocAsync") == before);
    write_soon(later, 2, stream);
    OK(cuGraphLaunch(graph, stream));
    expect(later, 2);
}

CASE(a_graph_owns_what_was_allocated_in_its_capture) {
    CUstream stream = warm_stream();
    OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    use_a_temporary(stream);
    check_replay(finish(stream), stream);
}

CASE(a_capture_into_a_given_graph_is_a_capture) {
    CUresult (*begin)(CUstream, CUgraph, void *, void *, size_t, int) = driver_symbol("cuStreamBeginCaptureToGraph");
    if (!begin) unable("CUDA 12.3");
    CUstream stream = warm_stream();
    CUgraph graph;
    OK(cuGraphCreate(&graph, 0));
    OK(begin(stream, graph, NULL, NULL, 0, CU_STREAM_CAPTURE_MODE_GLOBAL));
    use_a_temporary(stream);
    check_replay(finish(stream), stream);
}

CASE(a_recapture_is_a_capture) {
    CUresult (*begin)(CUstream, int, CUgraph, void *, void *) = NULL;
    cuGetProcAddress("cuStreamBeginRecaptureToGraph", (void **)&begin, 13030, 0, NULL);
    if (!begin) unable("CUDA 13.3");
    CUstream stream = new_stream();
    CUdeviceptr target = take_now(MiB), block;
    CUgraph graph;
    OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    write_soon(target, 1, stream);
    OK(cuStreamEndCapture(stream, &graph));
    OK(cuMemFreeAsync(take(4 * MiB, stream), stream));
    OK(cuStreamSynchronize(stream));

    OK(begin(stream, CU_STREAM_CAPTURE_MODE_GLOBAL, graph, NULL, NULL));
    write_soon(target, 1, stream);
    // The first capture had no such node, so the driver may refuse it. It must be the driver that answers.
    CUresult result = cuMemAllocAsync(&block, 4 * MiB, stream);
    CHECK(result != CUDA_SUCCESS || pool_figure(default_pool(), CU_MEMPOOL_ATTR_USED_MEM_CURRENT) == 0);
    cuStreamEndCapture(stream, &graph);
}

CASE(a_stream_joins_a_capture_by_waiting_on_it) {
    CUstream origin = new_stream(), joiner = warm_stream();
    CUevent event;
    OK(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
    OK(cuStreamBeginCapture(origin, CU_STREAM_CAPTURE_MODE_RELAXED));
    OK(cuMemFreeAsync(take(4 * MiB, joiner), joiner));
    OK(cuEventRecord(event, origin));
    OK(cuStreamWaitEvent(joiner, event, 0));
    use_a_temporary(joiner);
    OK(cuEventRecord(event, joiner));
    OK(cuStreamWaitEvent(origin, event, 0));
    check_replay(finish(origin), joiner);
}

CASE(a_graph_cannot_free_what_it_does_not_own) {
    CUstream stream = new_stream();
    CUdeviceptr block = take(MiB, stream);
    OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    GIVES(CUDA_ERROR_INVALID_VALUE, cuMemFreeAsync(block, stream));
    CUgraph graph;
    cuStreamEndCapture(stream, &graph);
    OK(cuMemFreeAsync(block, stream));
}

CASE(a_warm_cache_does_not_hide_a_forbidden_call) {
    CUdeviceptr live = take_now(MiB), block;
    OK(cuMemFree(take_now(MiB)));
    CUstream stream = new_stream();
    CUgraph graph;
    OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    GIVES(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, cuMemAlloc(&block, MiB));
    GIVES(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, cuMemFree(live));
    GIVES(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, cuStreamEndCapture(stream, &graph));
    OK(cuMemFree(live));
    uint64_t before = driver_calls("cuMemAlloc");
    take_now(MiB);
    if (counting()) CHECK(driver_calls("cuMemAlloc") == before);
}

CASE(a_permitted_free_does_not_spoil_a_capture) {
    CUdeviceptr block = take_now(MiB);
    CUstream stream = new_stream();
    OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    OK(cuMemFree(block));
    OK(cuMemFree(take_now(MiB)));
    use_a_temporary(stream);
    finish(stream);
}

struct Busy {
    size_t bytes;
    sem_t done, may_end;
};

static void leave_a_cache(void *argument) {
    struct Busy *busy = argument;
    CUdeviceptr block = take(busy->bytes, CU_STREAM_PER_THREAD);
    write_soon(block, 1, CU_STREAM_PER_THREAD);
    OK(cuMemFreeAsync(block, CU_STREAM_PER_THREAD));
    sem_post(&busy->done);
    sem_wait(&busy->may_end);
}

CASE(a_shortage_on_another_stream_does_not_spoil_a_capture) {
    CUstream capturing = new_stream(), other = new_stream();
    struct Busy busy = {.bytes = most_memory()};
    sem_init(&busy.done, 0, 0);
    sem_init(&busy.may_end, 0, 0);
    pthread_t thread = start(leave_a_cache, &busy);
    sem_wait(&busy.done);
    warm_stream();
    uint64_t unmaps = driver_calls("cuMemUnmap");
    OK(cuStreamBeginCapture(capturing, CU_STREAM_CAPTURE_MODE_RELAXED));
    CUdeviceptr block;
    CUresult result = cuMemAllocAsync(&block, busy.bytes, other);
    CHECK(result == CUDA_SUCCESS || result == CUDA_ERROR_OUT_OF_MEMORY);
    if (counting()) CHECK(driver_calls("cuMemUnmap") == unmaps);
    use_a_temporary(capturing);
    finish(capturing);
    sem_post(&busy.may_end);
    pthread_join(thread, NULL);
}

static void free_now(void *block) { OK(cuMemFree(*(CUdeviceptr *)block)); }

// The gate opens only once the capture has begun and a retain has been released, so neither may wait for it.
static void capture_while_waiting(pthread_t waiter, sem_t *gate, CUstream stream, int mode) {
    OK(cuStreamBeginCapture(stream, mode));
    OK(cuDevicePrimaryCtxRetain(&primary, 0));
    OK(cuDevicePrimaryCtxRelease(0));
    sem_post(gate);
    pthread_join(waiter, NULL);
    use_a_temporary(stream);
    finish(stream);
}

static void await_call(const char *first, const char *second) {
    while (driver_calls(first) + driver_calls(second) == 0) usleep(1000);
}

SIMULATOR_CASE(a_capture_may_begin_during_a_free) {
    if (!shimmed) unable("the shim, to see that its wait has begun");
    CUcontext other = new_context();
    CUstream stream = warm_stream();
    OK(cuCtxSetCurrent(primary));
    CUdeviceptr block = take_now(MiB);
    sem_t gate;
    hold(new_stream(), &gate);
    pthread_t waiter = start(free_now, &block);
    await_call("cuCtxSynchronize", "cuMemFree");
    OK(cuCtxSetCurrent(other));
    capture_while_waiting(waiter, &gate, stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
}

static void take_or_run_short(void *bytes) {
    CUdeviceptr block;
    CUresult result = cuMemAllocAsync(&block, *(size_t *)bytes, new_stream());
    CHECK(result == CUDA_SUCCESS || result == CUDA_ERROR_OUT_OF_MEMORY);
}

SIMULATOR_CASE(a_capture_may_begin_during_a_shortage) {
    if (!shimmed) unable("the shim, to see that its wait has begun");
    CUstream busy = new_stream();
    size_t bytes = most_memory();
    CUdeviceptr block = take(bytes, busy);
    sem_t gate;
    hold(busy, &gate);
    OK(cuMemFreeAsync(block, busy));
    pthread_t waiter = start(take_or_run_short, &bytes);
    await_call("cuEventSynchronize", "cuCtxSynchronize");
    capture_while_waiting(waiter, &gate, new_stream(), CU_STREAM_CAPTURE_MODE_RELAXED);
}

CASE(a_capture_that_never_began_changes_nothing) {
    OK(cuMemFree(take_now(MiB)));
    CHECK(cuStreamBeginCapture(CU_STREAM_LEGACY, CU_STREAM_CAPTURE_MODE_GLOBAL) != CUDA_SUCCESS);
    CUstream stream = warm_stream();
    OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    CHECK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL) != CUDA_SUCCESS);
    use_a_temporary(stream);
    check_replay(finish(stream), stream);
    take_now(MiB);
    if (counting()) CHECK(driver_calls("cuMemAlloc") == 1);
}

CASE(a_capture_ends_with_its_context) {
    CUcontext doomed = new_context();
    OK(cuStreamBeginCapture(new_stream(), CU_STREAM_CAPTURE_MODE_RELAXED));
    OK(cuCtxDestroy(doomed));
    OK(cuCtxSetCurrent(primary));
    OK(cuMemFree(take_now(MiB)));
    take_now(MiB);
    if (counting()) CHECK(driver_calls("cuMemAlloc") == 1);
}

CASE(stream_zero_is_barred_while_a_blocking_stream_captures) {
    OK(cuMemFreeAsync(take(MiB, 0), 0));
    CUstream blocking;
    OK(cuStreamCreate(&blocking, CU_STREAM_DEFAULT));
    OK(cuStreamBeginCapture(blocking, CU_STREAM_CAPTURE_MODE_RELAXED));
    CUdeviceptr block;
    GIVES(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, cuMemAllocAsync(&block, MiB, 0));
}
