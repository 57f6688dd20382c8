// leak MODE STEPS CHURN: each step makes and frees CHURN small blocks, and keeps some memory in the way that
// MODE names. The tests find lines by their closing comments.
#define _GNU_SOURCE
#include <errno.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

static void *volatile sink;
static int steps, churn;
static const char *mode;

static int is(const char *name) { return strcmp(mode, name) == 0; }

static void *map(size_t size) {
    return mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); // mmap
}

static void every_form(void) {
    void *aligned;
    sink = calloc(10, 300);                              // calloc
    sink = realloc(malloc(10), 5000);                    // realloc
    if (posix_memalign(&aligned, 256, 7000)) abort();    // posix_memalign
    sink = aligned_alloc(64, 6400);                      // aligned_alloc
    sink = memalign(128, 9000);                          // memalign
    char *pages = map(4 << 16);
    munmap(pages + (1 << 16), 1 << 16);
    munmap(mremap(map(1 << 16), 1 << 16, 1 << 20, MREMAP_MAYMOVE), 1 << 20);

    volatile size_t too_much = (size_t)-1 / 2;
    errno = 0;
    if ((sink = malloc(too_much)) || errno != ENOMEM || (sink = calloc(too_much, 8))) abort();
    errno = EDOM;
    free(malloc(100000));
    if (errno != EDOM) abort();
}


static void *work(void *unused) {
    for (int step = 0; step < steps; step++) {
        char *request = malloc(200);
        sink = request;
        for (int i = 0; i < churn; i++) free(sink = malloc(24 + i % 7 * 40));
        if (is("leak") || is("threads") || is("fork") || is("kill"))
            for (int i = 0; i < 100; i++) sink = malloc(120); // small
        if (is("forms")) every_form();
        free(request);
    }
    return unused;
}

static pthread_barrier_t all_started;

// Starting a thread allocates for good, which would be growth if the others were already taking steps.
static void *work_together(void *unused) {
    pthread_barrier_wait(&all_started);
    return work(unused);
}

int main(int argc, char **argv) {
    if (argc != 4) return 2;
    mode = argv[1], steps = atoi(argv[2]), churn = atoi(argv[3]);
    char *table = malloc(4 << 20);
    sink = memset(table, 1, 4 << 20);
    if (is("threads")) {
        pthread_t threads[4];
        pthread_barrier_init(&all_started, NULL, 4);
        for (int i = 0; i < 4; i++) pthread_create(&threads[i], NULL, work_together, NULL);
        for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
    } else if (is("fork")) {
        if (fork() == 0) work(NULL), _exit(0);
        wait(NULL);
    } else {
        work(NULL);
    }
    if (is("kill")) raise(SIGKILL);
    free(table);
    puts("done");
    return 0;
}
