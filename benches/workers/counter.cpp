// Lets a Python worker choose which of its instructions callgrind counts.
#include <valgrind/callgrind.h>

extern "C" void count_instructions(int is_on) {
    if (is_on) {
        CALLGRIND_START_INSTRUMENTATION;
    } else {
        CALLGRIND_DUMP_STATS;
        CALLGRIND_STOP_INSTRUMENTATION;
    }
}
