// Leaks a block a step, and then ends in the way that its argument names.
#define _GNU_SOURCE
#include <cuda.h>
#include <dlfcn.h>
#include <glob.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define OK(call) ((call) == 0 ? (void)0 : (fprintf(stderr, "failed: %s\n", #call), _exit(99)))

enum { STEPS = 20, LEAK = 65536 };
static CUcontext context;

static void churn(size_t bytes) {
    CUdeviceptr scratch;
    OK(cuMemAllocAsync(&scratch, bytes, 0));
    OK(cuMemFreeAsync(scratch, 0));
}

static void train(void) {
    for (volatile int step = 0; step < STEPS; step++) {
        CUdeviceptr kept;
        churn(4096);
        OK(cuMemAllocAsync(&kept, LEAK, 0)); // the leak
    }
}

static void say(const char *line) {
    puts(line);
    fflush(stdout);
}

// Each depth is a new stack, so the journal keeps growing while the kill is awaited.
static void churn_deep(int depth, size_t bytes) {
    if (depth > 0) churn_deep(depth - 1, bytes);
    else churn(bytes);
    __asm__ volatile("" ::: "memory");
}

static atomic_int stop;

static void *keep_churning(void *unused) {
    OK(cuCtxSetCurrent(context));
    for (unsigned n = 0; !stop; n++) churn_deep(n / 8 % 200, 512 + n % 4096);
    return unused;
}

static void fork_beside_a_thread(void) {
    pthread_t thread;
    OK(pthread_create(&thread, NULL, keep_churning, NULL));
    for (int n = 0; n < 40; n++) {
        int status;
        pid_t child = fork();
        if (child == 0) exit(7);
        OK(waitpid(child, &status, 0) != child || !WIFEXITED(status) || WEXITSTATUS(status) != 7);
    }
    stop = 1;
    OK(pthread_join(thread, NULL));
}

static int threads_awake(void) {
    glob_t threads;
    int awake = 0;
    OK(glob("/proc/self/task/*/stat", 0, NULL, &threads));
    for (size_t n = 0; n < threads.gl_pathc; n++) {
        char line[256];
        FILE *stat = fopen(threads.gl_pathv[n], "r");
        if (!stat) continue;
        awake += fgets(line, sizeof line, stat) && !strstr(line, ") S ");
        fclose(stat);
    }
    globfree(&threads);
    return awake;
}

int main(int count, char **arguments) {
    const char *ending = count > 1 ? arguments[1] : "";
    if (!strcmp(ending, "nothing")) return 0;
    OK(cuInit(0));
    OK(cuDevicePrimaryCtxRetain(&context, 0));
    OK(cuCtxSetCurrent(context));
    if (!strcmp(ending, "at-once")) {
        churn(512);
        say("ready");
        keep_churning(NULL);
    }
    if (!strcmp(ending, "closed-files")) {
        churn(512);
        // The recorder's thread reads /dev/shm as it starts. Closing a file under it is a race of our making.
        while (threads_awake() > 1) usleep(1000);
        for (int descriptor = 3; descriptor < 1024; descriptor++) close(descriptor);
        OK(chdir("/"));
    }
    train();
    if (!strcmp(ending, "_exit")) _exit(3);
    if (!strcmp(ending, "pthread_exit")) pthread_exit(NULL);
    if (!strcmp(ending, "abort")) abort();
    if (!strcmp(ending, "segv")) *(volatile int *)8 = 0;
    if (!strcmp(ending, "kill")) raise(SIGKILL);
    if (!strcmp(ending, "exec")) OK(execl(arguments[0], arguments[0], "exit", NULL));
    if (!strcmp(ending, "exec-plain")) OK(execl(arguments[0], arguments[0], "nothing", NULL));
    if (!strcmp(ending, "fork")) fork_beside_a_thread();
    if (!strcmp(ending, "busy-exit")) OK(pthread_create(&(pthread_t){0}, NULL, keep_churning, NULL));
    if (!strcmp(ending, "wait")) {
        signal(SIGINT, SIG_DFL);
        say("ready");
        for (;;) pause();
    }
    if (!strcmp(ending, "dlclose")) {
        void *plugin = dlopen(arguments[2], RTLD_NOW);
        OK(!plugin);
        ((void (*)(void))dlsym(plugin, "plugin_allocate"))();
        OK(dlclose(plugin));
        churn(512);
    }
    say("done");
    return 0;
}
