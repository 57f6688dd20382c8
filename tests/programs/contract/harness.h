// What the cases of the contract suite share. See docs/cuda-contract.md.
#pragma once
#define _GNU_SOURCE
#include <cuda.h>
#include <dlfcn.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define KiB ((size_t)1 << 10)
#define MiB ((size_t)1 << 20)

// Defines a case. It runs in a process of its own, with device 0's primary context current.
#define CASE(name) DEFINE_CASE(name, false)
// One that needs the simulator, to inject a failure or to see inside the driver. It is no part of a run on hardware.
#define SIMULATOR_CASE(name) DEFINE_CASE(name, true)

#define DEFINE_CASE(name, needs_simulator)                                                                \
    static void name(void);                                                                               \
    __attribute__((constructor)) static void add_##name(void) { add_case(#name, name, needs_simulator); } \
    static void name(void)

#define CHECK(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition, -1))
#define GIVES(expected, call)                                                   \
    do {                                                                        \
        CUresult result_ = (call);                                              \
        if (result_ != (expected)) fail(__FILE__, __LINE__, #call, result_);    \
    } while (0)
#define OK(call) GIVES(CUDA_SUCCESS, call)

void add_case(const char *name, void (*run)(void), bool needs_simulator);
_Noreturn void fail(const char *file, int line, const char *what, int result);
// Ends a case that this machine cannot run.
_Noreturn void unable(const char *need);

extern CUcontext primary;
extern bool simulated, shimmed;

// Whether the shim's own economies can be checked: only the simulator counts the driver's calls.
bool counting(void);
uint64_t driver_calls(const char *name);
void *driver_symbol(const char *name);

CUcontext second_device(void);
CUcontext new_context(void);
CUstream new_stream(void);
CUmemoryPool default_pool(void);
uint64_t pool_figure(CUmemoryPool pool, CUmemPool_attribute attribute);
void set_pool_figure(CUmemPool_attribute attribute, uint64_t value);
size_t free_memory(void);
// More than half of what is free, so that two never fit.
size_t most_memory(void);

CUdeviceptr take(size_t bytes, CUstream stream);
CUdeviceptr take_now(size_t bytes);
// Maps 2 MiB from cuMemCreate.
CUdeviceptr map_a_page(void);

// Writes a block's first bytes, in work that is still pending when the call returns.
void write_late(CUdeviceptr block, uint8_t value, CUstream stream);
void write_soon(CUdeviceptr block, uint8_t value, CUstream stream);
// Waits for the context, then checks what was written.
void expect(CUdeviceptr block, uint8_t value);

// Holds a stream up until the gate is posted to.
void hold(CUstream stream, sem_t *gate);

// Runs `body` on a new thread, with the caller's context current.
pthread_t start(void (*body)(void *), void *argument);
void on_another_thread(void (*body)(void *), void *argument);
