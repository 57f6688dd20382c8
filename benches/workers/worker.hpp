// Runs a plan of allocations and frees against one allocator, on command. harness/plans.py gives the format and
// harness/workers.py the protocol; src/linked.rs is the same in Rust.
#pragma once

#include <dlfcn.h>

#include <array>
#include <barrier>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <span>
#include <thread>
#include <utility>
#include <vector>

constexpr int FRAMES = 24;  // with the worker's own and the C library's, a stack has at least 30
constexpr int SITES = 256;
constexpr int LOOK_AHEAD = 16;
constexpr int OUT_OF_MEMORY_STATUS = 3;

struct Op {
  uint64_t slot : 22, site : 8, bytes : 34;
};

struct Slot {
  void* address;
  size_t bytes;
};

[[noreturn]] inline void out_of_memory() { _Exit(OUT_OF_MEMORY_STATUS); }

inline void check(int status, const char* call) {
  if (status == 0) return;
  if (status == 2) out_of_memory();
  fprintf(stderr, "%s failed with error %d\n", call, status);
  _Exit(1);
}

// Calls `work` with `frames` more frames on the stack.
template <class Work>
[[gnu::noinline]] void nested(int frames, Work& work) {
  frames == 0 ? work() : nested(frames - 1, work);
  asm volatile("" ::: "memory");
}

template <class Lane, int SITE>
[[gnu::noinline]] void allocate_at(Lane& lane, Slot& slot, size_t bytes) {
  slot = {lane.allocate(bytes), bytes};
  asm volatile("" ::"n"(SITE));  // keeps the copies from being merged
}

// A plan has LOOK_AHEAD blank operations after its last.
template <class Lane>
void perform(Lane& lane, Slot* slots, std::span<const Op> ops) {
  static constexpr auto sites = []<int... SITE>(std::integer_sequence<int, SITE...>) {
    return std::array{&allocate_at<Lane, SITE>...};
  }(std::make_integer_sequence<int, SITES>());
  for (const Op& op : ops) {
    __builtin_prefetch(&slots[(&op)[LOOK_AHEAD].slot]);  // the harness's own cache misses are not the allocator's
    Slot& slot = slots[op.slot];
    op.bytes ? sites[op.site](lane, slot, op.bytes) : lane.free(slot.address, slot.bytes);
  }
}

inline uint64_t driver_memory_calls() {
  auto count = reinterpret_cast<uint64_t (*)(const char*)>(dlsym(RTLD_DEFAULT, "vramtraceSimCalls"));
  uint64_t calls = 0;
  for (auto name : {"cuMemAlloc", "cuMemFree", "cuMemAllocAsync", "cuMemFreeAsync", "cuMemCreate", "cuMemMap",
                    "cuMemSetAccess", "cuMemUnmap", "cuMemRelease"})
    calls += count(name);
  return calls;
}

// `Allocator` has `peak_reserved()`, and `lane()`, which gives a new stream with `allocate` and `free`.
template <class Allocator>
int serve(const char* path, int threads) {
  struct {
    uint64_t slots, setup, loop;
  } sizes{};
  std::ifstream file(path, std::ios::binary);
  file.read(reinterpret_cast<char*>(&sizes), sizeof sizes);
  std::vector<Op> ops(sizes.setup + sizes.loop + LOOK_AHEAD);
  file.read(reinterpret_cast<char*>(ops.data()), (sizes.setup + sizes.loop) * sizeof(Op));
  check(!file, "reading the plan");

  auto& allocator = *new Allocator;
  std::barrier gate(threads);
  long passes = 0;
  auto began = std::chrono::steady_clock::now();
  auto answer_and_listen = [&] {
    long elapsed = std::chrono::nanoseconds(std::chrono::steady_clock::now() - began).count();
    long pages = 0;
    std::ifstream("/proc/self/statm") >> pages >> pages;
    printf("%ld %lu %lu %ld\n", elapsed, driver_memory_calls(), allocator.peak_reserved(), pages);
    fflush(stdout);
    if (scanf("%ld", &passes) != 1) passes = -1;
    began = std::chrono::steady_clock::now();
  };
  auto run = [&](bool leads) {
    auto lane = allocator.lane();
    std::vector<Slot> slots(sizes.slots);
    auto obey = [&] {
      for (;;) {
        gate.arrive_and_wait();
        if (leads) answer_and_listen();
        gate.arrive_and_wait();
        if (passes < 0) return;
        if (passes == 0) perform(lane, slots.data(), {ops.data(), sizes.setup});
        for (long pass = 0; pass < passes; pass++) perform(lane, slots.data(), {&ops[sizes.setup], sizes.loop});
      }
    };
    nested(FRAMES, obey);
  };
  std::vector<std::jthread> others;
  for (int thread = 1; thread < threads; thread++) others.emplace_back(run, false);
  run(true);
  return 0;
}
