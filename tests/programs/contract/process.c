// Threads, forks and exits.
#include "harness.h"

#include <stdatomic.h>

static atomic_bool stop;

static void churn(void *started) {
    CUstream stream = new_stream();
    for (size_t round = 0; !stop; round++) {
        OK(cuMemFreeAsync(take(512 << round % 12, stream), stream));
        OK(cuMemFree(take_now(512 << round % 12)));
        if (round == 0) sem_post(started);
    }
}

static void fork_and_allocate(CUdeviceptr parents) {
    pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0) {
        alarm(120);
        CUdeviceptr block;
        CHECK(cuMemAllocAsync(&block, MiB, 0) != CUDA_SUCCESS);
        CHECK(cuMemAlloc(&block, MiB) != CUDA_SUCCESS);
        CHECK(cuMemFreeAsync(parents, 0) != CUDA_SUCCESS);
        // A real driver's exit handlers are not known to be safe here.
        simulated ? exit(0) : _exit(0);
    }
    int status;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

CASE(a_forked_child_gets_errors_and_not_the_parents_memory) {
    CUdeviceptr live = take(MiB, 0);
    write_soon(live, 1, 0);
    OK(cuMemFreeAsync(take(MiB, 0), 0));
    OK(cuMemFree(take_now(MiB)));
    fork_and_allocate(live);
    expect(live, 1);
}

CASE(a_fork_while_another_thread_allocates_does_not_hang) {
    CUdeviceptr live = take(MiB, 0);
    sem_t started;
    sem_init(&started, 0, 0);
    pthread_t thread = start(churn, &started);
    sem_wait(&started);
    for (int i = 0; i < 20; i++) fork_and_allocate(live);
    stop = true;
    pthread_join(thread, NULL);
}

static void free_at_thread_exit(void *block) {
    write_late((CUdeviceptr)block, 1, CU_STREAM_PER_THREAD);
    OK(cuMemFreeAsync((CUdeviceptr)block, CU_STREAM_PER_THREAD));
    OK(cuMemFreeAsync(take(4 * MiB, CU_STREAM_PER_THREAD), CU_STREAM_PER_THREAD));
}

static void keep_until_thread_exit(void *key) {
    pthread_setspecific(*(pthread_key_t *)key, (void *)take(4 * MiB, CU_STREAM_PER_THREAD));
}

SIMULATOR_CASE(a_threads_last_destructors_may_allocate_and_free) {
    pthread_key_t key;
    pthread_key_create(&key, free_at_thread_exit);
    for (int i = 0; i < 8; i++) on_another_thread(keep_until_thread_exit, &key);
    CUdeviceptr block = take(4 * MiB, CU_STREAM_PER_THREAD);
    write_soon(block, 2, CU_STREAM_PER_THREAD);
    expect(block, 2);
    CHECK(pool_figure(default_pool(), CU_MEMPOOL_ATTR_USED_MEM_CURRENT) == 4 * MiB);
}
