// Stream order: a block is never in two streams' hands at once.
#include "harness.h"

CASE(a_stream_reuses_its_own_frees_without_waiting) {
    CUstream stream = new_stream();
    OK(cuMemFreeAsync(take(4 * MiB, stream), stream));
    sem_t gate;
    hold(stream, &gate);
    uint64_t before = driver_calls("cuMemCreate");
    CUdeviceptr block = 0;
    for (int round = 1; round <= 50; round++) {
        if (block) OK(cuMemFreeAsync(block, stream));
        block = take(4 * MiB, stream);
        write_soon(block, round, stream);
    }
    if (counting()) CHECK(before > 0 && driver_calls("cuMemCreate") == before && !driver_calls("cuMemAllocAsync"));
    sem_post(&gate);
    expect(block, 50);
}

CASE(a_freed_block_stays_with_its_stream) {
    CUstream first = new_stream(), second = new_stream();
    for (size_t bytes = 512; bytes <= 64 * MiB; bytes *= 8) {
        CUdeviceptr old = take(bytes, first);
        write_late(old, 1, first);
        OK(cuMemFreeAsync(old, first));
        CUdeviceptr new = take(bytes, second);
        write_soon(new, 2, second);
        expect(new, 2);
    }
}

static void hand_over(CUstream from, CUstream to) {
    CUevent ready;
    OK(cuEventCreate(&ready, CU_EVENT_DISABLE_TIMING));
    OK(cuEventRecord(ready, from));
    OK(cuStreamWaitEvent(to, ready, 0));
    OK(cuEventDestroy(ready));
}

static void produce_and_consume(size_t bytes, int rounds) {
    CUstream producer = new_stream(), consumer = new_stream();
    CUdeviceptr block = take(bytes, producer);
    for (int round = 0; round < rounds; round++) {
        hand_over(producer, consumer);
        write_late(block, 1, consumer);
        OK(cuMemFreeAsync(block, consumer));
        block = take(bytes, producer);
        write_soon(block, 2, producer);
    }
    expect(block, 2);
}

CASE(a_free_on_another_stream_waits_for_that_stream) { produce_and_consume(4 * MiB, 2); }

CASE(a_lagging_consumer_does_not_exhaust_the_device) { produce_and_consume(most_memory() / 4, 20); }

struct Job {
    CUdeviceptr block;
    size_t bytes;
    CUstream stream;
    sem_t done, may_end;
};

static void use_and_free(void *argument) {
    struct Job *job = argument;
    write_late(job->block, 1, job->stream);
    OK(cuMemFreeAsync(job->block, job->stream));
}

CASE(a_free_on_another_thread_is_in_stream_order) {
    CUstream stream = new_stream();
    struct Job job = {.block = take(4 * MiB, stream), .stream = stream};
    on_another_thread(use_and_free, &job);
    CUdeviceptr next = take(4 * MiB, stream);
    write_soon(next, 2, stream);
    expect(next, 2);
}

CASE(a_destroyed_stream_may_still_be_working) {
    for (int round = 0; round < 24; round++) {
        CUstream stream = new_stream();
        use_and_free(&(struct Job){.block = take(4 * MiB, stream), .stream = stream});
        OK(cuStreamDestroy(stream));
    }
    CUstream last = new_stream();
    CUdeviceptr block = take(4 * MiB, last);
    write_soon(block, 2, last);
    expect(block, 2);
    if (counting()) CHECK(pool_figure(default_pool(), CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH) < 40 * MiB);
}

CASE(a_block_outlives_its_stream) {
    CUstream first = new_stream();
    CUdeviceptr block = take(4 * MiB, first);
    write_soon(block, 1, first);
    OK(cuStreamSynchronize(first));
    OK(cuStreamDestroy(first));
    expect(block, 1);
    use_and_free(&(struct Job){.block = block, .stream = new_stream()});
    CUstream third = new_stream();
    block = take(4 * MiB, third);
    write_soon(block, 2, third);
    expect(block, 2);
}

static void use_own_stream(void *argument) {
    struct Job *job = argument;
    use_and_free(&(struct Job){.block = take(job->bytes, CU_STREAM_PER_THREAD), .stream = CU_STREAM_PER_THREAD});
    sem_post(&job->done);
    sem_wait(&job->may_end);
}

static void follow_another_thread(size_t bytes, bool it_has_ended) {
    struct Job job = {.bytes = bytes};
    sem_init(&job.done, 0, 0);
    sem_init(&job.may_end, 0, it_has_ended);
    pthread_t thread = start(use_own_stream, &job);
    sem_wait(&job.done);
    if (it_has_ended) pthread_join(thread, NULL);
    CUdeviceptr block = take(bytes, CU_STREAM_PER_THREAD);
    write_soon(block, 2, CU_STREAM_PER_THREAD);
    expect(block, 2);
    sem_post(&job.may_end);
    if (!it_has_ended) pthread_join(thread, NULL);
}

CASE(each_thread_has_its_own_per_thread_stream) { follow_another_thread(4 * MiB, false); }
CASE(a_thread_may_end_before_its_stream) { follow_another_thread(4 * MiB, true); }
CASE(a_shortage_reaches_into_another_threads_stream) { follow_another_thread(most_memory(), false); }

CASE(stream_zero_depends_on_the_entry_point) {
    CUresult (*allocate)(CUdeviceptr *, size_t, CUstream) = driver_symbol("cuMemAllocAsync_ptsz");
    CUresult (*release)(CUdeviceptr, CUstream) = driver_symbol("cuMemFreeAsync_ptsz");
    CUdeviceptr own, again;
    OK(allocate(&own, 4 * MiB, 0));
    write_late(own, 1, CU_STREAM_PER_THREAD);
    OK(release(own, 0));
    CUdeviceptr legacy = take(4 * MiB, 0);
    OK(cuMemFreeAsync(legacy, 0));
    again = take(4 * MiB, CU_STREAM_PER_THREAD);
    if (counting()) CHECK(legacy != own && again == own && take(4 * MiB, CU_STREAM_LEGACY) == legacy);
    write_soon(again, 2, CU_STREAM_PER_THREAD);
    expect(again, 2);
}

CASE(a_shortage_takes_what_a_busy_stream_has_freed) {
    CUstream first = new_stream(), second = new_stream();
    size_t bytes = most_memory();
    use_and_free(&(struct Job){.block = take(bytes, first), .stream = first});
    CUdeviceptr block = take(bytes, second);
    write_soon(block, 2, second);
    expect(block, 2);
}

CASE(memory_comes_from_the_streams_device) {
    CUcontext other = second_device();
    OK(cuCtxSetCurrent(other));
    CUstream stream = new_stream();
    OK(cuCtxSetCurrent(primary));
    OK(cuMemFreeAsync(take(MiB, 0), 0));
    CUdeviceptr block = take(MiB, stream);
    int device;
    OK(cuPointerGetAttribute(&device, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, block));
    CHECK(device == 1);
    OK(cuCtxSetCurrent(other));
    OK(cuPointerGetAttribute(&device, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, take(MiB, 0)));
    CHECK(device == 1);
}
