// Enough of CUDA C++ to run kernels on the CPU, one thread after another. That rules out __syncthreads,
// __shared__ and warp intrinsics. The driver runs one kernel at a time, so the state below needs no lock.
#pragma once

#include <math.h>
#include <stddef.h>
#include <stdint.h>

#include <utility>

#define __global__
#define __device__
#define __host__
#define __forceinline__ inline

struct dim3 {
    unsigned x, y, z;
};
static dim3 gridDim, blockDim, blockIdx, threadIdx;

template <class A, class B> static auto min(A a, B b) { return b < a ? b : a; }
template <class A, class B> static auto max(A a, B b) { return a < b ? b : a; }
template <class T, class V> static T atomicAdd(T *at, V value) { return std::exchange(*at, *at + T(value)); }
template <class T, class V> static T atomicMin(T *at, V value) { return std::exchange(*at, min(*at, T(value))); }
template <class T, class V> static T atomicMax(T *at, V value) { return std::exchange(*at, max(*at, T(value))); }

namespace sim {

struct Touch {
    uint64_t address, bytes;
    bool writes;
};
using Declare = void (*)(void *sink, Touch touch);

// Set while a kernel is being asked for its footprint rather than run.
static Declare declare;
static void *sink;

template <class T> static Touch reads(const T *at, size_t count) { return {uint64_t(at), count * sizeof(T), false}; }
template <class T> static Touch writes(T *at, size_t count) { return {uint64_t(at), count * sizeof(T), true}; }
template <class... Touches> static void declare_all(Touches... touches) { (declare(sink, touches), ...); }

struct Kernel {
    const char *name;
    size_t parameter_count;
    const size_t *parameter_sizes;
    void (*footprint)(void **parameters, Declare declare, void *sink);
    void (*run)(void **parameters, const dim3 *grid_and_block);
};

template <class Body> static void each_index(dim3 size, dim3 &index, Body body) {
    for (index.z = 0; index.z < size.z; index.z++)
        for (index.y = 0; index.y < size.y; index.y++)
            for (index.x = 0; index.x < size.x; index.x++) body();
}

template <auto kernel> struct Launcher;
template <class... Parameters, void (*kernel)(Parameters...)> struct Launcher<kernel> {
    static constexpr size_t count = sizeof...(Parameters);
    static constexpr size_t sizes[] = {sizeof(Parameters)..., 0};

    template <size_t... i> static void call(void **parameters, std::index_sequence<i...>) {
        kernel(*static_cast<Parameters *>(parameters[i])...);
    }
    static void footprint(void **parameters, Declare to, void *into) {
        declare = to, sink = into;
        call(parameters, std::make_index_sequence<count>());
        declare = nullptr;
    }
    static void run(void **parameters, const dim3 *grid_and_block) {
        gridDim = grid_and_block[0], blockDim = grid_and_block[1];
        each_index(gridDim, blockIdx, [&] {
            each_index(blockDim, threadIdx, [&] { call(parameters, std::make_index_sequence<count>()); });
        });
    }
};

template <auto kernel> static constexpr Kernel describe(const char *name) {
    using L = Launcher<kernel>;
    return {name, L::count, L::sizes, L::footprint, L::run};
}

} // namespace sim

#define VT_FOOTPRINT(...)                  \
    do {                                   \
        if (sim::declare) {                \
            using sim::reads, sim::writes; \
            sim::declare_all(__VA_ARGS__); \
            return;                        \
        }                                  \
    } while (0)
