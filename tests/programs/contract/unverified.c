// What NVIDIA's headers leave open. These cases print what they see, for a run on hardware to settle.
#include "harness.h"

#define SEEN(what, format, ...) printf("seen " what ": " format "\n", __VA_ARGS__)

CASE(see_alignment_and_odd_arguments) {
    CUdeviceptr small = 0, large = 0, ordered = 0, block = 1;
    for (int i = 0; i < 8; i++) small |= take_now(1), large |= take_now(3 * MiB), ordered |= take(1, 0);
    SEEN("alignment", "small %llu, large %llu, stream-ordered %llu", small & -small, large & -large, ordered & -ordered);
    CUresult result = cuMemAllocAsync(&block, 0, 0);
    SEEN("cuMemAllocAsync of 0 bytes", "result %d, pointer %llu", result, block);
    SEEN("cuMemFree of 0", "result %d", cuMemFree(0));
    block = take_now(4 * MiB);
    SEEN("interior cuMemFree", "result %d", cuMemFree(block + 512));
    OK(cuMemFree(block));
    SEEN("second cuMemFree", "result %d", cuMemFree(block));
}

CASE(see_what_the_legacy_stream_waits_for) {
    sem_t gate;
    CUevent event;
    OK(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
    hold(new_stream(), &gate);
    OK(cuEventRecord(event, CU_STREAM_LEGACY));
    usleep(20000);
    SEEN("legacy event behind a held non-blocking stream", "query gives %d", cuEventQuery(event));
    sem_post(&gate);
    OK(cuCtxSynchronize());
}

CASE(see_whether_handles_recur) {
    CUstream old = new_stream();
    OK(cuStreamDestroy(old));
    SEEN("a new stream has the old handle", "%s", new_stream() == old ? "yes" : "no");
    CUcontext before = primary;
    unsigned long long old_id, new_id;
    OK(cuCtxGetId(primary, &old_id));
    OK(cuDevicePrimaryCtxReset(0));
    OK(cuDevicePrimaryCtxRetain(&primary, 0));
    OK(cuCtxGetId(primary, &new_id));
    SEEN("primary context after a reset", "%s handle, %s id", before == primary ? "same" : "new", old_id == new_id ? "same" : "new");
}

CASE(see_an_interior_export) {
    CUdeviceptr block = take_now(4 * MiB);
    CUipcMemHandle base = {0}, inside = {0};
    OK(cuIpcGetMemHandle(&base, block));
    CUresult result = cuIpcGetMemHandle(&inside, block + MiB);
    SEEN("interior cuIpcGetMemHandle", "result %d, %s handle", result, memcmp(&base, &inside, sizeof base) ? "another" : "the base's");
}

// These are the questions by which UCX tells one kind of memory from another.
CASE(see_what_each_kind_of_block_answers) {
    const char *kinds[] = {"a plain block", "a pool block", "a mapping"};
    CUdeviceptr blocks[] = {take_now(4 * MiB), take(4 * MiB, 0), map_a_page()};
    for (int i = 0; i < 3; i++) {
        CUmemGenericAllocationHandle handle;
        CUcontext context = NULL;
        uint64_t type = 0, legacy_ipc = 0, handle_types = 0, rdma = 0;
        unsigned on = 1;
        CUpointer_attribute which[] = {CU_POINTER_ATTRIBUTE_CONTEXT, CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                       CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE,
                                       CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES,
                                       CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE};
        OK(cuPointerGetAttributes(5, which, (void *[]){&context, &type, &legacy_ipc, &handle_types, &rdma}, blocks[i]));
        SEEN("%s", "retaining its handle %d, setting SYNC_MEMOPS %d, context %d, type %d, legacy IPC %d, handle types %d, RDMA %d",
             kinds[i], cuMemRetainAllocationHandle(&handle, (void *)blocks[i]),
             cuPointerSetAttribute(&on, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, blocks[i]), context != NULL, (int)type,
             (int)legacy_ipc, (int)handle_types, (int)rdma);
    }
}

CASE(see_another_stream_allocate_during_a_capture) {
    CUstream capturing = new_stream(), other = new_stream();
    OK(cuStreamBeginCapture(capturing, CU_STREAM_CAPTURE_MODE_GLOBAL));
    CUdeviceptr block;
    CUgraph graph;
    CUresult result = cuMemAllocAsync(&block, MiB, other);
    SEEN("cuMemAllocAsync beside a global capture", "result %d, end of capture %d", result, cuStreamEndCapture(capturing, &graph));
}

CASE(see_what_a_forked_child_gets) {
    fflush(stdout);
    pid_t child = fork();
    if (child == 0) {
        CUdeviceptr block;
        SEEN("cuMemAlloc in a forked child", "result %d", cuMemAlloc(&block, MiB));
        fflush(stdout);
        _exit(0);
    }
    CHECK(waitpid(child, NULL, 0) == child);
}

static _Atomic int gate_is_open;

static void *open_later(void *gate) {
    usleep(300000);
    gate_is_open = 1;
    sem_post(gate);
    return NULL;
}

CASE(see_whether_growing_waits_for_the_device) {
    sem_t gate;
    pthread_t opener;
    CUstream other = new_stream();
    hold(new_stream(), &gate);
    CHECK(pthread_create(&opener, NULL, open_later, &gate) == 0);
    take(64 * MiB, other);
    SEEN("new stream-ordered memory beside a held stream", "%s", gate_is_open ? "took over 0.3 s" : "did not wait");
    CHECK(pthread_join(opener, NULL) == 0);
    OK(cuCtxSynchronize());
}

CASE(see_whether_unmapping_waits_for_the_device) {
    sem_t gate;
    pthread_t opener;
    CUdeviceptr mapped = map_a_page();
    hold(new_stream(), &gate);
    CHECK(pthread_create(&opener, NULL, open_later, &gate) == 0);
    OK(cuMemUnmap(mapped, 2 * MiB));
    SEEN("cuMemUnmap beside a held stream", "%s", gate_is_open ? "took over 0.3 s" : "did not wait");
    if (simulated) CHECK(gate_is_open);
    CHECK(pthread_join(opener, NULL) == 0);
    OK(cuCtxSynchronize());
}
