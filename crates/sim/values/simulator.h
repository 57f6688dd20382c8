// What the simulated driver and runtime offer to this library. Both are preloaded, so the loader finds them.
#pragma once

#include <cstdint>

extern "C" {
// crates/sim/driver/src/memory/direct.rs
bool vramtraceSimDefers();
void vramtraceSimWrite(const void* address, const void* source, uint64_t bytes);
void vramtraceSimWillWrite(const void* address, uint64_t bytes);
void vramtraceSimMarkUnwritten(const void* address, uint64_t bytes, bool is_unwritten);
void vramtraceSimMarkStandIn(const void* address, uint64_t bytes, bool is_stand_in);
bool vramtraceSimIsStandIn(const void* address, uint64_t bytes);
// crates/sim/driver/src/limits.rs
void vramtraceSimLimit(const char* message);
// crates/sim/toolkit/src/values/mod.rs
void vramtraceSimAnswerNextRead(int64_t answer);
}
