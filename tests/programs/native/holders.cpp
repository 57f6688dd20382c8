// Keeps a buffer from each step in the container that argv[1] names. Any later argument adds a hazard for the picture.
#include <cuda.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <map>
#include <memory>
#include <string>
#include <thread>
#include <unordered_map>
#include <vector>

#define CHECK(call) if (call) abort()

struct Buffer {
    CUdeviceptr address = 0;
    explicit Buffer(size_t bytes) { CHECK(cuMemAlloc(&address, bytes)); }
    Buffer(const Buffer &) = delete;
    ~Buffer() { cuMemFree(address); }
};
using Tensor = std::shared_ptr<Buffer>;

struct Logger {
    std::vector<Tensor> outputs;
    std::unordered_map<int, Tensor> by_step;
};

struct Trainer {
    Tensor weights = std::make_shared<Buffer>(4 << 20);
    std::unique_ptr<Logger> logger = std::make_unique<Logger>();
};

std::map<int, Tensor> memo;

// Values whose types promise more than their bytes keep.
struct Traps {
    Traps *self = this;
    Tensor *dangling, *guarded, *unmapped, *odd;
    alignas(8) char noise[sizeof(std::vector<Tensor>)];
    std::vector<Tensor> *endless = reinterpret_cast<std::vector<Tensor> *>(noise);

    Traps() {
        delete (dangling = new Tensor);
        char *pages = static_cast<char *>(mmap(nullptr, 3 << 12, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
        memset(pages, 0xff, 1 << 12);
        CHECK(mprotect(pages + (1 << 12), 1 << 12, PROT_NONE) || munmap(pages + (2 << 12), 1 << 12));
        guarded = reinterpret_cast<Tensor *>(pages + (1 << 12));
        unmapped = reinterpret_cast<Tensor *>(pages + (2 << 12));
        odd = reinterpret_cast<Tensor *>(pages + 3);
        uintptr_t bounds[] = {uintptr_t(pages), ~uintptr_t(0), ~uintptr_t(0)};
        memcpy(noise, bounds, sizeof bounds);
    }
};

static std::atomic<bool> is_over;
static std::vector<std::unique_ptr<std::vector<void *>>> churned;

static void churn() {
    for (size_t round = 0; !is_over; round++) {
        churned.push_back(std::make_unique<std::vector<void *>>(1 + round * 977 % 40000, &churned));
        if (round % 32 == 31) std::vector<std::unique_ptr<std::vector<void *>>>().swap(churned);
    }
}

static void fork_often() {
    while (!is_over) {
        pid_t child = fork();
        if (child == 0) _exit(0);
        CHECK(waitpid(child, nullptr, 0) != child);
    }
}

static void die_on_process_vm_readv() {
    sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    sock_fprog filter = {4, steps};
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter));
}

// Lets the process take only so much more. `figure` is the line of its status that the limit is on.
static void leave_room(decltype(RLIMIT_AS) resource, const char *figure, size_t mebibytes) {
    FILE *status = fopen("/proc/self/status", "r");
    char line[256];
    while (fgets(line, sizeof line, status) && strncmp(line, figure, strlen(figure))) {}
    fclose(status);
    rlim_t bytes = (atol(line + strlen(figure)) << 10) + (mebibytes << 20);
    rlimit limit = {bytes, bytes};
    CHECK(setrlimit(resource, &limit));
}

template <typename Keep> static void train(Keep keep) {
    CUcontext context;
    CHECK(cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context));
    for (int step = 0; step < 40; step++) {
        Buffer scratch(2 << 20);
        keep(step, std::make_shared<Buffer>(1 << 20));
    }
}

int main(int argc, char **argv) {
    std::string mode = argv[1], hazard = argc > 2 ? argv[2] : "";
    CUcontext context;
    CHECK(cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context));
    auto traps = hazard == "traps" ? std::make_unique<Traps>() : nullptr;
    std::vector<std::unique_ptr<std::string>> dataset(hazard == "dataset" || argc > 3 ? 1000000 : 0);
    for (auto &sample : dataset) sample = std::make_unique<std::string>(40, 'x');
    std::thread helper([&] { hazard == "churn" ? churn() : hazard == "fork" ? fork_often() : void(); });

    Trainer trainer;
    if (hazard == "filter") die_on_process_vm_readv();
    if (hazard == "addresses") leave_room(RLIMIT_AS, "VmSize:", atol(argv[3]));
    if (hazard == "data") leave_room(RLIMIT_DATA, "VmData:", atol(argv[3]));
    std::vector<Tensor> history;
    std::deque<Tensor> window;
    auto keep = [&](int step, Tensor output) {
        if (mode == "local") history.push_back(output);
        if (mode == "field") trainer.logger->outputs.push_back(output);
        if (mode == "table") trainer.logger->by_step[step] = output;
        if (mode == "global") memo[step] = output;
        if (mode == "queue") window.push_back(output);
        if (mode == "lost") new Tensor(output);
    };
    hazard == "worker" ? std::thread([&] { train(keep); }).join() : train(keep);
    is_over = true;
    helper.join();
    memo.clear();
    puts("done");
}
