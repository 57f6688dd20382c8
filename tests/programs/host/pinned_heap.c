// Each step keeps a little of some large buffers. What it frees between them is too small to use again.
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define BUFFERS 16
#define BYTES 100000

static void *volatile sink;

int main(void) {
    for (int step = 0; step < 48; step++) {
        char *buffers[BUFFERS];
        for (int i = 0; i < BUFFERS; i++) sink = memset(buffers[i] = malloc(BYTES), 1, BYTES);
        for (int i = 0; i < BUFFERS; i++) sink = realloc(buffers[i], 4000); // the leak
        // After one slow reading of resident memory, vramtrace takes no more for some tenths of a second.
        usleep(100000);
    }
    return 0;
}
