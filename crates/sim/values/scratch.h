// Keeps the CPU's temporaries out of the program's malloc.
//
// Otherwise the program's small, lasting blocks would land in the temporaries' freed space, and its resident
// memory would climb in a way that it does not on a GPU.
#pragma once

#include <c10/core/CPUAllocator.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <mutex>

namespace sim {

// Stands in front of PyTorch's CPU allocator, and serves a thread only while it computes a result.
class Scratch final : public c10::Allocator {
public:
    class InUse {
        const bool before = std::exchange(is_in_use, true);

    public:
        ~InUse() { is_in_use = before; }
    };

    static void install() {
        if (programs) return;
        programs = c10::GetCPUAllocator();
        // A bare system call, so that the hooks of --host do not take the range for the program's.
        const long range = syscall(SYS_mmap, nullptr, RANGE, PROT_READ | PROT_WRITE,
                                   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1L, 0L);
        if (range == -1) return;
        start = reinterpret_cast<char*>(range);
        c10::SetCPUAllocator(new Scratch);
    }

    c10::DataPtr allocate(size_t bytes) override {
        void* block = is_in_use && bytes > 0 && bytes <= LARGEST ? take(bytes) : nullptr;
        return block ? c10::DataPtr(block, block, release, at::kCPU) : programs->allocate(bytes);
    }

    c10::DeleterFnPtr raw_deleter() const override { return release; }

    void copy_data(void* to, const void* from, size_t bytes) const override { default_copy_data(to, from, bytes); }

private:
    static constexpr size_t RANGE = size_t{1} << 30, LARGEST = size_t{32} << 20;

    // A header comes before each block. The two together have a size that is a power of two.
    struct alignas(64) Header {
        int size_class;
        Header* next_free;
    };

    static inline thread_local bool is_in_use = false;
    static inline c10::Allocator* programs = nullptr;
    static inline char* start = nullptr;
    static inline size_t used = 0;
    static inline Header* free_lists[64] = {};
    static inline std::mutex lock;

    static void* take(size_t bytes) {
        const int size_class = 64 - __builtin_clzl(bytes + sizeof(Header) - 1);
        const size_t size = size_t{1} << size_class;
        std::lock_guard guard(lock);
        Header* header = free_lists[size_class];
        if (header) {
            free_lists[size_class] = header->next_free;
        } else if (used + size <= RANGE) {
            header = new (start + std::exchange(used, used + size)) Header{size_class, nullptr};
        }
        return header ? header + 1 : nullptr;
    }

    static void release(void* block) {
        if (reinterpret_cast<uintptr_t>(block) - reinterpret_cast<uintptr_t>(start) >= RANGE)
            return programs->raw_deallocate(block);
        Header* header = static_cast<Header*>(block) - 1;
        std::lock_guard guard(lock);
        header->next_free = std::exchange(free_lists[header->size_class], header);
    }
};

}  // namespace sim
