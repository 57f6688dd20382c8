// Leaves BLOCKS blocks live, allocated from STACKS distinct stacks.
#include "driver.hpp"

// Each bit of `path` chooses which of two calls to make.
[[gnu::noinline]] void descend(Driver::Lane& lane, unsigned path) {
  if (path == 1) {
    lane.allocate(512);
  } else if (path & 1) {
    descend(lane, path >> 1);
    asm volatile("# odd");
  } else {
    descend(lane, path >> 1);
    asm volatile("# even");
  }
}

int main(int, char** argv) {
  const unsigned blocks = atoi(argv[1]), stacks = atoi(argv[2]);
  auto lane = Driver().lane();
  for (unsigned block = 0; block < blocks; block++) descend(lane, stacks + block % stacks);
}
