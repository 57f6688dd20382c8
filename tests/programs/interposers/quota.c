// A library that refuses allocations over 64 MiB, and at exit prints how many it was asked for.
//
// How programs reach it:       -DEXPORTS, the driver's names; -DLOOKUPS, dlsym and cuGetProcAddress;
//                              -DREQUESTS, only cuGetProcAddress
// How it finds what is next:   -DNEXT=by_order, by_handle or by_request
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

typedef int GetProcAddress(const char *, void **, int, uint64_t, void *);
extern int cuMemGetInfo_v2(size_t *, size_t *);
extern GetProcAddress cuGetProcAddress_v2;

static int (*next_allocate)(uint64_t *, size_t), (*next_allocate_async)(uint64_t *, size_t, void *);
static int asked;

static void *look_up(void *library, const char *symbol) {
#ifdef LOOKUPS
    void *(*next)(void *, const char *) = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.34");
    if (!next) next = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.2.5");
    return next(library, symbol);
#else
    return dlsym(library, symbol);
#endif
}

void *by_order(const char *symbol, const char *name) { return look_up(RTLD_NEXT, symbol); }
void *by_handle(const char *symbol, const char *name) { return look_up(dlopen("libcuda.so.1", RTLD_LAZY), symbol); }

void *by_request(const char *symbol, const char *name) {
    void *function = NULL;
    cuGetProcAddress_v2(name, &function, 12000, 0, NULL);
    return function;
}

__attribute__((constructor)) static void start(void) {
    next_allocate = NEXT("cuMemAlloc_v2", "cuMemAlloc");
    next_allocate_async = NEXT("cuMemAllocAsync", "cuMemAllocAsync");
}

__attribute__((destructor)) static void finish(void) {
    if (asked) printf("asked %d\n", asked);
}

static int refuses(size_t bytes) {
    size_t free, total;
    asked++;
    // Real quota layers call other entry points by name, which brings them back to vramtrace.
    return cuMemGetInfo_v2(&free, &total) != 0 || bytes > 64 << 20;
}

static int allocate(uint64_t *out, size_t bytes) { return refuses(bytes) ? 2 : next_allocate(out, bytes); }

static int allocate_async(uint64_t *out, size_t bytes, void *stream) {
    return refuses(bytes) ? 2 : next_allocate_async(out, bytes, stream);
}

#ifdef EXPORTS
int cuMemAlloc_v2(uint64_t *out, size_t bytes) { return allocate(out, bytes); }
int cuMemAllocAsync(uint64_t *out, size_t bytes, void *stream) { return allocate_async(out, bytes, stream); }
// The loader binds these to the first definition, which may be vramtrace's.
#define ALLOCATE cuMemAlloc_v2
#define ALLOCATE_ASYNC cuMemAllocAsync
#else
#define ALLOCATE allocate
#define ALLOCATE_ASYNC allocate_async
#endif

#if defined LOOKUPS || defined REQUESTS
static int request(const char *name, void **out, int version, uint64_t flags, void *found) {
    int status = ((GetProcAddress *)NEXT("cuGetProcAddress_v2", ""))(name, out, version, flags, found);
    if (strcmp(name, "cuMemAlloc") == 0) *out = ALLOCATE;
    if (strcmp(name, "cuMemAllocAsync") == 0) *out = ALLOCATE_ASYNC;
    return status;
}

int cuGetProcAddress_v2(const char *name, void **out, int version, uint64_t flags, void *found) {
    return request(name, out, version, flags, found);
}
#endif

#ifdef LOOKUPS
void *dlsym(void *library, const char *symbol) {
    if (strcmp(symbol, "cuMemAlloc_v2") == 0) return ALLOCATE;
    if (strcmp(symbol, "cuMemAllocAsync") == 0) return ALLOCATE_ASYNC;
    if (strcmp(symbol, "quota_is_loaded") == 0) return &asked;
    return look_up(library, symbol);
}
#endif
