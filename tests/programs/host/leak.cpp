// Leaks through several forms of `new`, and checks that failures still behave as C++ says.
#include <cstdio>
#include <new>

struct alignas(256) Tile {
    char bytes[4096];
};

static void *volatile sink;
static int handled;

extern "C" int run() {
    for (int step = 0; step < 200; step++) {
        auto *scratch = new Tile[3];
        sink = scratch;
        sink = new char[30000];                // array
        sink = new Tile;                       // aligned
        sink = new (std::nothrow) char[20000]; // nothrow
        delete[] scratch;
    }
    volatile std::size_t too_much = std::size_t(1) << 60;
    if (new (std::nothrow) char[too_much]) return 1;
    std::set_new_handler([] { handled++, std::set_new_handler(nullptr); });
    try {
        sink = new char[too_much];
    } catch (const std::bad_alloc &) {
        return handled == 1 ? 0 : 2;
    }
    return 3;
}

int main() { return run(); }
