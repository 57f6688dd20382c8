"""Keeps a growing list of CuPy arrays, and prints a sum of them and the size of CuPy's pool."""

import json

import cupy

kept = [cupy.arange(1 << 20, dtype=cupy.int64) * step for step in range(20)]
total = sum(int(array.sum()) for array in kept)
print(json.dumps({"values": total, "bytes": cupy.get_default_memory_pool().total_bytes()}))
