// Guard mode's poison: written over memory that the program must not touch, and checked later.
//
// The simulated GPU compiles this file for the CPU, so threads may not talk to each other. VT_FOOTPRINT tells
// its race check what each kernel touches.
#ifndef VT_FOOTPRINT
#define VT_FOOTPRINT(...)
#endif

// A NaN as f16, bf16, f32 and f64. All ones would be too, but programs often write -1.
#define VT_POISON 0x7ff77ff77ff77ff7ull

// Both kernels share out the aligned 8-byte words that the range touches, and mask the two at its ends.
#define VT_EACH_WORD(word, begin, end)                                                                     \
    for (unsigned long long word = ((begin) & ~7ull) + 8ull * (blockIdx.x * blockDim.x + threadIdx.x);     \
         word < (end); word += 8ull * gridDim.x * blockDim.x)
#define VT_POISON_AT(address) ((unsigned char)(VT_POISON >> 8 * ((address) & 7)))

extern "C" __global__ void vt_guard_fill(unsigned char* start, unsigned long long bytes) {
    VT_FOOTPRINT(writes(start, bytes));
    unsigned long long begin = (unsigned long long)start, end = begin + bytes;
    VT_EACH_WORD(word, begin, end) {
        if (word >= begin && word + 8 <= end) {
            *(unsigned long long*)word = VT_POISON;
            continue;
        }
        for (unsigned long long at = word; at < word + 8; at++) {
            if (at >= begin && at < end) *(unsigned char*)at = VT_POISON_AT(at);
        }
    }
}

// Lowers *first_bad to the address of the first byte that is no longer poison.
extern "C" __global__ void vt_guard_check(const unsigned char* start, unsigned long long bytes,
                                          unsigned long long* first_bad) {
    VT_FOOTPRINT(reads(start, bytes), writes(first_bad, 1));
    unsigned long long begin = (unsigned long long)start, end = begin + bytes;
    VT_EACH_WORD(word, begin, end) {
        if (word >= begin && word + 8 <= end && *(const unsigned long long*)word == VT_POISON) continue;
        for (unsigned long long at = word; at < word + 8; at++) {
            if (at >= begin && at < end && *(const unsigned char*)at != VT_POISON_AT(at)) {
                atomicMin(first_bad, at);
                return;
            }
        }
    }
}
