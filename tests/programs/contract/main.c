// The contract suite: what a program may expect of CUDA's allocators, with or without vramtrace in between.
//
//   contract            runs every case
//   contract NAME...    runs these
//   contract --list
//   contract --list-for-hardware
//
// It prints `pass NAME`, `FAIL NAME (how)` or `unable NAME`, and exits with 1 if any case failed.
#include "harness.h"

#include <signal.h>

enum { MOST_CASES = 128, UNABLE = 77, SECONDS_A_CASE = 240, WRITTEN_BYTES = 256 };

static struct Case {
    const char *name;
    void (*run)(void);
    bool needs_simulator;
} cases[MOST_CASES];
static int case_count;

CUcontext primary;
bool simulated, shimmed;

void add_case(const char *name, void (*run)(void), bool needs_simulator) {
    CHECK(case_count < MOST_CASES);
    cases[case_count++] = (struct Case){name, run, needs_simulator};
}

void fail(const char *file, int line, const char *what, int result) {
    if (result < 0) fprintf(stderr, "%s:%d: not so: %s\n", file, line, what);
    else fprintf(stderr, "%s:%d: %s gave %d\n", file, line, what, result);
    _exit(1);
}

void unable(const char *need) {
    fprintf(stderr, "needs %s\n", need);
    exit(UNABLE);
}

void *driver_symbol(const char *name) {
    void *driver = dlopen("libcuda.so.1", RTLD_LAZY);
    CHECK(driver);
    return dlsym(driver, name);
}

bool counting(void) { return simulated && shimmed; }

uint64_t driver_calls(const char *name) {
    uint64_t (*count)(const char *) = driver_symbol("vramtraceSimCalls");
    return count ? count(name) : 0;
}

CUcontext second_device(void) {
    int count;
    OK(cuDeviceGetCount(&count));
    if (count < 2) unable("two devices");
    CUcontext context;
    OK(cuDevicePrimaryCtxRetain(&context, 1));
    return context;
}

CUcontext new_context(void) {
    // The header's name for it takes different arguments in CUDA 12 and 13.
    CUresult (*create)(CUcontext *, unsigned, CUdevice) = driver_symbol("cuCtxCreate_v2");
    CUcontext context;
    OK(create(&context, 0, 0));
    return context;
}

CUstream new_stream(void) {
    CUstream stream;
    OK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    return stream;
}

CUmemoryPool default_pool(void) {
    CUmemoryPool pool;
    OK(cuDeviceGetDefaultMemPool(&pool, 0));
    return pool;
}

uint64_t pool_figure(CUmemoryPool pool, CUmemPool_attribute attribute) {
    uint64_t value;
    OK(cuMemPoolGetAttribute(pool, attribute, &value));
    return value;
}

void set_pool_figure(CUmemPool_attribute attribute, uint64_t value) {
    OK(cuMemPoolSetAttribute(default_pool(), attribute, &value));
}

size_t free_memory(void) {
    size_t free, total;
    OK(cuMemGetInfo(&free, &total));
    return free;
}

size_t most_memory(void) { return free_memory() / 8 * 5 / (2 * MiB) * (2 * MiB); }

CUdeviceptr take(size_t bytes, CUstream stream) {
    CUdeviceptr block;
    OK(cuMemAllocAsync(&block, bytes, stream));
    return block;
}

CUdeviceptr take_now(size_t bytes) {
    CUdeviceptr block;
    OK(cuMemAlloc(&block, bytes));
    return block;
}

CUdeviceptr map_a_page(void) {
    CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED, .location = {CU_MEM_LOCATION_TYPE_DEVICE}};
    CUmemGenericAllocationHandle handle;
    CUdeviceptr address;
    OK(cuMemAddressReserve(&address, 2 * MiB, 0, 0, 0));
    OK(cuMemCreate(&handle, 2 * MiB, &properties, 0));
    OK(cuMemMap(address, 2 * MiB, 0, handle, 0));
    OK(cuMemSetAccess(address, 2 * MiB, &(CUmemAccessDesc){properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE}, 1));
    OK(cuMemRelease(handle));
    return address;
}

static void dawdle(void *unused) { usleep(20000); }

void write_late(CUdeviceptr block, uint8_t value, CUstream stream) {
    // The simulator keeps all work pending until something orders it, and reports a race itself. A real GPU
    // has to be slowed down, so that a missing fence leaves the wrong value behind.
    if (!simulated) OK(cuLaunchHostFunc(stream, dawdle, NULL));
    write_soon(block, value, stream);
}

void write_soon(CUdeviceptr block, uint8_t value, CUstream stream) {
    OK(cuMemsetD8Async(block, value, WRITTEN_BYTES, stream));
}

void expect(CUdeviceptr block, uint8_t value) {
    uint8_t seen[WRITTEN_BYTES];
    OK(cuCtxSynchronize());
    OK(cuMemcpyDtoH(seen, block, sizeof seen));
    for (size_t i = 0; i < sizeof seen; i++) CHECK(seen[i] == value);
}

static void await_gate(void *gate) {
    while (sem_wait(gate) != 0) {}
}

void hold(CUstream stream, sem_t *gate) {
    sem_init(gate, 0, 0);
    OK(cuLaunchHostFunc(stream, await_gate, gate));
}

struct Start {
    void (*body)(void *);
    void *argument;
    CUcontext context;
};

static void *begin_thread(void *pointer) {
    struct Start how = *(struct Start *)pointer;
    free(pointer);
    OK(cuCtxSetCurrent(how.context));
    how.body(how.argument);
    return NULL;
}

pthread_t start(void (*body)(void *), void *argument) {
    struct Start *how = malloc(sizeof *how);
    *how = (struct Start){body, argument, NULL};
    OK(cuCtxGetCurrent(&how->context));
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, begin_thread, how) == 0);
    return thread;
}

void on_another_thread(void (*body)(void *), void *argument) { pthread_join(start(body, argument), NULL); }

static void *library_of(const char *name) {
    Dl_info found;
    CHECK(dladdr(driver_symbol(name), &found));
    return found.dli_fbase;
}

static bool passes(const struct Case *chosen) {
    fflush(stdout);
    pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0) {
        alarm(SECONDS_A_CASE);
        if (chosen->needs_simulator && !simulated) unable("the simulator");
        OK(cuInit(0));
        void (*set_polls)(uint32_t) = driver_symbol("vramtraceSimSetPolls");
        if (set_polls) set_polls(UINT32_MAX);
        OK(cuDevicePrimaryCtxRetain(&primary, 0));
        OK(cuCtxSetCurrent(primary));
        chosen->run();
        exit(0);
    }
    int status;
    CHECK(waitpid(child, &status, 0) == child);
    if (status == 0) printf("pass %s\n", chosen->name);
    else if (WIFSIGNALED(status)) printf("FAIL %s (%s)\n", chosen->name, strsignal(WTERMSIG(status)));
    else if (WEXITSTATUS(status) == UNABLE) printf("unable %s\n", chosen->name);
    else printf("FAIL %s (exit %d)\n", chosen->name, WEXITSTATUS(status));
    return WIFEXITED(status) && (WEXITSTATUS(status) == 0 || WEXITSTATUS(status) == UNABLE);
}

static const struct Case *named(const char *name) {
    for (int i = 0; i < case_count; i++)
        if (strcmp(cases[i].name, name) == 0) return &cases[i];
    fprintf(stderr, "there is no case named %s\n", name);
    exit(2);
}

int main(int argc, char **argv) {
    bool lists_all = argc == 2 && strcmp(argv[1], "--list") == 0;
    if (lists_all || (argc == 2 && strcmp(argv[1], "--list-for-hardware") == 0)) {
        for (int i = 0; i < case_count; i++)
            if (lists_all || !cases[i].needs_simulator) puts(cases[i].name);
        return 0;
    }
    simulated = driver_symbol("vramtraceSimVersion") != NULL;
    shimmed = library_of("cuMemAlloc_v2") != library_of("cuInit");
    printf("%s driver, %s\n", simulated ? "simulated" : "real", shimmed ? "under the shim" : "bare");
    bool all_pass = true;
    for (int i = 0; i < (argc > 1 ? argc - 1 : case_count); i++)
        all_pass &= passes(argc > 1 ? named(argv[i + 1]) : &cases[i]);
    return !all_pass;
}
