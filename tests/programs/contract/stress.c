// Sixteen threads on eight streams of one or two devices. No two live blocks overlap, each keeps what was written
// to it, and the simulator sees no race.
#include "harness.h"

enum { THREADS = 16, STREAMS = 8, MOST_DEVICES = 2, SLOTS = 64, ROUNDS = 500 };

static int devices;
static CUcontext contexts[MOST_DEVICES];
static CUstream streams[STREAMS];

// Blocks pass between threads through these. One that a thread is working on is busy, and still live.
static struct Slot {
    CUdeviceptr block;
    size_t bytes;
    int stream;
    uint8_t value;
    bool busy, is_plain;
} slots[SLOTS];
static pthread_mutex_t slots_lock = PTHREAD_MUTEX_INITIALIZER;

static void publish(struct Slot *slot, CUdeviceptr block, size_t bytes) {
    pthread_mutex_lock(&slots_lock);
    for (struct Slot *other = slots; block && other < slots + SLOTS; other++)
        CHECK(!other->block || other->block + other->bytes <= block || block + bytes <= other->block);
    slot->block = block;
    slot->bytes = bytes;
    pthread_mutex_unlock(&slots_lock);
}

static void fill(struct Slot *slot, unsigned *seed) {
    size_t bytes = ((size_t)256 << rand_r(seed) % 15) + rand_r(seed) % 4096;
    slot->stream = rand_r(seed) % STREAMS;
    slot->is_plain = rand_r(seed) % 16 == 0;
    slot->value = rand_r(seed);
    CUstream stream = streams[slot->stream];
    OK(cuCtxSetCurrent(contexts[slot->stream % devices]));
    publish(slot, slot->is_plain ? take_now(bytes) : take(bytes, stream), bytes);
    write_soon(slot->block, slot->value, stream);
    write_soon(slot->block + bytes - 256, slot->value, stream);
}

static void empty(struct Slot *slot, unsigned *seed) {
    CUdeviceptr block = slot->block;
    // Any stream of the same device.
    CUstream from = streams[slot->stream], to = streams[(slot->stream + devices * (rand_r(seed) % 4)) % STREAMS];
    OK(cuCtxSetCurrent(contexts[slot->stream % devices]));
    if (to != from) {
        CUevent ready;
        OK(cuEventCreate(&ready, CU_EVENT_DISABLE_TIMING));
        OK(cuEventRecord(ready, from));
        OK(cuStreamWaitEvent(to, ready, 0));
        OK(cuEventDestroy(ready));
    }
    if (rand_r(seed) % 16 == 0) {
        uint8_t seen;
        OK(cuMemcpyDtoHAsync(&seen, block, 1, to));
        OK(cuStreamSynchronize(to));
        CHECK(seen == slot->value);
    }
    write_soon(block, 0xff, to);
    publish(slot, 0, 0);
    OK(slot->is_plain ? cuMemFree(block) : cuMemFreeAsync(block, to));
}

static bool set_busy(struct Slot *slot, bool busy) {
    pthread_mutex_lock(&slots_lock);
    bool changed = slot->busy != busy;
    slot->busy = busy;
    pthread_mutex_unlock(&slots_lock);
    return changed;
}

static void work(void *number) {
    unsigned seed = (uintptr_t)number + 1;
    for (int round = 0; round < ROUNDS; round++) {
        struct Slot *slot = &slots[rand_r(&seed) % SLOTS];
        if (!set_busy(slot, true)) continue;
        (slot->block ? empty : fill)(slot, &seed);
        set_busy(slot, false);
        if (round % 100 == 99) OK(cuMemPoolTrimTo(default_pool(), 0));
    }
}

static void stress(int device_count) {
    void (*set_polls)(uint32_t) = driver_symbol("vramtraceSimSetPolls");
    if (set_polls) set_polls(2);
    contexts[0] = primary;
    devices = device_count;
    if (devices > 1) contexts[1] = second_device();
    for (int i = 0; i < STREAMS; i++) {
        OK(cuCtxSetCurrent(contexts[i % devices]));
        streams[i] = new_stream();
    }
    pthread_t threads[THREADS];
    for (uintptr_t i = 0; i < THREADS; i++) threads[i] = start(work, (void *)i);
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);

    unsigned seed = 0;
    for (struct Slot *slot = slots; slot < slots + SLOTS; slot++)
        if (slot->block) empty(slot, &seed);
    for (int device = 0; device < devices; device++) {
        CUmemoryPool pool;
        OK(cuCtxSetCurrent(contexts[device]));
        OK(cuCtxSynchronize());
        OK(cuDeviceGetDefaultMemPool(&pool, device));
        OK(cuMemPoolTrimTo(pool, 0));
        CHECK(pool_figure(pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT) == 0);
        CHECK(pool_figure(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT) == 0);
    }
}

CASE(sixteen_threads_on_eight_streams) { stress(1); }
CASE(sixteen_threads_on_eight_streams_and_two_devices) { stress(2); }
