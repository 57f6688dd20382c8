#pragma once

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>

#define OK(call) ok(call, #call)

inline void ok(int status, const char *call) {
    if (status == 0) return;
    fprintf(stderr, "%s gave %d\n", call, status);
    exit(1);
}

constexpr size_t MiB = 1 << 20;

template <class Work> double nanoseconds_of(Work work) {
    auto began = std::chrono::steady_clock::now();
    work();
    return std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - began).count();
}

// The median of five rounds, so that the first may be cold.
template <class Work> double nanoseconds_each(int count, Work work) {
    double rounds[5];
    for (double &round : rounds)
        round = nanoseconds_of([&] {
            for (int i = 0; i < count; i++) work();
        });
    std::sort(rounds, rounds + 5);
    return rounds[2] / count;
}
