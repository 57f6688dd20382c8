// Every block is freed, but only by destructors that run as threads and the process end.
#include <cuda.h>

#include <cstdlib>
#include <stdexcept>
#include <thread>

static CUcontext context() {
    static CUcontext primary = nullptr;
    if (!primary && (cuInit(0) || cuDevicePrimaryCtxRetain(&primary, 0))) std::abort();
    return primary;
}

struct Block {
    CUdeviceptr address = 0;
    Block() {
        if (cuCtxSetCurrent(context()) || cuMemAlloc(&address, 1 << 20)) std::abort();
    }
    ~Block() {
        if (cuMemFree(address)) std::abort();
    }
};

static Block made_before_main;

static void use_thread_local() {
    thread_local Block block;
    (void)block;
}

int main(int count, char **) {
    static Block made_in_main;
    use_thread_local();
    for (int n = 0; n < 50; n++) std::thread(use_thread_local).join();
    if (count > 1) throw std::runtime_error("uncaught");
}
