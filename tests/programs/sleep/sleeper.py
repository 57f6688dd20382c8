"""Sleeps and wakes as vLLM does, and prints the device's figures in MiB at each stage.

Arguments: the library built from allocator.c, the command, and the folder of this process's capture.
"""

import ctypes
import json
import os
import subprocess
import sys

import torch
import vramtrace

MiB = 1 << 20
library, command, folder = sys.argv[1:]


def block(mib):
    return torch.empty(mib * MiB, dtype=torch.uint8, device="cuda")


def figures():
    # A report describes the last step, and with few marked ones it would take the loop that wakes for steps.
    for _ in range(10):
        vramtrace.step()
    report = subprocess.check_output([command, "report", folder, "--format", "json"])
    (device,) = json.loads(report)["processes"][0]["devices"]
    return [device[name] // MiB for name in ("live_bytes", "reserved_bytes", "peak_live_bytes")]


control = ctypes.CDLL(library)
allocator = torch.cuda.memory.CUDAPluggableAllocator(library, "allocate", "release")
pool = torch.cuda.MemPool(allocator.allocator())
stays = block(20)
with torch.cuda.use_mem_pool(pool):
    weights, cache, first, second = block(100), block(40), block(4), block(6)
seen = {"awake": figures()}
control.fall_asleep()
seen["asleep"] = figures()
del cache
control.wake_up()
seen["woken"] = figures()
control.fall_asleep()
seen["asleep again"] = figures()
control.wake_up()
del second
seen["freed"] = figures()
print(json.dumps(seen), flush=True)
os._exit(0)
